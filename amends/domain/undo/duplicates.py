"""Twins are several ids for one effect. One call closes them all."""

from collections.abc import Sequence
from datetime import datetime

from amends.domain.actions.action import Action, received_at
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Tool
from amends.domain.events.models import STATUSES
from amends.domain.undo.decisions import UNDONE, Decision, Undos
from amends.domain.values.times import EPOCH


def covers(undo: Decision, action: Action) -> bool:
    """Whether a twin's undo took this action back too.

    Cancelling a hold undoes no commit, and withdrawing a proposal undoes nothing at all.
    """
    reached = STATUSES.index(undo.rested_on or "committed")
    is_undone = undo.state in UNDONE and not undo.was_withdrawn
    return is_undone and reached >= STATUSES.index(action.status)


def close_duplicate(undo: Decision, duplicate: Action, closed: Decision) -> Decision | None:
    """One call closes every id of its effect."""
    if undo.state == "running" or not covers(closed, duplicate) or has_newer_bounce(undo, closed):
        return None
    if other := _describe_second_undo(undo, duplicate, closed):
        twice = f"it was {other}, and also {closed.state} as {closed.action_id} (ref {closed.ref})"
        both = undo.with_other_undos(closed.ref, *filter(None, [undo.ref]))
        return both.next_decision("decided", "review", closed.at, "undone_twice", twice)
    if undo.state in UNDONE:
        return None
    detail = f"undone as {closed.action_id}"
    undo = share_outcome(undo, closed).replace(rested_on=closed.rested_on, cause=None)
    state, at = closed.state, closed.at
    return undo.next_decision("decided", state, at, "same_effect", detail, by=closed.by)


def close_untouched(undo: Decision, duplicate: Action, closed: Decision) -> Decision | None:
    """An undo that was made elsewhere closes the ids that nobody has asked about."""
    return close_duplicate(undo, duplicate, closed) if _is_untouched(undo) else None


def _is_untouched(undo: Decision) -> bool:
    return undo.state in ("none", "orphaned") and not undo.run


def was_called(undo: Decision) -> bool:
    """Whether its own compensator has undone it."""
    return undo.state in UNDONE and undo.attempt is not None and undo.reason is None


def after_every_undo(
    duplicate: Action, related: RelatedActions, undos: Undos, tool: Tool
) -> str | None:
    """In words, if its effect has been undone, and yet this id may stand for a new one."""
    undone = [
        other
        for other in related.duplicates(duplicate)
        if covers(undos[other.key], duplicate) and undos[other.key].reason != "same_effect"
    ]
    is_new = (may_be_new(duplicate, each, undos[each.key], related, tool) for each in undone)
    if not (undone and all(is_new)):
        return None
    # Its compensator would get the first undo's key, and a provider would only repeat its answer.
    advice = "if so, undo it by hand; then say `review done`"
    return f"it may have an effect that the undo of {undone[0].action_id} has left: {advice}"


def describe_different_refs(action: Action, related: RelatedActions, undos: Undos) -> str | None:
    """In words, if the ids of its effect have several refs. Each is then undone by hand."""
    if len(refs := related.refs(action)) < 2:
        return None
    undone = {
        each.external_ref for each in related.effect(action) if undos[each.key].state in UNDONE
    }
    listed = ", ".join(f"{ref} (undone)" if ref in undone else ref for ref in refs[:5])
    own_effect = f"its own, {action.external_ref}," if action.external_ref else "its own effect"
    advice = f"if {own_effect} still stands, undo that by hand; then say `review done`"
    return f"ids with its key have {len(refs)} refs, {listed}: {advice}"


def review_as_new(undo: Decision, why: str, has_raced: bool, now: datetime) -> Decision | None:
    """An id that may be a new effect goes to a person if it was closed with another, or would have
    been, had its commit come later."""
    if undo.state in UNDONE and undo.reason == "same_effect":
        cleared = undo.replace(rested_on=None, ref=None)
        return cleared.next_decision("reopened", "review", now, "conflict", why)
    if has_raced and _is_untouched(undo):
        return undo.next_decision("decided", "review", now, "conflict", why, cause=None)
    return None


def reopen_shared_verdict(undo: Decision, verdict_id: str, now: datetime) -> Decision | None:
    """One verdict closed several ids as one effect, and they have since got different refs."""
    if undo.state not in UNDONE or not (undo.request and undo.request.id == verdict_id):
        return None
    why = "one verdict closed it with an id that turns out to have another ref"
    advice = "if its own still stands, undo that by hand; then say `review done`"
    detail = f"{why}: {advice}"
    return undo.next_decision("reopened", "review", now, "conflict", detail, rested_on=None)


def may_be_new(
    duplicate: Action, undone: Action, closed: Decision, related: RelatedActions, tool: Tool
) -> bool:
    """Whether an id may have an effect that the undo has left. It is then not called undone."""
    has_raced = _was_under_way(duplicate, closed.at) and _may_act_again(duplicate, undone, tool)
    return has_raced or began_anew(duplicate, undone, closed, related, tool)


def began_anew(
    duplicate: Action, undone: Action, closed: Decision, related: RelatedActions, tool: Tool
) -> bool:
    """Whether an id has another ref, or began after the undo and may have acted again."""
    is_later = duplicate.ts > closed.at and _may_act_again(duplicate, undone, tool)
    return is_later or related.has_another_ref(duplicate, undone)


def _may_act_again(duplicate: Action, undone: Action, tool: Tool) -> bool:
    """A provider that knows the key or gave out the ref has only repeated its answer, but a write
    to something that exists writes each time."""
    refs = duplicate.external_ref, undone.external_ref
    written = duplicate.target, duplicate.prior_state, duplicate.new_state
    writes = any(value is not None for value in written)
    key_has_expired = None in refs and duplicate.ts - undone.ts > tool.key_lifetime
    is_unfinished = duplicate.status != "committed"  # Its ref and its target may be yet to come.
    return writes or key_has_expired or duplicate.only_proposed or is_unfinished


def _was_under_way(action: Action, moment: datetime) -> bool:
    """Whether the log heard of its start by then, and of its commit only later."""
    committed = action.committed_place
    return bool(committed and received_at(action.place) <= moment < received_at(committed))


def _describe_second_undo(undo: Decision, duplicate: Action, closed: Decision) -> str | None:
    """What was reported under the twin's id, if that is not the undo which closed `by`."""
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
    """The undo, about to be closed as its twin was. So what fails the one fails the other."""
    undo = _with_bounces(undo, [closed]).replace(ref=closed.ref)
    return undo if closed.ref else undo.with_other_undos(*closed.said_refs)


def has_newer_bounce(undo: Decision, closed: Decision) -> bool:
    """Whether it has heard of a failure that its closed twin has yet to hear of."""
    # Each may have heard another copy of one report, at another place in the log.
    has_same_reports = bool(undo.heard) and {*undo.heard} <= {*closed.heard}
    is_later = undo.bounced_at > closed.bounced_at and not has_same_reports
    return closed.ref in undo.dead_refs or is_later


def _with_bounces(undo: Decision, duplicates: Sequence[Decision]) -> Decision:
    """The undo, knowing of its twins' failures. So it takes none of those for its own later."""
    effect = (undo, *duplicates)
    dead = dict.fromkeys(ref for each in effect for ref in each.dead_refs)
    return undo.replace(dead_refs=tuple(dead), bounced_at=max(each.bounced_at for each in effect))


def params_are_fixed(undo: Decision) -> bool:
    return undo.in_doubt or undo.state == "running"


def as_one_effect(
    action: Action | None, undo: Decision, related: RelatedActions, undos: Undos
) -> Decision:
    """The undo, with its twins' incidents and the latest params that any of them was given.

    So whichever id is called, a pause holds and a partial refund stays partial.
    """
    duplicates = [undos[other.key] for other in related.duplicates(action)] if action else []
    if not duplicates:
        return undo
    effect = (undo, *duplicates)
    latest = max(effect, key=lambda each: (params_are_fixed(each), each.params_at or EPOCH))
    incidents = dict.fromkeys(
        name for each in duplicates for name in each.incidents if name not in undo.incidents
    )
    return _with_bounces(undo, duplicates).replace(
        params=latest.params, params_at=latest.params_at, incidents=(*incidents, *undo.incidents)
    )
