"""The decision table. A dry run and a real run both ask it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal, TypeVar

from amends.ledger.actions import Action, Key
from amends.ledger.catalog import Catalog, Tool
from amends.ledger.decisions import CLOSED, UNDONE, Decision, Request, State, Undos
from amends.ledger.events import STATUSES
from amends.ledger.order import blockers, holds_up
from amends.ledger.scene import Scene
from amends.ledger.times import EPOCH, spoken

T = TypeVar("T")
Step = Literal["none", "review", "wait", "refuse", "record", "cancel", "reverse"]

_NOT_FROM_FACTS = ("asked", "changed", "undone_twice", "unreadable")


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
    # An agent that had asked before the action was orphaned is not overtaken by that.
    orphan = undo.state == "orphaned" and (request.person or request.at <= undo.at)
    afresh = request.person and (
        (undo.state, undo.reason) == ("refused", "not_allowed")
        or (undo.state, undo.seq) == ("kept", named_at_seq)
    )
    if undo.state != "none" and not (orphan or afresh):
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
    patient = now < request.at + policy.patience
    if action is None:
        return Ruling("wait") if patient else _review("not_found", "no report of it has arrived")
    # Undoing an action that an agent is undoing too would refund it twice.
    undoer = next(filter(None, map(scene.unfinished_undoer, scene.effect(action))), None)
    if unfinished := (action if action.status == "started" else undoer):
        detail = f"{unfinished.action_id} was begun, and nobody reported how it ended"
        return Ruling("wait") if patient else _review("uncertain", detail)

    tool = policy.catalog.tool(action.tool)
    if lack := _lacks_right(request, action, tool):
        return Ruling("refuse", "refused", "not_allowed", lack)
    if not action.has_effect:
        why = "it only read" if action.class_ == 0 else f"it {action.status}"
        return Ruling("record", "recorded", "nothing_to_undo", why)
    return _triage_effect(action, tool, scene, undos, undo.first_asked or request.at)


def _triage_effect(
    action: Action, tool: Tool, scene: Scene, undos: Undos, asked: datetime
) -> Ruling:
    """The rest of the table. What holds for one of an effect's ids holds for them all."""
    effect = scene.effect(action)

    def found(trait: Callable[[Action], T | None]) -> T | None:
        return next(filter(None, map(trait, effect)), None)

    if fields := found(lambda each: each.conflicts):
        return _review("conflict", f"its reports disagree on {' and '.join(fields)}")
    if ruling := _follow_twin(action, scene, undos):
        return ruling
    if (end := min(filter(None, (each.window_until for each in effect)), default=asked)) < asked:
        return Ruling("refuse", "refused", "expired", f"the window ended at {spoken(end)}")
    observers = found(lambda each: each.observed_by)
    if scene.furthest(action).status == "held" and not observers and tool.has_compensator:
        return Ruling("cancel")
    if later := found(lambda each: _superseded_by(each, undos[action.key], scene, undos)):
        return _review("superseded", f"{later.action_id} came later, and it stands")
    if observers:
        return _review("observed", f"it may have been seen by {', '.join(observers)}")
    if pivot := found(scene.pivot):
        return _review("past_pivot", f"its call passed a point of no return at {pivot.action_id}")
    if why := found(lambda each: _needs_approval(each, tool)):
        return _review("needs_approval", why)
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


def _needs_approval(action: Action, tool: Tool) -> str | None:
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
    """Close it as a twin was closed, or leave it to the person who has a twin."""
    twins = [undos[twin.key] for twin in scene.twins(action)]
    if not any(theirs.reason == "did_not_hold" for theirs in twins):
        for theirs in twins:
            if covers(theirs, action):
                return Ruling(
                    "record", theirs.state, "same_effect", f"undone as {theirs.action_id}"
                )
    for theirs in twins:
        stuck = theirs.state in ("failed", "unknown") and not holds_up(theirs, undos[action.key])
        # The table's own reasons for a review are found again for this action, from the facts.
        by_hand = theirs.state == "review" and (theirs.attempt or theirs.reason in _NOT_FROM_FACTS)
        if stuck or by_hand or theirs.state == "kept":
            detail = f"it is the same effect as {theirs.action_id}, whose state is {theirs.state}"
            return _review("same_effect", detail)
    return None


def _superseded_by(action: Action, undo: Decision, scene: Scene, undos: Undos) -> Action | None:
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
        awaited = undo.key == action.key and undos[other.key].state == "requested"
        if covers_mine and awaited and other.status == "committed":
            break
    return next((other for other in scene.replacements(action) if stands(other)), None)


def _fields(action: Action) -> set[str] | None:
    """The fields of the target that it wrote, or None if it may have written any."""
    known = isinstance(action.new_state, dict) and action.new_state
    return set(action.new_state) if known else None
