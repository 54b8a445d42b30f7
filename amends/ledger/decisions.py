"""What amends itself writes: decisions about undos, and the plans that people confirm."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, get_args

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from amends.ledger.actions import Action, Key
from amends.ledger.compensation import Undone, Verb
from amends.ledger.errors import Unreadable, explain, storable
from amends.ledger.events import Status
from amends.ledger.times import EPOCH

Pending = Literal["requested", "running"]
Queued = Literal["review", "refused", "orphaned", "failed", "unknown"]
Closed = Literal[Undone, "recorded", "kept"]
State = Literal["none", Pending, Queued, Closed]

PENDING: tuple[State, ...] = get_args(Pending)
QUEUED: tuple[State, ...] = get_args(Queued)
UNDONE: tuple[State, ...] = get_args(Undone)
CLOSED: tuple[State, ...] = get_args(Closed)

Seq = Annotated[int, Field(ge=0, lt=2**32)]

# A member is at most about 6 kB of JSON, which keeps a chunk under the limit of an event.
_CHUNK_MEMBERS = 150


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Request(_Frozen):
    """Who asked for an undo."""

    id: str
    at: AwareDatetime
    by: str | None = None
    person: bool = False
    review: bool = False  # A person asked for a review in place of an undo.
    call_id: str | None = None  # An agent's request holds only for actions of this call.
    note: str | None = None
    seal_offset: int | None = None  # Where the plan that it came from was sealed.


class Attempt(_Frozen):
    """The latest attempt to run a compensator."""

    number: int
    verb: Verb
    key: str
    status: Status  # The action's, when the attempt started.
    phase: Literal["calling", "pausing", "accepted"]
    until: AwareDatetime  # When the phase ends.
    doubt: bool = False  # An attempt so far may have taken effect.
    busy_since: AwareDatetime | None = None


class Decision(_Frozen):
    """One step of one action's undo, with the whole state that it leads to.

    For one action and one `seq`, the first decision in the log counts and the rest are ignored.
    """

    amends_version: Literal[1] = 1
    type: Literal["undo.decided"] = "undo.decided"
    tenant_id: str
    action_id: str
    seq: Seq = 0
    nonce: str = ""  # Lets a writer recognise its own decision when it reads the log back.
    at: AwareDatetime = EPOCH
    event: str = ""
    state: State = "none"
    reason: str | None = None
    detail: str | None = None
    by: str | None = None

    request: Request | None = None
    first_asked: AwareDatetime | None = None
    round: int = 1
    attempt: Attempt | None = None
    rested_on: Status | None = None  # The action's status when it was closed.
    ref: str | None = None
    amount: Decimal | None = None
    cause: str | None = None  # An orphan's undone ancestor.
    bounced_at: int = 0  # The place in the log of the latest report that an undo did not hold.
    heard: tuple[str, ...] = ()  # The reported undos that have been taken into account.

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.action_id)

    def then(
        self,
        event: str,
        state: State,
        at: datetime,
        reason: str | None = None,
        detail: str | None = None,
        **changes: Any,
    ) -> "Decision":
        """The decision that follows this one."""
        step = {"seq": self.seq + 1, "event": event, "state": state, "at": at, "by": None}
        said = {"reason": reason, "detail": detail and storable(detail)}
        return self.model_copy(update=step | said | changes)


class Undos(dict[Key, Decision]):
    """The decision that stands for each action. One that nobody has decided on is `none`."""

    def __init__(self, decisions: Iterable[Decision] = (), beneath: "Undos | None" = None) -> None:
        """With `beneath`, this is a draft over it: reads fall through, and writes stay here."""
        super().__init__((decision.key, decision) for decision in decisions)
        self._beneath = beneath

    def __missing__(self, key: Key) -> Decision:
        if self._beneath is not None:
            return self._beneath[key]
        return Decision(tenant_id=key.tenant_id, action_id=key.action_id)


def is_open(action: Action | None, undo: Decision) -> bool:
    if undo.state in QUEUED:
        return True
    return undo.state not in CLOSED and (action is None or action.has_effect)


class PlanChunk(_Frozen):
    """Some of a plan's actions, each with the `seq` that the person saw."""

    amends_version: Literal[1] = 1
    type: Literal["plan.chunk"] = "plan.chunk"
    plan_id: str
    members: Sequence[tuple[str, str, Seq]]


class PlanSeal(_Frozen):
    """Follows a plan's last chunk. Chunks without a seal mean nothing."""

    amends_version: Literal[1] = 1
    type: Literal["plan.sealed"] = "plan.sealed"
    plan_id: str
    request: Request
    selection: dict[str, Any]
    expected: int


Entry = Decision | PlanChunk | PlanSeal
_ENTRY: TypeAdapter[Entry] = TypeAdapter(
    Annotated[Entry, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)


class _Header(_Frozen):
    tenant_id: str
    action_id: str
    seq: Seq


def chunks(plan_id: str, members: Sequence[Decision]) -> Iterator[PlanChunk]:
    for start in range(0, len(members), _CHUNK_MEMBERS):
        part = members[start : start + _CHUNK_MEMBERS]
        yield PlanChunk(plan_id=plan_id, members=[(*undo.key, undo.seq) for undo in part])


def encode_entry(entry: Entry) -> bytes:
    return entry.model_dump_json(exclude_none=True).encode()


def read_entry(raw: bytes | str, received: datetime = EPOCH) -> Entry:
    """Read a message of the decisions topic.

    One that cannot be read, but names its action, parks that action for a person.
    """
    try:
        return _ENTRY.validate_json(raw)
    except ValidationError as error:
        problem = f"a decision cannot be read: {explain(error)}"
    try:
        header = _Header.model_validate_json(raw)
    except ValidationError:
        raise Unreadable(problem) from None
    return Decision(
        **dict(header),
        at=received,
        event="parked",
        state="review",
        reason="unreadable",
        detail=storable(problem),
    )
