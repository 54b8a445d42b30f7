"""The decision table. A dry run and a real run both ask it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal

from amends.ledger.actions import Action, Key
from amends.ledger.catalog import Catalog, Tool
from amends.ledger.decisions import CLOSED, UNDONE, Decision, Request, State, Undos
from amends.ledger.events import STATUSES
from amends.ledger.order import blockers, holds_up
from amends.ledger.scene import Scene
from amends.ledger.times import EPOCH, spoken

Step = Literal["none", "review", "wait", "refuse", "record", "cancel", "reverse"]


@dataclass(frozen=True)
class Policy:
    catalog: Catalog
    patience: timedelta


@dataclass(frozen=True)
class Ruling:
    step: Step
    state: State = "requested"
    reason: str | None = None
    detail: str | None = None
    after: Collection[Key] = field(default=())  # For one that runs: what it must wait for.

    @property
    def runs(self) -> bool:
        return self.step in ("cancel", "reverse")


def ask(undo: Decision, request: Request, named_at_seq: int | None = None) -> Decision | None:
    """The table's first row: take up a request, unless the action is settled or in hand.

    No state leads back to one that takes a request up, so a replayed request changes nothing.
    `named_at_seq` is the `seq` at which a person named the action, and so saw that it was kept.
    """
    afresh = request.person and (
        undo.state == "orphaned"
        or (undo.state, undo.reason) == ("refused", "not_allowed")
        or (undo.state, undo.seq) == ("kept", named_at_seq)
    )
    if undo.state != "none" and not afresh:
        return None
    return undo.then(
        "requested",
        "requested",
        request.at,
        detail=request.note,
        by=request.by,
        request=request,
        first_asked=undo.first_asked or request.at,
        cause=None,
    )


def rule_on(
    keys: Iterable[Key], scene: Scene, undos: Undos, policy: Policy, now: datetime
) -> dict[Key, Ruling]:
    """Rule on requested undos together. One that goes to a person bears on those before it."""
    subjects = {key: scene.actions.get(key) for key in keys}
    supposed = Undos(beneath=undos)
    rulings = {}
    for key in sorted(subjects, key=lambda key: _order(subjects[key]), reverse=True):
        ruling = rulings[key] = triage(key, scene, supposed, policy, now)
        if ruling.state != "requested":
            supposed[key] = settle(supposed[key], ruling, subjects[key], now)
    for key, action in subjects.items():
        if action and rulings[key].runs:
            rulings[key] = replace(rulings[key], after=blockers(action, scene, supposed))
    return rulings


def triage(key: Key, scene: Scene, undos: Undos, policy: Policy, now: datetime) -> Ruling:
    """Decide one requested undo by the first row that fits."""
    action, undo = scene.actions.get(key), undos[key]
    if not (request := undo.request):
        return _review("unreadable", "the log does not say who asked for this undo")
    if request.review:
        return _review("asked", f"{request.by} asked for a review")
    if action is None or action.status == "started":
        if now < request.at + policy.patience:
            return Ruling("wait")
        if action is None:
            return _review("not_found", "no report of this action has arrived")
        return _review("uncertain", "it was started, and nobody reported how it ended")

    tool = policy.catalog.tool(action.tool)
    if lack := _lacks_right(request, action, tool):
        return Ruling("refuse", "refused", "not_allowed", lack)
    if not action.has_effect:
        why = "it only read" if action.class_ == 0 else f"it {action.status}"
        return Ruling("record", "recorded", "nothing_to_undo", why)
    if action.conflicts:
        return _review("conflict", f"its reports disagree on {' and '.join(action.conflicts)}")
    if ruling := _follow_twin(action, scene, undos):
        return ruling
    if action.window_until and action.window_until < (undo.first_asked or request.at):
        ended = f"the window ended at {spoken(action.window_until)}"
        return Ruling("refuse", "refused", "expired", ended)
    if action.status == "held" and not action.observed_by and tool.has_compensator:
        return Ruling("cancel")
    if later := _superseded_by(action, scene, undos):
        return _review("superseded", f"{later.action_id} came later, and it stands")
    if action.observed_by:
        return _review("observed", f"it may have been seen by {', '.join(action.observed_by)}")
    if pivot := scene.pivot(action):
        return _review("past_pivot", f"its call passed a point of no return at {pivot.action_id}")
    if weight := needs_approval(action, tool):
        return _review("needs_approval", weight)
    if not tool.has_compensator:
        return _review("no_compensator", f"no compensator can undo {action.tool}")
    return Ruling("reverse")


def settle(undo: Decision, ruling: Ruling, action: Action | None, now: datetime) -> Decision:
    """Record a ruling that runs nothing."""
    if undo.attempt and undo.attempt.doubt and ruling.state not in UNDONE:
        detail = f"an attempt may have taken effect, and then: {ruling.detail}"
        return undo.then("decided", "unknown", now, ruling.reason, detail)
    rested_on = action.status if action and ruling.state in CLOSED else None
    return undo.then(
        "decided", ruling.state, now, ruling.reason, ruling.detail, rested_on=rested_on
    )


def needs_approval(action: Action, tool: Tool) -> str | None:
    """Why a script may not undo it. The catalog's class counts if it was raised since."""
    class_ = max(action.class_ or 0, tool.class_)
    if class_ >= 4:
        return "it is a message to a person" if class_ == 4 else "it is a legal act"
    if action.reversibility == "irreversible":
        return "it is irreversible"
    if action.class_ is None and action.reversibility is None:
        return f"{action.tool} had no class when this was recorded"
    return None


def covers(undo: Decision, action: Action) -> bool:
    """Whether a twin's undo took this action back too. Cancelling a hold undoes no commit."""
    reached = STATUSES.index(undo.rested_on or "committed")
    return undo.state in UNDONE and reached >= STATUSES.index(action.status)


def close_twin(undo: Decision, twin: Action, by: Decision) -> Decision | None:
    """One call closes every id of its effect."""
    if undo.state in (*UNDONE, "running") or not covers(by, twin):
        return None
    detail = f"undone as {by.action_id}"
    shared = {"by": by.by, "ref": by.ref, "rested_on": by.rested_on, "cause": None}
    return undo.then("decided", by.state, by.at, "same_effect", detail, **shared)


def _review(reason: str, detail: str) -> Ruling:
    return Ruling("review", "review", reason, detail)


def _order(action: Action | None) -> tuple[datetime, int]:
    return action.order if action else (EPOCH, 0)


def _lacks_right(request: Request, action: Action, tool: Tool) -> str | None:
    if request.person:
        return None
    if request.call_id and request.call_id != action.call_id:
        return f"it is not an action of call {request.call_id}"
    if tool.undo_by == "person":
        return f"only a person may undo {action.tool}"
    return None


def _follow_twin(action: Action, scene: Scene, undos: Undos) -> Ruling | None:
    """One effect has one fate, under however many ids it was reported."""
    twins = [(twin, undos[twin.key]) for twin in scene.twins(action)]
    for twin, theirs in twins:
        if covers(theirs, action):
            return Ruling("record", theirs.state, "same_effect", f"undone as {twin.action_id}")
    for twin, theirs in twins:
        with_a_person = theirs.state in ("kept", "review", "failed", "unknown")
        only_unconfirmed = theirs.state == "review" and theirs.reason == "uncertain"
        if with_a_person and not only_unconfirmed and not holds_up(theirs, undos[action.key]):
            detail = f"it is the same effect as {twin.action_id}, whose state is {theirs.state}"
            return _review("same_effect", detail)
    return None


def _superseded_by(action: Action, scene: Scene, undos: Undos) -> Action | None:
    undo = undos[action.key]

    def stands(other: Action) -> bool:
        theirs = undos[other.key]
        gone = theirs.state in CLOSED and theirs.state != "kept"
        return not gone and not holds_up(theirs, undo)

    mine = _fields(action)
    for other in scene.later_on_target(action):
        theirs = _fields(other)
        if mine is not None and theirs is not None and mine.isdisjoint(theirs):
            continue
        if stands(other):
            return other
        # What overwrote this action's fields beyond here overwrote that one's too, which will
        # then go to a person and be found by the test above. So a long history is read once.
        covers_mine = theirs is None or (mine is not None and mine <= theirs)
        if covers_mine and other.status == "committed" and undos[other.key].state == "requested":
            break
    return next((other for other in scene.replacements(action) if stands(other)), None)


def _fields(action: Action) -> set[str] | None:
    """The fields of the target that it wrote, or None if it may have written any."""
    known = isinstance(action.new_state, dict) and action.new_state
    return set(action.new_state) if known else None
