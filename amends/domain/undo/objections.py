"""The rows of the decision table that keep a compensator from being called."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TypeVar

from amends.domain.actions import clocks
from amends.domain.actions.action import Action, Key
from amends.domain.actions.effects import acting_runs, describe_several
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Tool
from amends.domain.privacy.redaction import holds_redacted
from amends.domain.undo.decisions import CLOSED, PENDING, Approval, Decision, Request, Undos
from amends.domain.undo.duplicates import after_every_undo, covers, describe_refs, knows_better
from amends.domain.undo.order import holds_up
from amends.domain.undo.rulings import Policy, Ruling, to_review
from amends.domain.values.times import spoken

T = TypeVar("T")

_NOT_FROM_FACTS = ("asked", "changed", "undone_twice", "unreadable")


def objections(
    key: Key, related: RelatedActions, undos: Undos, policy: Policy, now: datetime
) -> Iterator[Ruling]:
    """Every row of the table that stands in the way of a call, in the table's order."""
    action, undo = related.actions.get(key), undos[key]
    if not (request := undo.request):
        yield to_review("unreadable", "the log does not say who asked for this undo")
        return
    if request.review:
        yield to_review("asked", f"{request.by} asked for a review")
    patient = now < request.at + policy.patience
    if action is None:
        yield Ruling("wait") if patient else to_review("not_found", "no report of it has arrived")
        return
    # Undoing an action that an agent is undoing too would refund it twice.
    undoers = (other for each in related.effect(action) for other in related.undoers(each))
    undoer = next((other for other in undoers if _is_unfinished(other, undos[other.key])), None)
    if unfinished := (action if action.status == "started" else undoer):
        detail = f"{unfinished.action_id} was begun, and nobody reported how it ended"
        yield _wait_for_outcome(detail) if patient else _ask_a_person("uncertain", detail)

    tool = policy.catalog.tool(action.tool)
    if lack := lacks_right(request, action, tool):
        if request.seconded == "review":
            yield to_review("asked", f"{lack}, and a person asked for a review")
        elif not request.seconded:
            yield Ruling("refuse", "refused", "not_allowed", lack)
    if not action.has_effect:
        why = "it only read" if action.class_ == 0 else f"it {action.status}"
        yield Ruling("record", "recorded", "nothing_to_undo", why)
        return
    if _ran_only_after(request, action):
        yield _ask_a_person("after_request", "it took effect only after its undo was asked for")
    if undo.is_unrun:
        if action.is_held_by_amends:
            yield Ruling("cancel", "cancelled", None, "it was withdrawn before it ran")
    elif undo.run and action.status == "held" and undo.run.phase != "reserved":
        if patient and undo.run.phase not in ("waiting", "pausing"):
            yield _wait_for_outcome("it may be running, and its outcome is awaited")
        else:
            yield _ask_a_person("uncertain", "it may have run, and nobody reported how that ended")
    yield from _objections_to_effect(action, tool, related, undos, undo.first_asked or request.at)


def _ran_only_after(request: Request, action: Action) -> bool:
    """Whether an agent's request was about a run that failed, and not the replay that followed."""
    if request.person or request.seconded or not (runs := acting_runs(action)):
        return False
    # The log may get a spool all at once, and a clock may be wrong. After a failed run, the word of
    # either will do. Otherwise the request may only have overtaken the report.
    agree = any if any(run.status == "failed" for run in action.runs) else all
    stated = request.ts or request.at
    return all(agree((run.received > request.at, run.ts > stated)) for run in runs)


def _is_unfinished(undoer: Action, undo: Decision) -> bool:
    """A proposal that was withdrawn or orphaned never runs."""
    is_off = undo.is_unrun and undoer.only_proposed and undo.state in ("cancelled", "orphaned")
    return undoer.status != "committed" and not is_off


def _objections_to_effect(
    action: Action, tool: Tool, related: RelatedActions, undos: Undos, asked: datetime
) -> Iterator[Ruling]:
    """The rest of the table. What holds for one of an effect's ids holds for them all."""
    effect = related.effect(action)
    has_duplicates = len(effect) > 1

    def found(trait: Callable[[Action], T | None]) -> T | None:
        return next(filter(None, map(trait, effect)), None) if has_duplicates else trait(action)

    if repeats := found(lambda each: describe_several(each, tool)):
        # One call would undo one of them and close all, or undo one that is undone already.
        yield to_review("conflict", f"{repeats}: undo each by hand, and then say `review done`")
    if has_duplicates and (why := describe_refs(action, related, undos)):
        yield to_review("conflict", why)
    if fields := found(lambda each: each.conflicts):
        yield _ask_a_person("conflict", f"its reports disagree on {' and '.join(fields)}")
    if alike := found(related.look_alike):
        detail = f"{alike.action_id} has the same args and ref: approve only if both took effect"
        yield _ask_a_person("conflict", detail)
    if has_duplicates and (why := after_every_undo(action, related, undos, tool)):
        yield to_review("conflict", why)
    as_a_duplicate = _follow_duplicate(action, related, undos) if has_duplicates else None
    if as_a_duplicate and as_a_duplicate.step == "record":
        yield as_a_duplicate
    yield from _other_undos([undos[each.key] for each in effect], undos[action.key].approval)
    if as_a_duplicate and as_a_duplicate.step != "record":
        yield as_a_duplicate
    if end := found(
        lambda each: each.window_until if (each.window_until or asked) < asked else None
    ):
        expired = _ask_a_person("expired", f"the window ended at {spoken(end)}")
        yield expired._replace(step="refuse", state="refused")
    if related.can_be_cancelled(action) and tool.has_compensator:
        return
    if rival := found(lambda each: _possibly_later_write(each, related, undos, _is_pending)):
        detail = f"{rival.action_id} may have come later: approve one at a time, the later first"
        yield to_review("superseded", detail)
    if later := found(lambda each: _superseded_by(each, undos[action.key], related, undos)):
        yield _ask_a_person("superseded", f"{later.action_id} came later, and it stands")
    elif rival := found(lambda each: _possibly_later_write(each, related, undos, _is_in_effect)):
        detail = f"{rival.action_id} states an earlier time, but may have written its target later"
        yield _ask_a_person("superseded", detail)
    if observers := found(lambda each: each.observed_by):
        yield _ask_a_person("observed", f"it may have been seen by {', '.join(observers)}")
    if pivot := found(related.pivot):
        detail = f"its call passed a point of no return at {pivot.action_id}"
        yield _ask_a_person("past_pivot", detail)
    if why := found(lambda each: _needs_approval(each, tool)):
        yield _ask_a_person("needs_approval", why)
    if not tool.has_compensator:
        yield to_review("no_compensator", f"no compensator can undo {action.tool}")


def _other_undos(effect: list[Decision], approval: Approval | None) -> Iterator[Ruling]:
    """An approval overrules these one by one, so that it covers none that came after it."""
    seen = approval.seen if approval else ()
    for undo in effect:
        for ref in (ref for ref in undo.said_refs if ref not in seen):
            if undo.round > 1 and ref in undo.dead_refs:
                yield to_review("may_stand", f"an earlier undo (ref {ref}) may still stand")
            else:
                yield to_review("said_undone", f"{undo.action_id} was reported as undone elsewhere")


def _ask_a_person(reason: str, detail: str) -> Ruling:
    return Ruling("review", "review", reason, detail, can_be_overruled=True)


def _wait_for_outcome(detail: str) -> Ruling:
    return Ruling("wait", "requested", "uncertain", detail, can_be_overruled=True)


def lacks_right(request: Request, action: Action, tool: Tool) -> str | None:
    if request.person:
        return None
    if request.call_id and request.call_id != action.call_id:
        return f"it is not an action of call {request.call_id}"
    if tool.undo_by == "person":
        return f"only a person may undo {action.tool}"
    return None


def _needs_approval(action: Action, tool: Tool) -> str | None:
    """Why a script may not undo it. The catalog's class counts if it was raised since."""
    class_ = max(action.class_ or 0, tool.class_)
    if class_ >= 4:
        return "it is a message to a person" if class_ == 4 else "it is a legal act"
    if action.reversibility == "irreversible":
        return "it is irreversible"
    if action.class_ is None and action.reversibility is None:
        return f"{action.tool} had no class when this was recorded"
    for name, value in (("prior_state", action.prior_state), ("inverse", action.inverse)):
        # Where the catalog itself redacts a part of it, the compensator was written to do without.
        if tool.has_compensator and value and not tool.redacts(name) and holds_redacted(value):
            return f"a part of its {name} is redacted, and an undo may write that back"
    return None


def _follow_duplicate(action: Action, related: RelatedActions, undos: Undos) -> Ruling | None:
    """Close it as a twin was closed, or leave it to the person who has a twin."""
    duplicates = [undos[duplicate.key] for duplicate in related.duplicates(action)]
    if not any(theirs.reason == "did_not_hold" for theirs in duplicates):
        for theirs in duplicates:
            if not covers(theirs, action):
                continue
            detail = f"undone as {theirs.action_id}"
            if knows_better(undos[action.key], theirs):
                return to_review("same_effect", f"{detail}, which may not have held")
            return Ruling("record", theirs.state, "same_effect", detail, duplicate=theirs)
    for theirs in duplicates:
        stuck = theirs.state in ("failed", "unknown") and not holds_up(theirs, undos[action.key])
        # The table's own reasons for a review are found again for this action, from the facts.
        by_hand = theirs.state == "review" and (theirs.attempt or theirs.reason in _NOT_FROM_FACTS)
        if stuck or by_hand or theirs.state == "kept" or theirs.reason == "by_hand":
            detail = f"it is the same effect as {theirs.action_id}, whose state is {theirs.state}"
            return _ask_a_person("same_effect", detail)
    return None


def _superseded_by(
    action: Action, undo: Decision, related: RelatedActions, undos: Undos
) -> Action | None:
    def stands(other: Action) -> bool:
        return _is_in_effect(undos[other.key]) and not holds_up(undos[other.key], undo)

    for other in related.later_on_target(action):
        if not action.clashes_with(other):
            continue
        if stands(other):
            return other
        # What overwrote this action's fields beyond here overwrote that one's too, which will
        # then go to a person and be found by the test above. So a long history is read once.
        mine, theirs = action.written_fields(), other.written_fields()
        covers_mine = theirs is None or (mine is not None and mine <= theirs)
        awaited = undo.key == action.key and undos[other.key].state == "requested"
        if covers_mine and awaited and other.status == "committed":
            break
    return next(filter(stands, related.replacements(action)), None)


def _possibly_later_write(
    action: Action, related: RelatedActions, undos: Undos, counts: Callable[[Decision], bool]
) -> Action | None:
    """Find a write to the same target that has an earlier `ts`, but may have come later."""
    if not action.target:
        return None
    rivals = clocks.possibly_later(action, related.earlier_on_target(action))
    return next((other for other in rivals if counts(undos[other.key])), None)


def _is_pending(undo: Decision) -> bool:
    return undo.state in PENDING


def _is_in_effect(undo: Decision) -> bool:
    return undo.state not in CLOSED or undo.state == "kept"
