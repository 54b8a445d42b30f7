"""The decision: the stored state of one action's undo, and the records that it contains."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import AwareDatetime, Field

from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.errors import storable_text
from amends.domain.events.models import Status
from amends.domain.undo.compensation import Undone, Verb
from amends.domain.values.frozen import Frozen, Versioned
from amends.domain.values.times import EPOCH

Pending = Literal["requested", "running"]
Queued = Literal["review", "refused", "orphaned", "failed", "unknown"]
Closed = Literal[Undone, "recorded", "kept"]
State = Literal["none", Pending, Queued, Closed]

PENDING: tuple[State, ...] = get_args(Pending)
QUEUED: tuple[State, ...] = get_args(Queued)
UNDONE: tuple[State, ...] = get_args(Undone)
CLOSED: tuple[State, ...] = get_args(Closed)
IN_EFFECT: tuple[State, ...] = ("none", *PENDING, *QUEUED, "kept")  # The write may still be there.

# Decisions with these events repeat the previous state, so they never count as a new failure.
ANNOTATION_EVENTS = ("noted", "joined", "checked")

# With these reasons, a review item asks whether to run a proposal, not whether to undo it.
RUN_REASONS = ("approve_to_run", "cannot_run", "run_conflict", "run_failed", "run_in_doubt")

# Two amounts that differ by this fraction are the same: a compensator may have used floats.
FLOAT_NOISE = Decimal("1e-13")

Verdict = Literal["approve", "reject", "done", "retry", "keep"]
Seq = Annotated[int, Field(ge=0, lt=2**32)]


class Request(Frozen):
    """Who asked for an undo or gave a verdict, and what they asked for."""

    id: str
    at: AwareDatetime
    ts: AwareDatetime | None = None  # By the agent's clock. `at` is when the log received it.
    by: str | None = None
    person: bool = False
    review: bool = False  # A person asked for a review in place of an undo.
    call_id: str | None = None  # An agent may undo only the actions of this call.
    seconded: Literal["undo", "review"] | None = None  # A person joined an agent's pending request.
    note: str | None = None
    seal_offset: int | None = None  # The offset of the seal of the person's plan.
    verdict: Verdict | None = None
    outcome: Literal[Undone, "recorded"] | None = None  # What the verdict `done` records.
    incident: str | None = None
    max_failures: int = bounds.MAX_FAILURES

    @property
    def may_call_provider(self) -> bool:
        return self.verdict in (None, "approve", "retry")


class Approval(Frozen):
    by: str | None = None
    despite: tuple[str, ...] = ()  # The reasons of the objections that it overrules.
    seen: tuple[str, ...] = ()  # The `Decision.said_refs` that it overrules.
    follows: str | None = None  # Another message, whose correction this recipient gets instead.


class KeyUse(Frozen):
    """What is known about the attempts that share one idempotency key. None means unknown."""

    key_used_at: AwareDatetime | None = None  # When the first attempt with the key started.
    key_was_read: bool | None = None  # Whether every attempt that may have taken effect read it.
    was_accepted: bool = False  # The provider accepted an attempt, to finish it later.


class Correction(Frozen):
    """Digests of a correction's recipient and text, which detect a repeated correction."""

    recipient: str
    text: str


class Attempt(KeyUse):
    """The latest attempt to run a compensator."""

    number: int
    last: int = bounds.ATTEMPTS  # The number of the last attempt that is allowed.
    round: int = 1
    verb: Verb
    key: str
    status: Status  # The action's status when the attempt started.
    # `pausing` is the short delay before a retry. `waiting` can last days: see `NotReady`.
    phase: Literal["calling", "pausing", "waiting", "accepted"]
    until: AwareDatetime  # When the phase ends.
    doubt: bool = False  # An attempt with this key may have taken effect.
    busy_since: AwareDatetime | None = None
    waiting_since: AwareDatetime | None = None
    correction: Correction | None = None  # The correction that the attempt sends.
    amount: Decimal | None = None  # The amount that the compensator is asked to undo.
    may_be_less: bool = False  # Nobody named that amount, so the compensator may keep a fee.

    def is_wrong_amount(self, reported: Decimal | None) -> bool:
        """Ignore the sign, which providers disagree on."""
        if reported is None or self.amount is None:
            return False
        excess = abs(reported) - abs(self.amount)
        return (excess if self.may_be_less else abs(excess)) > abs(self.amount) * FLOAT_NOISE

    @property
    def is_between_calls(self) -> bool:
        return self.phase in ("pausing", "waiting")

    @property
    def has_unnamed_correction(self) -> bool:
        """An attempt with no `key_used_at` was stored before attempts named their correction."""
        return self.verb == "compensate" and not (self.key_used_at or self.correction)


class Origin(NamedTuple):
    """The fields of a write that freezes and limits filter on."""

    agent_id: str | None
    tool: str
    prompt_version: str | None
    tenant_id: str


class Run(KeyUse):
    """A proposal's progress. The executor runs it, or with `by_agent`, the agent once approved."""

    origin: Origin
    terms: str  # A digest of the action as it was proposed, to detect a later change.
    due: AwareDatetime
    by_agent: bool = False
    needs_person: bool = False  # The agent's catalog requires approval, even if ours does not.
    # With `by_agent`, approval leads to `permitted`. When the agent uses the approval, the phase
    # becomes `taken`, or `reserved` if the agent only recorded the action as held.
    phase: Literal[
        "waiting", "calling", "pausing", "accepted", "done", "permitted", "taken", "reserved"
    ] = "waiting"
    until: AwareDatetime | None = None  # When the phase ends.
    verdict: Request | None = None
    is_approved: bool = False
    params: str | None = None  # Given by a person, as JSON text.
    round: int = 1
    key: str | None = None  # Fixed at the round's first attempt.
    number: int = 0
    last: int = 0
    doubt: bool = False  # An attempt with this key may have taken effect.
    busy_since: AwareDatetime | None = None

    @property
    def is_unrun(self) -> bool:
        """Whether the proposal has certainly not run, and is not running now."""
        return self.phase in ("waiting", "pausing") and not self.doubt


class Decision(Versioned):
    """One step of one action's undo. It carries the whole resulting state, not only the change.

    For each action and `seq`, the first decision in the log counts and the rest are ignored.
    """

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
    approval: Approval | None = None
    params: str | None = None  # Given by a person, as JSON text.
    params_at: AwareDatetime | None = None  # When the params were given or cleared.
    incidents: tuple[str, ...] = ()  # Pausing any of these incidents pauses this undo.
    round: int = 1  # Goes up, giving a new key, only when the round certainly left no effect.
    attempt: Attempt | None = None
    may_have_run: int = 0  # How many attempts, over all rounds, may have taken effect.
    check_at: AwareDatetime | None = None  # When to poll the provider about this undo again.
    rested_on: Status | None = None  # The action's status when the undo was closed.
    ref: str | None = None  # The ref of the undo, such as a refund's id.
    amount: Decimal | None = None
    cause: str | None = None  # An orphan's undone ancestor.
    bounced_at: int = 0  # The place (not a time) of the latest report that an undo failed.
    heard: tuple[str, ...] = ()  # The ids of the reported undos that have been applied.
    dead_refs: tuple[str, ...] = ()  # The refs of undos that bounced.
    # The refs of other undos of this action that may still be in effect, with "" for a missing ref.
    said_refs: tuple[str, ...] = ()
    run: Run | None = None  # Set only for a proposal.

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.action_id)

    @property
    def has_other_undos(self) -> bool:
        return bool(self.said_refs)

    @property
    def correction_leader(self) -> Key | None:
        leader = self.approval and self.approval.follows
        return Key(self.tenant_id, leader) if leader else None

    @property
    def current_attempt(self) -> Attempt | None:
        """The latest attempt, unless it belongs to an earlier round."""
        return self.attempt if self.attempt and self.attempt.round == self.round else None

    @property
    def in_doubt(self) -> bool:
        """Whether an attempt may have undone the action, although the state is not undone."""
        attempt = self.current_attempt
        return self.state not in UNDONE and bool(attempt and attempt.doubt)

    @property
    def is_stuck(self) -> bool:
        """Whether it stopped short, so that the undos which waited for it wait for a verdict."""
        if self.reason == "superseded" and self.attempt and self.event != "decided":
            return True  # Its compensator said so, and not the decision table.
        return self.state in ("failed", "unknown") or self.reason == "held_back"

    @property
    def has_wrong_amount(self) -> bool:
        return self.attempt is not None and self.attempt.is_wrong_amount(self.amount)

    @property
    def unsettled_attempt(self) -> Attempt | None:
        """The current attempt, if it is in doubt or its final result has not been recorded."""
        if self.state in UNDONE or not (attempt := self.current_attempt):
            return None
        return attempt if attempt.doubt or not attempt.is_between_calls else None

    @property
    def is_unrun(self) -> bool:
        return self.run is not None and self.run.is_unrun

    @property
    def was_withdrawn(self) -> bool:
        return self.state == "cancelled" and self.is_unrun and not self.attempt

    @property
    def awaits_verdict_on_run(self) -> bool:
        return self.state in QUEUED and self.reason in RUN_REASONS

    def with_other_undos(self, *refs: str | None) -> Self:
        """Return a copy with `refs` added to `said_refs`."""
        all_refs = tuple(dict.fromkeys((*self.said_refs, *(ref or "" for ref in refs))))
        return self.replace(said_refs=all_refs[-bounds.REPORTS_NOTED :])

    def incidents_with(self, name: str | None) -> tuple[str, ...]:
        return (*self.incidents, name) if name and name not in self.incidents else self.incidents

    def next_decision(
        self,
        event: str,
        state: State,
        at: datetime,
        reason: str | None = None,
        detail: str | None = None,
        **changes: Any,
    ) -> "Decision":
        step = {"seq": self.seq + 1, "event": event, "state": state, "at": at, "by": None}
        detail = detail and storable_text(detail)
        explanation = {"reason": reason, "detail": detail, "check_at": None}
        return self.replace(**step | explanation | changes)

    def annotate(self, event: str = "noted", **changes: Any) -> "Decision":
        """Return a next decision that records `changes`, and keeps the state and its time."""
        kept: dict[str, Any] = {"detail": self.detail, "by": self.by, "check_at": self.check_at}
        return self.next_decision(event, self.state, self.at, self.reason, **kept | changes)


class Undos(dict[Key, Decision]):
    """The current decision for each action. An action with no decision has the state `none`."""

    def __init__(self, decisions: Iterable[Decision] = (), beneath: "Undos | None" = None) -> None:
        """With `beneath`, this is an overlay: reads fall through to it, and writes stay here."""
        self._beneath = beneath
        self._senders: dict[Correction, set[Key]] = {}
        for decision in decisions:
            self[decision.key] = decision

    def __setitem__(self, key: Key, undo: Decision) -> None:
        super().__setitem__(key, undo)
        if undo.attempt and undo.attempt.correction:
            self._senders.setdefault(undo.attempt.correction, set()).add(key)

    def __ior__(self, other: "Undos") -> Self:  # type: ignore[override, misc]
        for key, undo in other.items():
            self[key] = undo
        return self

    def senders_of(self, correction: Correction) -> list[Decision]:
        """Return the undos whose latest attempt was to send this correction."""
        keys = set(self._senders.get(correction, ()))
        if self._beneath is not None:
            keys.update(undo.key for undo in self._beneath.senders_of(correction))
        undos = (self[key] for key in sorted(keys))
        return [undo for undo in undos if undo.attempt and undo.attempt.correction == correction]

    def __missing__(self, key: Key) -> Decision:
        if self._beneath is not None:
            return self._beneath[key]
        return Decision(tenant_id=key.tenant_id, action_id=key.action_id)


def review_owner(undo: Decision, tools_owner: str | None) -> str | None:
    """Return who owns a review item: the tool's owner, or else the person who asked."""
    return tools_owner or (undo.request.by if undo.request and undo.request.person else None)


def is_open(action: Action | None, undo: Decision) -> bool:
    if undo.state in QUEUED:
        return True
    return undo.state not in CLOSED and (action is None or action.has_effect)
