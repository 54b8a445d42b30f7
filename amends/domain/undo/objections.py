"""The rows of the decision table that stop a compensator from being called."""

from collections.abc import Callable, Container, Iterator
from datetime import datetime
from typing import TypeVar

from amends.domain.actions import clocks
from amends.domain.actions.action import Action, Key
from amends.domain.actions.effects import acting_runs, describe_multiple_effects
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Tool
from amends.domain.privacy.redaction import contains_redacted
from amends.domain.undo import duplicates
from amends.domain.undo.decisions import IN_EFFECT, PENDING, Approval, Decision, Request, Undos
from amends.domain.undo.order import can_block
from amends.domain.undo.rulings import Policy, Ruling, to_review
from amends.domain.values.times import format_time

T = TypeVar("T")

# These reasons come from one id's decisions and not from its reports, so the table would not find
# them again when it rules on a duplicate of that id.
_NOT_REDERIVED = ("asked", "changed", "held_back", "undone_twice", "unreadable")


def objections(
    key: Key, related: RelatedActions, undos: Undos, policy: Policy, now: datetime
) -> Iterator[Ruling]:
    """Yield every objection to calling the compensator, in the table's order."""
    action, undo = related.actions.get(key), undos[key]
    if not (request := undo.request):
        yield to_review("unreadable", "the log does not say who asked for this undo")
        return
    if request.review:
        yield to_review("asked", f"{request.by} asked for a review")
    can_wait = now < request.at + policy.patience
    if action is None:
        yield Ruling("wait") if can_wait else to_review("not_found", "no report of it has arrived")
        return
    # Undoing an action that an agent is undoing too would refund it twice.
    undoers = (other for each in related.with_duplicates(action) for other in related.undoers(each))
    undoer = next((other for other in undoers if _is_unfinished(other, undos[other.key])), None)
    if unfinished := (action if action.status == "started" else undoer):
        detail = f"{unfinished.action_id} started, and nobody has reported how it ended"
        yield _wait_for_outcome(detail) if can_wait else _overrulable("uncertain", detail)

    tool = policy.catalog.tool(action.tool)
    if refusal := why_not_allowed(request, action, tool):
        if request.seconded == "review":
            yield to_review("asked", f"{refusal}, and a person asked for a review")
        elif not request.seconded:
            yield Ruling("refuse", "refused", "not_allowed", refusal)
    if not action.has_effect:
        why = "it is only a read" if action.class_ == 0 else f"it {action.status}"
        yield Ruling("record", "recorded", "nothing_to_undo", why)
        return
    if action.is_erased and not undo.is_unrun:
        yield to_review("erased", "its data was erased")
    if _ran_only_after_request(request, action):
        yield _overrulable("after_request", "it took effect only after its undo was asked for")
    if undo.is_unrun:
        if action.is_held_by_amends:
            yield Ruling("cancel", "cancelled", None, "it was withdrawn before it ran")
    elif undo.run and action.status == "held" and undo.run.phase != "reserved":
        if can_wait and undo.run.phase not in ("waiting", "pausing"):
            yield _wait_for_outcome("it may be running, and its outcome is awaited")
        else:
            yield _overrulable("uncertain", "it may have run, and nobody reported how that ended")
    if related.is_past_retention(action):
        detail = "it was reported so late that retention may have removed a later write"
        yield _overrulable("past_retention", detail)
    yield from _objections_to_effect(action, tool, related, undos, undo.first_asked or request.at)


def _ran_only_after_request(request: Request, action: Action) -> bool:
    """Whether every run that may have acted began after an agent's request, as a replay can."""
    if request.person or request.seconded or not (runs := acting_runs(action)):
        return False
    # Neither time is reliable: a spool arrives all at once, and an agent's clock may be wrong. If a
    # run failed, either time being after the request is enough. Otherwise both must be, because a
    # request can overtake a report.
    combine = any if any(run.status == "failed" for run in action.runs) else all
    request_ts = request.ts or request.at
    return all(combine((run.received > request.at, run.ts > request_ts)) for run in runs)


def _is_unfinished(undoer: Action, undo: Decision) -> bool:
    """Whether an agent's own undo may still finish. A withdrawn or orphaned proposal never runs."""
    is_dropped = undo.is_unrun and undoer.only_proposed and undo.state in ("cancelled", "orphaned")
    return undoer.status != "committed" and not is_dropped


def _objections_to_effect(
    action: Action, tool: Tool, related: RelatedActions, undos: Undos, asked_at: datetime
) -> Iterator[Ruling]:
    """Yield the remaining objections. An objection to any id of an effect applies to them all."""
    effect = related.with_duplicates(action)
    has_duplicates = len(effect) > 1

    def find(trait: Callable[[Action], T | None]) -> T | None:
        return next(filter(None, map(trait, effect)), None) if has_duplicates else trait(action)

    if repeats := find(lambda each: describe_multiple_effects(each, tool)):
        # One attempt would undo one effect and close them all, or repeat an undo that is done.
        yield to_review("conflict", f"{repeats}: undo each by hand, then give the verdict `done`")
    if twin := find(related.erased_duplicate):
        yield to_review("erased", f"it may be a duplicate of {twin.action_id}, which was erased")
    if has_duplicates and (why := duplicates.describe_different_refs(action, related, undos)):
        yield to_review("conflict", why)
    if fields := find(lambda each: each.conflicts):
        yield _overrulable("conflict", f"its reports disagree on {' and '.join(fields)}")
    if alike := find(related.possible_duplicate):
        detail = f"{alike.action_id} has the same args and ref: approve only if both took effect"
        yield _overrulable("conflict", detail)
    if has_duplicates and (why := duplicates.describe_new_effect(action, related, undos, tool)):
        yield to_review("conflict", why)
    from_duplicate = _follow_duplicate(action, related, undos) if has_duplicates else None
    if from_duplicate and from_duplicate.step == "record":
        yield from_duplicate
    yield from _other_undos([undos[each.key] for each in effect], undos[action.key].approval)
    if from_duplicate and from_duplicate.step != "record":
        yield from_duplicate
    if end := find(
        lambda each: each.window_until if (each.window_until or asked_at) < asked_at else None
    ):
        expired = _overrulable("expired", f"the window ended at {format_time(end)}")
        yield expired._replace(step="refuse", state="refused")
    if related.can_be_cancelled(action) and tool.has_compensator:
        return  # Cancelling what is only held needs none of the checks below.
    # Two pending undos could run in the wrong order, and an approval does not say which goes first.
    if rival := find(lambda each: _possibly_later_write(each, related, undos, PENDING)):
        detail = f"{rival.action_id} may be the later write: approve one at a time, the later first"
        yield to_review("superseded", detail)
    if later := find(lambda each: _superseding_action(each, undos[action.key], related, undos)):
        yield _overrulable("superseded", f"{later.action_id} came later and is still in effect")
    elif rival := find(lambda each: _possibly_later_write(each, related, undos, IN_EFFECT)):
        detail = f"{rival.action_id} has an earlier ts, but may have written the same target later"
        yield _overrulable("superseded", detail)
    if observers := find(lambda each: each.observed_by):
        yield _overrulable("observed", f"it may have been seen by {', '.join(observers)}")
    if pivot := find(related.pivot):
        detail = f"its call passed a point of no return at {pivot.action_id}"
        yield _overrulable("past_pivot", detail)
    if why := find(lambda each: _why_approval_needed(each, tool)):
        yield _overrulable("needs_approval", why)
    if not tool.has_compensator:
        yield to_review("no_compensator", f"no compensator can undo {action.tool}")


def _other_undos(effect: list[Decision], approval: Approval | None) -> Iterator[Ruling]:
    """Object to each other undo that may be in effect, except those that the approver saw."""
    seen = approval.seen if approval else ()
    for undo in effect:
        for ref in (ref for ref in undo.said_refs if ref not in seen):
            if undo.round > 1 and ref in undo.dead_refs:
                yield to_review("may_stand", f"an earlier undo (ref {ref}) may still be in effect")
            else:
                yield to_review("said_undone", f"{undo.action_id} was reported as undone elsewhere")


def _overrulable(reason: str, detail: str) -> Ruling:
    return Ruling("review", "review", reason, detail, can_be_overruled=True)


def _wait_for_outcome(detail: str) -> Ruling:
    return Ruling("wait", "requested", "uncertain", detail, can_be_overruled=True)


def why_not_allowed(request: Request, action: Action, tool: Tool) -> str | None:
    if request.person:
        return None
    if request.call_id and request.call_id != action.call_id:
        return f"it is not an action of call {request.call_id}"
    if tool.undo_by == "person":
        return f"only a person may undo {action.tool}"
    return None


def _why_approval_needed(action: Action, tool: Tool) -> str | None:
    """Say why a person must approve. The higher of the reported and catalog classes counts."""
    class_ = max(action.class_ or 0, tool.class_)
    if class_ >= 4:
        return "it is a message to a person" if class_ == 4 else "it is a legal act"
    if action.reversibility == "irreversible":
        return "it is irreversible"
    if action.class_ is None and action.reversibility is None:
        return f"{action.tool} had no class when this action was recorded"
    for name, value in (("prior_state", action.prior_state), ("inverse", action.inverse)):
        # If the catalog asks for the redaction, the compensator was written to work without it.
        if tool.has_compensator and value and not tool.redacts(name) and contains_redacted(value):
            return f"part of its {name} is redacted, and an undo might write the placeholder back"
    return None


def _follow_duplicate(action: Action, related: RelatedActions, undos: Undos) -> Ruling | None:
    """Close the action if a duplicate was undone. Review it if a duplicate needed a person."""
    others = [undos[duplicate.key] for duplicate in related.duplicates(action)]
    if not any(other.reason == "did_not_hold" for other in others):
        for other in others:
            if not duplicates.covers(other, action):
                continue
            detail = f"undone together with its duplicate {other.action_id}"
            if duplicates.has_newer_bounce(undos[action.key], other):
                return to_review("same_effect", f"{detail}, but that undo may have failed")
            return Ruling("record", other.state, "same_effect", detail, duplicate=other)
    for other in others:
        stuck = other.state in ("failed", "unknown") and not can_block(other, undos[action.key])
        in_review = other.state == "review" and (other.attempt or other.reason in _NOT_REDERIVED)
        if stuck or in_review or other.state == "kept" or other.reason == "by_hand":
            detail = f"it is a duplicate of {other.action_id}, whose undo state is {other.state}"
            return _overrulable("same_effect", detail)
    return None


def _superseding_action(
    action: Action, undo: Decision, related: RelatedActions, undos: Undos
) -> Action | None:
    """Find a later write or a replacement that is in effect, and that is not being undone first."""

    def supersedes(other: Action) -> bool:
        return undos[other.key].state in IN_EFFECT and not can_block(undos[other.key], undo)

    for target in action.targets:
        for other in related.later_on_target(action, target):
            if not action.clashes_with(other):
                continue
            if supersedes(other):
                return other
            # Stop early, to read a long history only once. Any later write that supersedes
            # `action` supersedes `other` too. `other` then goes to review, and is found above.
            mine, theirs = action.written_fields(), other.written_fields()
            covers_mine = theirs is None or (mine is not None and mine <= theirs)
            is_awaited = undo.key == action.key and undos[other.key].state == "requested"
            if covers_mine and is_awaited and other.status == "committed":
                break
    return next(filter(supersedes, related.replacements(action)), None)


def _possibly_later_write(
    action: Action, related: RelatedActions, undos: Undos, states: Container[str]
) -> Action | None:
    """Find a write to the same target that has an earlier `ts`, but may have come later."""
    histories = (related.earlier_on_target(action, target) for target in action.targets)
    rivals = (other for past in histories for other in clocks.possible_overwrites(action, past))
    return next((other for other in rivals if undos[other.key].state in states), None)
