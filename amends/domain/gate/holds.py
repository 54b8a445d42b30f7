"""The messages of the holds topic. Each is a line of JSON, and then a record or a result."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, ConfigDict, Field, TypeAdapter, ValidationError

from amends.domain.actions.action import Key
from amends.domain.errors import Unreadable, explain
from amends.domain.events.models import ActionRecorded, Amount, Event, Id
from amends.domain.format_versions import newer
from amends.domain.gate.controls import Budget
from amends.domain.undo.decisions import Frozen

# `asked` and `permitted` wait for a person and then for the agent. `withdrawn` never ran.
Stage = Literal["asked", "permitted", "withdrawn", "taken", "committed", "failed", "ended"]


class _About(Frozen):
    amends_version: Literal[1] = 1
    tenant_id: Id
    action_id: Id

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.action_id)


class Hold(_About):
    """Asks for room. The action's record follows it, and counts only if the hold does."""

    type: Literal["hold"] = "hold"
    nonce: str  # Lets its writer recognise it.
    agent_id: str | None = None
    terms: str
    attempt: str | None = None
    ts: AwareDatetime | None = None
    provider_key: str | None = None  # If the tool takes it, running again has no second effect.
    tool_version: str | None = None
    took_key: bool = False  # The key is among the tool's arguments.
    # For how long the provider remembers the key. A hold without it is not of a named run, and
    # any repeat of it with the same key takes no room.
    key_lifetime_ms: int | None = None
    is_proposal: bool = False
    starts: bool = False  # The tool runs at once, and is no mere reservation.
    amount: Amount | None = None
    currency: str | None = None
    rooms: tuple[Budget, ...] = ()
    needs_approval: str | None = None  # Why.
    needs_person: bool = False  # For a proposal, whose executor may have another catalog.
    replays: bool = False  # Its result is kept, for a replay.


class Finished(_About):
    """News of a run, from an agent that writes to the log and so may have no worker."""

    type: Literal["hold.finished"] = "hold.finished"
    attempt: str | None = None
    status: Literal["started", "failed", "committed"]
    took_key: bool = False


class Settled(_About):
    """What the ledger knows of a booked action. It counts if no hold has come in between."""

    type: Literal["hold.settled"] = "hold.settled"
    of: int  # The offset of the booking's latest hold.
    stage: Stage
    amount: Amount | None = None
    effects: Annotated[int, Field(ge=1, lt=2**31)] = 1
    took_key: bool = False


HoldEntry = Hold | Finished | Settled
_ENTRY: TypeAdapter[HoldEntry] = TypeAdapter(
    Annotated[HoldEntry, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)


class Grant(Frozen):
    """The answer to a hold."""

    # `queued` is recorded for a person to approve, and `waiting` was so before.
    outcome: Literal["granted", "replayed", "queued", "waiting", "refused"]
    action_id: str  # Not the one that was asked with, if it is to run as an approved action.
    reason: str | None = None
    detail: str | None = None
    is_repeat: bool = False  # An earlier hold had its id.
    ts: AwareDatetime | None = None  # Of that one.
    was_approved: bool = False
    # The ledger may know better: of room that has come back, or of a result.
    may_be_stale: bool = False
    result: str | None = None  # As JSON.

    @classmethod
    def refusal(cls, action_id: str, reason: str, detail: str, **more: Any) -> "Grant":
        return cls(outcome="refused", action_id=action_id, reason=reason, detail=detail, **more)

    def lets_through(self, is_proposal: bool) -> bool:
        """For a proposal it is enough that a person has it."""
        return self.outcome != "refused" if is_proposal else self.outcome in ("granted", "replayed")

    @property
    def is_recorded(self) -> bool:
        return self.outcome in ("granted", "queued")

    def recorded(self, event: Event) -> Event:
        """The record of its hold, as the ledger takes it."""
        if type(event) is not ActionRecorded:
            raise Unreadable("a hold should be followed by an action")
        if self.outcome == "queued":
            # No attempt has been made, so none stands in the way of a later one's failure.
            proposal = {"type": "action.proposed", "status": "held", "amends_attempt": None}
            return event.model_copy(update=proposal)
        if self.was_approved:
            # Held like the request, so that this later report's call is the one that counts.
            return event.model_copy(update={"action_id": self.action_id, "status": "held"})
        return event


def encode_hold(entry: HoldEntry, payload: bytes = b"") -> bytes:
    return b"%b\n%b" % (entry.model_dump_json(exclude_none=True).encode(), payload)


def read_hold(raw: bytes) -> tuple[HoldEntry, bytes]:
    line, _, payload = raw.partition(b"\n")
    try:
        return _ENTRY.validate_json(line), payload
    except ValidationError as error:
        problem = f"a hold cannot be read: {explain(error)}"
    raise Unreadable(newer(line) or problem)
