"""Finds the orphans: the actions that descend from an undone action."""

from collections import defaultdict, deque
from collections.abc import Iterable
from datetime import datetime

from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import Graph, RelatedActions
from amends.domain.undo.decisions import Decision


def undone_ancestors(
    undone: Iterable[Key], related: RelatedActions, within: Graph | None = None
) -> dict[Key, Key]:
    """Map each descendant of an undone action to its nearest undone ancestor.

    Follow `related.dependants`, or only the part of that graph that is given as `within`.
    """
    dependants = related.dependants if within is None else within
    # An action is not orphaned by itself (in a cycle) or by the action that it undid. So of three
    # undone ancestors, at least one counts.
    nearest: defaultdict[Key, list[Key]] = defaultdict(list)
    frontier = deque((root, root) for root in sorted(filter(dependants.get, undone)))
    while frontier:
        key, root = frontier.popleft()
        for dependant in dependants.get(key, ()):
            roots = nearest[dependant]
            if root not in roots and len(roots) < 3:
                roots.append(root)
                frontier.append((dependant, root))

    cause_of = {}
    for key, roots in nearest.items():
        action = related.actions.get(key)
        ignored = (key, action and related.undo_target(action))
        if cause := next((root for root in roots if root not in ignored), None):
            cause_of[key] = cause
    return cause_of


def can_be_orphaned(action: Action | None, undo: Decision) -> bool:
    is_untouched = undo.state == "none" or undo.awaits_verdict_on_run
    return action is not None and action.has_effect and is_untouched


def orphan_if_open(
    undo: Decision, action: Action | None, cause: Key, now: datetime
) -> Decision | None:
    return orphan_decision(undo, cause, now) if can_be_orphaned(action, undo) else None


def orphan_decision(undo: Decision, cause: Key, now: datetime) -> Decision:
    detail = f"it descends from {cause.action_id}, which is no longer in effect"
    return undo.next_decision(
        "orphaned", "orphaned", now, "cause_undone", detail, cause=cause.action_id
    )
