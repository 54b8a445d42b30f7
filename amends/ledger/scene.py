"""Some actions and those that bear on their undo: by call, target, cause and effect."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence

from amends.ledger.actions import Action, Key
from amends.ledger.events import STATUSES
from amends.ledger.exact_json import meaning

Graph = Mapping[Key, Sequence[Key]]
_Label = tuple[Hashable, ...]


class Scene:
    def __init__(self, actions: Iterable[Action], dependants: Graph | None = None) -> None:
        self.opted_out: Container[tuple[str, str]] = ()  # Recipients, once a correction needs them.
        self.actions = {action.key: action for action in actions}
        self.dependants = dependants or {}
        self._shelves: defaultdict[_Label, list[Action]] = defaultdict(list)
        self._effects: dict[Key, list[Action]] = {}
        for action in sorted(self.actions.values(), key=lambda action: action.order):
            for label in _labels(action):
                self._shelves[label].append(action)

    def effect(self, action: Action) -> list[Action]:
        """The action and its twins: all that are the same effect, as a retry under a new id is."""
        if action.key not in self._effects:
            members = self._effects[action.key] = [action]
            seen: set[_Label] = set()
            for member in members if action.has_effect else ():  # It grows as twins are found.
                for label in set(_effect_labels(member)) - seen:
                    seen.add(label)
                    for twin in self._shelves[label]:
                        if twin.key not in self._effects:
                            self._effects[twin.key] = members
                            members.append(twin)
        return self._effects[action.key]

    def twins(self, action: Action) -> list[Action]:
        return [member for member in self.effect(action) if member is not action]

    def furthest(self, action: Action) -> Action:
        """The action, or a twin that has gone further. That is the one to undo."""
        return max([action, *self.effect(action)], key=lambda each: STATUSES.index(each.status))

    def can_be_cancelled(self, action: Action) -> bool:
        """Whether it is still only held, and nobody has seen it."""
        held = self.furthest(action).status == "held"
        return held and not any(each.observed_by for each in self.effect(action))

    def later_in_call(self, action: Action) -> Iterator[Action]:
        return self._later(action, ("call", action.tenant_id, action.call_id))

    def later_on_target(self, action: Action) -> Iterator[Action]:
        return self._later(action, ("target", action.tenant_id, action.target))

    def replacements(self, action: Action) -> list[Action]:
        found = self._shelves.get(("supersedes", action.tenant_id, action.action_id), [])
        return [other for other in found if other is not action]

    def pivot(self, action: Action) -> Action | None:
        """The committed point of no return of its call."""
        return next(iter(self._shelves.get(("pivot", action.tenant_id, action.call_id), [])), None)

    def undone_by(self, undoer: Action) -> Key | None:
        """The action that this one says it undid."""
        if undoer.undoes:
            return Key(undoer.tenant_id, undoer.undoes)
        return next((other.key for other in reversed(self.earlier_with_ref(undoer))), None)

    def earlier_with_ref(self, undoer: Action) -> list[Action]:
        label = ("ref", undoer.tenant_id, undoer.call_id, undoer.undoes_ref)
        return [other for other in self._shelves.get(label, []) if other.order < undoer.order]

    def unfinished_undoer(self, action: Action) -> Action | None:
        """An action that is undoing this one, and has neither succeeded nor failed yet."""
        labels = (("undoing", *action.key), ("undoing in", action.tenant_id, action.call_id))
        undoers = (other for label in labels for other in self._shelves.get(label, []))
        return next((other for other in undoers if self.undone_by(other) == action.key), None)

    def _later(self, action: Action, label: _Label) -> Iterator[Action]:
        """Nearest first, without the action's twins."""
        shelf, own = self._shelves.get(label, []), self.effect(action)
        start = bisect_right(shelf, action.order, key=lambda other: other.order)
        later = (shelf[n] for n in range(start, len(shelf)))
        return (other for other in later if self._effects.get(other.key) is not own)


def _labels(action: Action) -> Iterator[_Label]:
    tenant = action.tenant_id
    if action.call_id and action.pivot and action.status == "committed":
        yield "pivot", tenant, action.call_id
    if not action.has_effect:
        return
    if action.call_id:
        yield "call", tenant, action.call_id
    if action.call_id and action.external_ref:
        yield "ref", tenant, action.call_id, action.external_ref
    if action.target:
        yield "target", tenant, action.target
    if action.supersedes:
        yield "supersedes", tenant, action.supersedes
    if action.undoes and action.status != "committed":
        yield "undoing", tenant, action.undoes
    if action.undoes_ref and action.status != "committed":
        yield "undoing in", tenant, action.call_id
    yield from _effect_labels(action)


def _effect_labels(action: Action) -> Iterator[_Label]:
    if action.idempotency_key or action.external_ref:
        same = (action.tenant_id, action.tool, meaning(action.args))
        if action.idempotency_key:
            yield "same key", action.idempotency_key, *same
        if action.external_ref:
            yield "same ref", action.external_ref, *same
