"""The undos that wait for an action: which they are, and when a verdict on it holds them back."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.review.verdicts import VerdictPreview
from amends.domain.undo.decisions import QUEUED, Decision, Request, Undos
from amends.domain.undo.entries import Terms
from amends.domain.undo.order import blockers
from amends.domain.undo.rulings import to_review
from amends.domain.undo.triage import record_ruling

Waiting = Literal["hold", "release"]


def may_be_awaited(action: Action | None, undo: Decision) -> bool:
    if action and action.is_held_by_amends and (action.undoes or action.undoes_ref):
        return True
    return undo.state == "requested" or undo.is_stuck


def holds_back(choice: Waiting | None, preview: VerdictPreview) -> bool:
    """Unless a person says otherwise, an undo goes ahead only if the one it waited for does too.

    A booking must not be cancelled because its deposit's refund was given up.
    """
    if choice:
        return choice == "hold"
    if ruling := preview.ruling:
        return ruling.state in QUEUED
    return preview.after.state in ("kept", "recorded") or preview.after.was_withdrawn


def find_waiting(
    awaited: Iterable[Key], candidates: Iterable[Key], related: RelatedActions, undos: Undos
) -> Iterator[tuple[Key, Key]]:
    """Yield each candidate that waits, directly or through others, with what it waits for."""
    reached = list(awaited)
    seen = set(reached)
    # Look past other stuck undos: once such a one is settled, nothing else would be in the way.
    stuck = [undo for key, undo in undos.items() if undo.is_stuck and key not in seen]
    undos = Undos((undo.replace(state="kept", reason=None) for undo in stuck), beneath=undos)
    behind = defaultdict(list)
    for key in sorted(candidates):
        action, undo = related.actions.get(key), undos[key]
        if action and undo.state == "requested" and not undo.correction_leader:
            effect = related.with_duplicates(action)
            undoers = {undoer.key for each in effect for undoer in related.undoers(each)}
            for other in blockers(action, related, undos) | undoers:
                behind[other].append(key)
    for other in reached:  # It grows as waiting undos are found.
        for key in behind[other]:
            if key not in seen:
                seen.add(key)
                reached.append(key)
                yield key, other


def hold_back(undo: Decision, request: Request, terms: Terms) -> Decision | None:
    """Send a waiting undo to review. An approval is a new request, which a replay leaves alone."""
    if undo.state != "requested" or not undo.request or undo.request.id != terms.request_id:
        return None
    detail = f"it waited for {terms.held_for}, and the verdict of {request.by} held it back"
    held = record_ruling(undo, to_review("held_back", detail), None, request.at)
    return held.replace(by=request.by)
