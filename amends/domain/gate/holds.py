"""The messages of the holds topic. Each is a line of JSON, followed by an event or a result."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, ConfigDict, Field, TypeAdapter, ValidationError

from amends.domain.actions.action import Key
from amends.domain.errors import Unreadable, explain_validation
from amends.domain.events.models import ActionRecorded, Amount, Event, Id
from amends.domain.format_versions import reason_if_newer
from amends.domain.gate.controls import Budget
from amends.domain.values.frozen import Frozen, Versioned

# `asked` waits for a person, and `permitted` for the agent. A `withdrawn` action never ran.
Stage = Literal["asked", "permitted", "withdrawn", "taken", "committed", "failed", "ended"]


class _About(Versioned):
    tenant_id: Id
    action_id: Id

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.action_id)


class Hold(_About):
    """A write's request to pass the gate. Its event follows, and is recorded only if admitted."""

    type: Literal["hold"] = "hold"
    nonce: str  # Lets the writer recognise its own hold.
    agent_id: str | None = None
    terms: str
    attempt: str | None = None
    ts: AwareDatetime | None = None
    provider_key: str | None = None  # If the tool uses it, running again has no second effect.
    tool_version: str | None = None
    took_key: bool = False  # The key is among the tool's arguments.
    # How long the provider remembers the key. It is absent if the run has no `attempt`, and then a
    # repeat with the same key uses no budget.
    key_lifetime_ms: int | None = None
    is_proposal: bool = False
    starts: bool = False  # The tool runs at once, instead of only reserving budget.
    amount: Amount | None = None
    currency: str | None = None
    rooms: tuple[Budget, ...] = ()
    needs_approval: str | None = None  # The reason.
    needs_person: bool = False  # For a proposal, whose executor may have another catalog.
    replays: bool = False  # Its result is kept, for a replay.


class HoldFinished(_About):
    """The end of a run, from an agent that writes straight to the log and may have no worker."""

    type: Literal["hold.finished"] = "hold.finished"
    attempt: str | None = None
    status: Literal["started", "failed", "committed"]
    took_key: bool = False


class HoldSettled(_About):
    """The ledger's view of a reserved action. It is ignored if a newer hold has arrived."""

    type: Literal["hold.settled"] = "hold.settled"
    of: int  # The offset of the reservation's latest hold.
    stage: Stage
    amount: Amount | None = None
    effects: Annotated[int, Field(ge=1, lt=2**31)] = 1
    took_key: bool = False


_Number = Annotated[int, Field(ge=0, lt=2**53)]


class HoldsForgotten(Versioned):
    """Retention's entry, so that every reader drops the same reservations at the same offset."""

    type: Literal["holds.forgotten"] = "holds.forgotten"
    records: Sequence[tuple[_Number, _Number]] = ()  # The starts and ends of removed holds' spans.
    # Budget that forgotten reservations took before this time goes, unless `limits` count it.
    charged_before: _Number = 0
    limits: Sequence[Budget] = ()


HoldEntry = Hold | HoldFinished | HoldSettled | HoldsForgotten
_ENTRY: TypeAdapter[HoldEntry] = TypeAdapter(
    Annotated[HoldEntry, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)


class Grant(Frozen):
    """The answer to a hold."""

    # `queued` is newly recorded for a person to approve. `waiting` was queued earlier.
    outcome: Literal["granted", "replayed", "queued", "waiting", "refused"]
    action_id: str  # Differs from the hold's id if the write runs under an approved action's id.
    reason: str | None = None
    detail: str | None = None
    is_repeat: bool = False  # An earlier hold had the same id.
    ts: AwareDatetime | None = None  # The `ts` of that earlier hold.
    was_approved: bool = False
    # The ledger may have newer facts, such as released budget or a result.
    may_be_stale: bool = False
    result: str | None = None  # As JSON.

    @classmethod
    def refusal(cls, action_id: str, reason: str, detail: str, **more: Any) -> "Grant":
        return cls(outcome="refused", action_id=action_id, reason=reason, detail=detail, **more)

    def admits(self, is_proposal: bool) -> bool:
        """A proposal also passes if it has been queued for a person."""
        return self.outcome != "refused" if is_proposal else self.outcome in ("granted", "replayed")

    @property
    def is_recorded(self) -> bool:
        return self.outcome in ("granted", "queued")

    def event_to_record(self, event: Event) -> Event:
        """Return the hold's event in the form in which the ledger records it."""
        if type(event) is not ActionRecorded:
            raise Unreadable("a hold should be followed by an action")
        if self.outcome == "queued":
            # The tool has not run. An attempt here would keep a later run's failure from counting.
            proposal = {"type": "action.proposed", "status": "held", "amends_attempt": None}
            return event.model_copy(update=proposal)
        if self.was_approved:
            # With the request's status, this later report outranks it, so its `call_id` counts.
            return event.model_copy(update={"action_id": self.action_id, "status": "held"})
        return event


def encode_hold(entry: HoldEntry, payload: bytes = b"") -> bytes:
    return b"%b\n%b" % (entry.model_dump_json(exclude_none=True).encode(), payload)


def read_hold(raw: bytes) -> tuple[HoldEntry, bytes]:
    line, _, payload = raw.partition(b"\n")
    try:
        return _ENTRY.validate_json(line), payload
    except ValidationError as error:
        problem = f"a hold cannot be read: {explain_validation(error)}"
    raise Unreadable(reason_if_newer(line) or problem)
