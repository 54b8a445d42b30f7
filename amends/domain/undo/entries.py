"""The entries of the decisions topic: decisions, people's plans, controls and call answers."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AwareDatetime, ConfigDict, Field, TypeAdapter, ValidationError

from amends.domain.actions.action import Key
from amends.domain.errors import Unreadable, explain_validation, storable_text
from amends.domain.events.models import Status
from amends.domain.format_versions import reason_if_newer, refuse_if_newer
from amends.domain.undo.decisions import Approval, Decision, Request, Seq
from amends.domain.values.frozen import Frozen, Versioned
from amends.domain.values.times import EPOCH


class Terms(Frozen):
    """The parts of a person's request or verdict that apply to only one action."""

    params: str | None = None
    approval: Approval | None = None
    status: Status | None = None  # The action's status, if a later commit must reopen it.
    held_for: str | None = None  # The action that this undo waits for, if it is to be held back.
    request_id: str | None = None  # The request of the undo that is to be held back.


NO_TERMS = Terms()


class Member(NamedTuple):
    tenant_id: str
    action_id: str
    seq: Seq  # The `seq` of the decision that the person saw.
    terms: Terms | None = None

    @classmethod
    def of(cls, undo: Decision, terms: Terms | None = None) -> "Member":
        return cls(undo.tenant_id, undo.action_id, undo.seq, terms)

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.action_id)


class PlanChunk(Versioned):
    """Some of the actions that a person's undo or verdict is about."""

    type: Literal["plan.chunk"] = "plan.chunk"
    plan_id: str
    members: Sequence[Member]


class PlanSeal(Versioned):
    """Follows a plan's last chunk and commits the plan. Chunks without a seal are ignored."""

    type: Literal["plan.sealed"] = "plan.sealed"
    plan_id: str
    request: Request
    selection: dict[str, Any]
    expected: int


class UndoControl(Versioned):
    """A person's pause, resume or close of an incident. With no incident, it covers all undos."""

    type: Literal["control"] = "control"
    act: Literal["pause", "resume", "close"]
    incident: str | None = None
    at: AwareDatetime
    by: str
    note: str | None = None
    max_failures: int | None = None  # On `resume`, replaces the maximum that the plans gave.
    cause: str | None = None  # On `close`, what caused the incident.
    test: str | None = None  # On `close`, the new test that guards against it.


class CallAnswer(Versioned):
    """Part of the decider's answer to a `call.asked`. Only the agent that asked reads it."""

    type: Literal["call.answered"] = "call.answered"
    reply_id: str
    start: int  # The number of writes in the parts before this one.
    total: int
    writes: Sequence[Mapping[str, Any]]  # Each is a `Standing`.


Entry = Decision | PlanChunk | PlanSeal | UndoControl | CallAnswer
_ENTRY: TypeAdapter[Entry] = TypeAdapter(
    Annotated[Entry, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)


class _Header(Frozen):
    tenant_id: str
    action_id: str
    seq: Seq


def encode_entry(entry: Entry) -> bytes:
    return entry.model_dump_json(exclude_none=True).encode()


def read_entry(raw: bytes | str, received: datetime = EPOCH) -> Entry:
    """Parse an entry of the decisions topic.

    An unreadable entry that names its action becomes a decision that sends the action to review.
    Any other raises Unreadable, or TooNew if a newer amends wrote it, because it may be a pause.
    """
    try:
        return _ENTRY.validate_json(raw)
    except ValidationError as error:
        problem = f"a decision cannot be read: {explain_validation(error)}"
    try:
        header = _Header.model_validate_json(raw)
    except ValidationError:
        refuse_if_newer(raw, "An entry of the decisions topic")
        raise Unreadable(problem) from None
    return Decision(
        **dict(header),
        at=received,
        event="parked",
        state="review",
        reason="unreadable",
        detail=storable_text(reason_if_newer(raw) or problem),
        may_have_run=1,
    )
