"""The order of undos: what each must wait for, and how deadlocks between them are broken."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.undo.decisions import PENDING, UNDONE, Decision, Undos


def can_block(other: Decision, undo: Decision) -> bool:
    """Whether `other` is pending, or got stuck as part of the request for `undo` or after it."""
    if other.state in PENDING:
        return True
    if not other.is_stuck or other.awaits_verdict_on_run or not undo.request:
        return False
    together = other.request is not None and other.request.id == undo.request.id
    return together or other.at >= undo.request.at


def blockers(action: Action, related: RelatedActions, undos: Undos) -> set[Key]:
    """Return the actions whose undos must be settled before this action's undo runs.

    Only the nearest in its call, on its target and along each chain of dependants is returned,
    which keeps long calls and busy targets cheap. Call this again when one of them changes.
    """
    undo = undos[action.key]

    def blocks(key: Key) -> bool:
        other, other_undo = related.actions.get(key), undos[key]
        if other_undo.correction_leader and other_undo.state == "requested":
            return False  # It only waits for another message's correction, perhaps this one.
        return other is not None and other.has_effect and can_block(other_undo, undo)

    blocking = {other.key for other in related.replacements(action) if blocks(other.key)}
    for later in related.later_unsettled(action):
        for other in later:
            if blocks(other.key):
                blocking.add(other.key)
                break

    effect = related.with_duplicates(action) if related.dependants else []
    frontier = [member.key for member in effect]
    seen = set(frontier)
    while frontier:
        for dependant in related.dependants.get(frontier.pop(), ()):
            if dependant not in seen:
                seen.add(dependant)
                if blocks(dependant):
                    blocking.add(dependant)
                elif not _was_undone_with(undos[dependant], undo):
                    frontier.append(dependant)

    # Duplicates run one at a time, and the first to succeed closes the rest.
    for duplicate in related.duplicates(action):
        blocking.discard(duplicate.key)
        other_undo = undos[duplicate.key]
        # A duplicate that is in doubt goes first, because only its key makes a repeat safe.
        goes_first = other_undo.state != "requested" or (other_undo.in_doubt and not undo.in_doubt)
        if goes_first and blocks(duplicate.key):
            blocking.add(duplicate.key)
    return blocking


def _was_undone_with(other: Decision, undo: Decision) -> bool:
    """Whether the same request has undone `other`, which then waited for its own dependants."""
    if not (other.request and undo.request and other.attempt and other.reason is None):
        return False
    return other.state in UNDONE and other.request.id == undo.request.id


def waits_to_drop(
    waits: Mapping[Key, Collection[Key]], order: Callable[[Key], Any]
) -> Iterator[tuple[Key, Key]]:
    """Yield the (waiter, awaited) edges to drop, so that the newest in each cycle goes first."""
    for waiter, awaited in waits.items():
        newest = order(waiter)
        for first in awaited:
            seen, frontier = {first}, [first]
            while frontier and waiter not in seen:
                key = frontier.pop()
                if key in waits and order(key) < newest:
                    frontier += [other for other in waits[key] if other not in seen]
                    seen.update(waits[key])
            if waiter in seen:
                yield waiter, first
