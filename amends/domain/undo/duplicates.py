"""Rules for duplicates, which are several action ids for one effect. One undo closes them all."""

from collections.abc import Sequence
from datetime import datetime

from amends.domain.actions.action import Action, receive_time_of
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Tool
from amends.domain.events.models import STATUSES
from amends.domain.undo.decisions import UNDONE, Decision, Undos
from amends.domain.values.times import EPOCH


def covers(undo: Decision, action: Action) -> bool:
    """Whether a duplicate's `undo` also undid this action."""
    # Cancelling a held action does not undo a commit, and withdrawing a proposal undoes nothing.
    reached = STATUSES.index(undo.rested_on or "committed")
    is_undone = undo.state in UNDONE and not undo.was_withdrawn
    return is_undone and reached >= STATUSES.index(action.status)


def close_duplicate(undo: Decision, duplicate: Action, closed: Decision) -> Decision | None:
    """Close `duplicate` with the outcome of `closed`, or flag the effect as undone twice."""
    if undo.state == "running" or not covers(closed, duplicate) or has_newer_bounce(undo, closed):
        return None
    if other := _describe_second_undo(undo, duplicate, closed):
        also = f"its duplicate {closed.action_id} was also {closed.state} (ref {closed.ref})"
        twice = f"it was {other}, and {also}"
        both = undo.with_other_undos(closed.ref, *filter(None, [undo.ref]))
        return both.next_decision("decided", "review", closed.at, "undone_twice", twice)
    if undo.state in UNDONE:
        return None
    detail = f"undone together with its duplicate {closed.action_id}"
    undo = share_outcome(undo, closed).replace(rested_on=closed.rested_on, cause=None)
    state, at = closed.state, closed.at
    return undo.next_decision("decided", state, at, "same_effect", detail, by=closed.by)


def close_untouched(undo: Decision, duplicate: Action, closed: Decision) -> Decision | None:
    """Close a duplicate after an undo made outside amends, unless its own undo was requested."""
    return close_duplicate(undo, duplicate, closed) if _is_untouched(undo) else None


def _is_untouched(undo: Decision) -> bool:
    return undo.state in ("none", "orphaned") and not undo.run


def undone_by_compensator(undo: Decision) -> bool:
    return undo.state in UNDONE and undo.attempt is not None and undo.reason is None


def describe_new_effect(
    duplicate: Action, related: RelatedActions, undos: Undos, tool: Tool
) -> str | None:
    """Explain why this id may be a new effect that no undo of its duplicates covers, if it may."""
    undone = [
        other
        for other in related.duplicates(duplicate)
        if covers(undos[other.key], duplicate) and undos[other.key].reason != "same_effect"
    ]
    is_new = (may_be_new(duplicate, each, undos[each.key], related, tool) for each in undone)
    if not (undone and all(is_new)):
        return None
    # The compensator cannot help: it would reuse the first undo's key, and get the same answer.
    advice = "if so, undo it by hand; then give the verdict `done`"
    return f"it may be a new effect that the undo of {undone[0].action_id} missed: {advice}"


def describe_different_refs(action: Action, related: RelatedActions, undos: Undos) -> str | None:
    """Explain the conflict if the effect's ids have several refs. Each is then undone by hand."""
    if len(refs := related.refs(action)) < 2:
        return None
    effect = related.with_duplicates(action)
    undone = {each.external_ref for each in effect if undos[each.key].state in UNDONE}
    listed = ", ".join(f"{ref} (undone)" if ref in undone else ref for ref in refs[:5])
    own_effect = action.external_ref or "this action"
    advice = f"if {own_effect} is still in effect, undo it by hand; then give the verdict `done`"
    return f"the actions with its idempotency key have {len(refs)} refs, {listed}: {advice}"


def review_as_new(undo: Decision, why: str, has_raced: bool, now: datetime) -> Decision | None:
    """Send a possible new effect to review, if it was closed as a duplicate or raced the undo."""
    if undo.state in UNDONE and undo.reason == "same_effect":
        cleared = undo.replace(rested_on=None, ref=None)
        return cleared.next_decision("reopened", "review", now, "conflict", why)
    # Had its commit arrived later, this id would have been closed and then reopened as above.
    if has_raced and _is_untouched(undo):
        return undo.next_decision("decided", "review", now, "conflict", why, cause=None)
    return None


def reopen_for_wrong_amount(undo: Decision, disputed: Decision, now: datetime) -> Decision | None:
    """Reopen an id that a report closed just before its duplicate's amount turned out wrong."""
    if undo.state not in UNDONE or undo.reason not in ("reported", "same_effect"):
        return None
    detail = f"it was {undo.state}, but its duplicate {disputed.action_id} got the wrong amount"
    return undo.next_decision("reopened", "unknown", now, "same_effect", detail, rested_on=None)


def reopen_shared_verdict(undo: Decision, verdict_id: str, now: datetime) -> Decision | None:
    """Reopen an id that one verdict closed together with ids that turn out to have other refs."""
    if undo.state not in UNDONE or not (undo.request and undo.request.id == verdict_id):
        return None
    why = "one verdict closed it together with an action that turns out to have another ref"
    advice = "if this action is still in effect, undo it by hand; then give the verdict `done`"
    detail = f"{why}: {advice}"
    return undo.next_decision("reopened", "review", now, "conflict", detail, rested_on=None)


def may_be_new(
    duplicate: Action, undone: Action, closed: Decision, related: RelatedActions, tool: Tool
) -> bool:
    """Whether `duplicate` may have an effect that the undo of `undone` did not remove."""
    has_raced = _was_under_way(duplicate, closed.at) and _may_act_again(duplicate, undone, tool)
    return has_raced or is_later_or_other_ref(duplicate, undone, closed, related, tool)


def is_later_or_other_ref(
    duplicate: Action, undone: Action, closed: Decision, related: RelatedActions, tool: Tool
) -> bool:
    """Whether `duplicate` has another ref, or began after the undo and may have acted again."""
    is_later = duplicate.ts > closed.at and _may_act_again(duplicate, undone, tool)
    return is_later or related.has_another_ref(duplicate, undone)


def _may_act_again(duplicate: Action, undone: Action, tool: Tool) -> bool:
    """Whether `duplicate` may have acted again, and not just got the stored answer for its key."""
    refs = duplicate.external_ref, undone.external_ref
    # A write to an existing target takes effect every time, even though its ref is the same.
    written = duplicate.target, duplicate.prior_state, duplicate.new_state
    writes = any(value is not None for value in written)
    key_has_expired = None in refs and duplicate.ts - undone.ts > tool.key_lifetime
    is_unfinished = duplicate.status != "committed"  # Its ref and target may still arrive.
    return writes or key_has_expired or duplicate.only_proposed or is_unfinished


def _was_under_way(action: Action, moment: datetime) -> bool:
    """Whether at `moment` the log had received the action's first report but not its commit."""
    committed = action.committed_place
    return bool(committed and receive_time_of(action.place) <= moment < receive_time_of(committed))


def _describe_second_undo(undo: Decision, duplicate: Action, closed: Decision) -> str | None:
    """Describe an undo that was reported for `duplicate` and is not the undo in `closed`."""
    if not closed.ref:
        return None
    known = (None, "", closed.ref, *closed.dead_refs, *undo.dead_refs)
    if undo.state in UNDONE:
        is_another = undo.ref not in known and undo.reason == "reported" and covers(undo, duplicate)
        return undo.detail if is_another else None
    known += closed.approval.seen if closed.approval else ()
    other = next((ref for ref in undo.said_refs if ref not in known), None)
    return f"reported as undone (ref {other})" if other and closed.attempt else None


def share_outcome(undo: Decision, closed: Decision) -> Decision:
    """Copy the refs of a duplicate's closed undo, so that a later bounce reopens both ids."""
    undo = _with_bounces(undo, [closed]).replace(ref=closed.ref)
    return undo if closed.ref else undo.with_other_undos(*closed.said_refs)


def has_newer_bounce(undo: Decision, closed: Decision) -> bool:
    """Whether `undo` has recorded a bounce that its closed duplicate has not recorded yet."""
    # A report that is sent twice has two places, and each undo may have applied a different copy.
    has_same_reports = bool(undo.heard) and {*undo.heard} <= {*closed.heard}
    is_later = undo.bounced_at > closed.bounced_at and not has_same_reports
    return closed.ref in undo.dead_refs or is_later


def _with_bounces(undo: Decision, duplicates: Sequence[Decision]) -> Decision:
    """Add the duplicates' bounces, so that none is later mistaken for a bounce of this undo."""
    effect = (undo, *duplicates)
    dead = dict.fromkeys(ref for each in effect for ref in each.dead_refs)
    return undo.replace(dead_refs=tuple(dead), bounced_at=max(each.bounced_at for each in effect))


def params_are_fixed(undo: Decision) -> bool:
    return undo.in_doubt or undo.state == "running"


def merge_duplicates(
    action: Action | None, undo: Decision, related: RelatedActions, undos: Undos
) -> Decision:
    """Merge in the duplicates' incidents and bounces, and the latest params given for any id."""
    duplicates = [undos[other.key] for other in related.duplicates(action)] if action else []
    if not duplicates:
        return undo
    # Whichever id gets the attempt, a pause must apply and a partial refund must stay partial.
    effect = (undo, *duplicates)
    latest = max(effect, key=lambda each: (params_are_fixed(each), each.params_at or EPOCH))
    incidents = dict.fromkeys(
        name for each in duplicates for name in each.incidents if name not in undo.incidents
    )
    return _with_bounces(undo, duplicates).replace(
        params=latest.params, params_at=latest.params_at, incidents=(*incidents, *undo.incidents)
    )
