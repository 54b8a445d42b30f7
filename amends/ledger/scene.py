"""Some actions and those that bear on their undo: by call, target, cause and effect."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from amends.ledger.actions import Action, Key
from amends.ledger.exact_json import meaning

Graph = Mapping[Key, Sequence[Key]]
_Label = tuple[Hashable, ...]


class Scene:
    def __init__(self, actions: Iterable[Action], dependants: Graph | None = None) -> None:
        self.actions = {action.key: action for action in actions}
        self.dependants = dependants or {}
        self._shelves: defaultdict[_Label, list[Action]] = defaultdict(list)
        for action in sorted(self.actions.values(), key=lambda action: action.order):
            for label in _labels(action):
                self._shelves[label].append(action)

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

    def twins(self, action: Action) -> list[Action]:
        """The other actions that are the same effect, as a retry under a new id is."""
        found, labels = {action.key: action}, list(_effect_labels(action))
        for label in labels:  # It grows as twins bring labels of their own.
            for twin in self._shelves.get(label, []):
                if twin.key not in found:
                    found[twin.key] = twin
                    labels += [each for each in _effect_labels(twin) if each not in labels]
        return list(found.values())[1:]

    def undone_by(self, undoer: Action) -> Key | None:
        """The action that this one says it undid."""
        if undoer.undoes:
            return Key(undoer.tenant_id, undoer.undoes)
        label = ("ref", undoer.tenant_id, undoer.call_id, undoer.undoes_ref)
        earlier = [other for other in self._shelves.get(label, []) if other.order < undoer.order]
        return earlier[-1].key if earlier else None

    def _later(self, action: Action, label: _Label) -> Iterator[Action]:
        """Nearest first, without the action's twins."""
        shelf = self._shelves.get(label, [])
        twins = {twin.action_id for twin in self.twins(action)}
        start = bisect_right(shelf, action.order, key=lambda other: other.order)
        return (shelf[n] for n in range(start, len(shelf)) if shelf[n].action_id not in twins)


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
    yield from _effect_labels(action)


def _effect_labels(action: Action) -> Iterator[_Label]:
    if action.idempotency_key or action.external_ref:
        same = (action.tenant_id, action.tool, meaning(action.args))
        if action.idempotency_key:
            yield "same key", action.idempotency_key, *same
        if action.external_ref:
            yield "same ref", action.external_ref, *same
