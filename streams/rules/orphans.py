"""Flags the descendants of an undone action as orphans, whichever of the two arrived first."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from functools import partial

from amends.domain.actions.action import Action, Key
from amends.domain.actions.orphans import orphan_if_open, undone_ancestors
from amends.domain.undo import duplicates
from amends.domain.undo.decisions import UNDONE
from amends.streams.decision_log import Rules
from amends.streams.state.calls import keys_of
from amends.streams.state.state import State
from amends.streams.state.views import StoredRelatedActions, StoredUndos


def rules_for_orphans(keys: Collection[Key], state: State, now: datetime) -> Rules:
    family = _Family(state)
    family.add_ancestors(keys)
    below_an_undo = family.orphans()
    changed = dict.fromkeys((*keys, *family.duplicates_of_undone(keys)))
    family.add_descendants([key for key in changed if key in below_an_undo or family.is_gone(key)])
    for key, cause in family.orphans().items():
        action = family.related.actions.get(key)
        yield key, partial(orphan_if_open, action=action, cause=cause, now=now)


class _Family:
    """The part of the graph of causes around some changed actions. It may have cycles."""

    def __init__(self, state: State) -> None:
        self._state, self._undos = state, StoredUndos(state)
        self.related = StoredRelatedActions(state, state.catalog)
        self._dependants: defaultdict[Key, dict[Key, None]] = defaultdict(dict)

    def is_gone(self, key: Key) -> bool:
        if (undo := self._undos[key]).state in UNDONE:
            return True
        if (action := self.related.actions.get(key)) is None:
            return False
        # An id under review stays open even when a duplicate is reported as undone.
        return action.status == "lapsed" or (undo.seq > 0 and self._is_undone_as_duplicate(action))

    def duplicates_of_undone(self, keys: Collection[Key]) -> list[Key]:
        undone = (self.related.actions.get(key) for key in keys if self._undos[key].state in UNDONE)
        groups = map(self.related.duplicates, filter(None, undone))
        return [duplicate.key for group in groups for duplicate in group]

    def add_ancestors(self, keys: Collection[Key]) -> None:
        """Add ancestors up to the nearest that are gone, but go past one that `keys` undid."""
        actions = list(filter(None, map(self.related.actions.get, keys)))
        excused = set(map(self.related.undo_target, actions))
        frontier, seen = [action.key for action in actions], set(keys)
        while frontier:
            key = frontier.pop()
            for cause in keys_of(key.tenant_id, self._state.record(key).causes):
                self._dependants[cause][key] = None
                if cause not in seen and (cause in excused or not self._ends_the_search(cause)):
                    frontier.append(cause)
                seen.add(cause)

    def add_descendants(self, keys: Collection[Key]) -> None:
        """Add descendants, but stop at one that is gone: its own are flagged, except its undoer."""
        frontier, seen = list(keys), set(keys)
        while frontier:
            for dependant in self.related.dependants[key := frontier.pop()]:
                self._dependants[key][dependant] = None
                if dependant not in seen and (
                    not self.is_gone(dependant) or self._has_undoer(dependant)
                ):
                    frontier.append(dependant)
                seen.add(dependant)

    def orphans(self) -> dict[Key, Key]:
        graph = {cause: list(dependants) for cause, dependants in self._dependants.items()}
        return undone_ancestors(filter(self.is_gone, graph), self.related, graph)

    def _is_undone_as_duplicate(self, action: Action) -> bool:
        """An action that was running during a duplicate's undo counts too, so that a person sees
        its dependants."""
        tool = self._state.catalog.tool(action.tool)
        return any(
            duplicates.covers(by := self._undos[other.key], action)
            and not duplicates.is_later_or_other_ref(action, other, by, self.related, tool)
            for other in self.related.duplicates(action)
        )

    def _ends_the_search(self, key: Key) -> bool:
        record = self._state.record(key)
        return self.is_gone(key) or record.is_clear_of_undos(record.fold())

    def _has_undoer(self, key: Key) -> bool:
        action = self.related.actions.get(key)
        return action is not None and any(self.related.undoers(action))
