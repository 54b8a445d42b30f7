"""Looks up the actions that bear on an undo: by call, target, cause and effect."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from operator import attrgetter

from msgspec.structs import replace

from amends.domain.actions.action import Action, Key
from amends.domain.actions.clocks import last_write_place
from amends.domain.actions.effects import has_provider_refs
from amends.domain.actions.fold import FoldedFields
from amends.domain.catalog.model import Catalog
from amends.domain.erasure.pseudonyms import erased_args, pseudonym
from amends.domain.events.models import STATUSES
from amends.domain.values.exact_json import comparison_key

Graph = Mapping[Key, Sequence[Key]]
Label = tuple[Hashable, ...]  # An index key: a kind, a tenant, and one or two values.
_ORDER = attrgetter("order")


class RelatedActions:
    """Indexes the given actions in memory. A subclass can look them up elsewhere instead."""

    def __init__(
        self,
        actions: Iterable[Action],
        dependants: Graph | None = None,
        catalog: Catalog | None = None,
    ) -> None:
        """Finding duplicates needs `catalog`, which says whose refs identify an effect."""
        self._catalog = catalog
        self.opted_out: Container[tuple[str, str]] = ()  # Set when a correction needs it.
        self.actions = {action.key: action for action in actions}
        self.dependants = dependants or {}
        self._by_label: defaultdict[Label, list[Action]] = defaultdict(list)
        self._by_args: defaultdict[tuple[Label, Hashable], list[Action]] = defaultdict(list)
        self._grouped_by_args: set[Label] = set()
        self._effects: dict[Key, list[Action]] = {}
        self._refs: dict[Key, list[str]] = {}  # By the first member of each effect.
        self._latest_places: dict[Label, list[int]] = {}
        for action in sorted(self.actions.values(), key=_ORDER):
            action_labels = labels(action)
            if action.has_effect:
                action_labels += effect_labels(action)
                action_labels += [
                    target_label("target", action.tenant_id, t) for t in action.targets
                ]
            for label in action_labels:
                self._by_label[label].append(action)

    def with_duplicates(self, action: Action) -> list[Action]:
        """Return the action and its duplicates, such as a retry under a new id."""
        if (members := self._effects.get(action.key)) is None:
            members = self._effects[action.key] = [action]
            followed: set[Label] = set()
            for member in members if action.has_effect else ():  # It grows as duplicates are found.
                for label in effect_labels(member):
                    if label in followed or not self._proves_same_effect(member, label):
                        continue
                    followed.add(label)
                    for duplicate in self._with_same_args(member, label):
                        if duplicate.key not in self._effects:
                            self._effects[duplicate.key] = members
                            members.append(duplicate)
        return members

    def duplicates(self, action: Action) -> list[Action]:
        effect = self.with_duplicates(action)
        return [member for member in effect if member is not action] if effect[1:] else []

    def refs(self, action: Action) -> list[str]:
        """Return the sorted refs of the action and its duplicates. Several refs mean that the
        provider acted several times, even if the actions share a key."""
        effect = self.with_duplicates(action)
        if (first := effect[0].key) not in self._refs:
            self._refs[first] = sorted({a.external_ref for a in effect if a.external_ref})
        return self._refs[first]

    def with_same_ref(self, action: Action) -> list[Action]:
        """Return the action and its duplicates. If their refs differ, keep those with its ref."""
        effect, one_ref = self.with_duplicates(action), len(self.refs(action)) < 2
        return effect if one_ref else [e for e in effect if e.external_ref == action.external_ref]

    def has_another_ref(self, duplicate: Action, action: Action) -> bool:
        """Return whether the duplicate's ref may be an effect that the action's undo misses."""
        return (
            duplicate.external_ref not in (None, action.external_ref)
            and len(self.refs(duplicate)) > 1
        )

    def undone_with(self, action: Action) -> list[Action]:
        """Return the duplicates that the action's undo can close, and that bounce with it."""
        return [each for each in self.duplicates(action) if not self.has_another_ref(each, action)]

    def possible_duplicate(self, action: Action) -> Action | None:
        """Return another effect with the same args and ref, if that ref proves nothing.

        It may be a second effect, or the same effect under a new id.
        """
        if not action.external_ref or self._proves_same_effect(action, label := _ref_label(action)):
            return None
        effect, alike = self.with_duplicates(action), self._with_same_args(action, label)
        return next((other for other in alike if self._effects.get(other.key) is not effect), None)

    def erased_duplicate(self, action: Action) -> Action | None:
        """Return an erased action with the same key or ref, whose args were the same."""
        if not (labels := effect_labels(action)):
            return None
        as_erased = replace(action, args_text=erased_args(action.args))
        alike = (other for label in labels for other in self._with_same_args(as_erased, label))
        return next((other for other in alike if other.key != action.key), None)

    def is_past_retention(self, action: Action) -> bool:
        """Whether actions of its time had been removed when it arrived. A state store knows."""
        return False

    def most_advanced(self, action: Action) -> Action:
        """Return the duplicate to undo: the action, unless another has a more advanced status."""
        for duplicate in self.duplicates(action):
            if STATUSES.index(duplicate.status) > STATUSES.index(action.status):
                action = duplicate
        return action

    def can_be_cancelled(self, action: Action) -> bool:
        """Return whether the effect is still `held`, and nobody has observed it."""
        held = self.most_advanced(action).status == "held"
        return held and not any(member.observed_by for member in self.with_duplicates(action))

    def later_unsettled(self, action: Action) -> Sequence[Iterator[Action]]:
        """Return the later actions of the same call, and those on each of its targets. A subclass
        may omit actions whose undo is neither pending nor stuck."""
        in_call = self._later(action, ("call", action.tenant_id, action.call_id))
        return in_call, *(self.later_on_target(action, target) for target in action.targets)

    def later_on_target(self, action: Action, target: str) -> Iterator[Action]:
        """A subclass may omit the writes that are undone."""
        return self._later(action, target_label("target", action.tenant_id, target))

    def earlier_on_target(self, action: Action, target: str) -> Iterator[tuple[Action, int]]:
        """Yield earlier writes, newest first, without the action's duplicates. With each comes the
        greatest `last_write_place` of it and all older writes, so that the caller can stop."""
        label = target_label("target", action.tenant_id, target)
        group = self._by_label.get(label)
        if group and group[0] is not action:
            if label not in self._latest_places:
                self._latest_places[label] = list(accumulate(map(last_write_place, group), max))
            effect = self.with_duplicates(action)
            for n in reversed(range(bisect_left(group, action.order, key=_ORDER))):
                if self._effects.get(group[n].key) is not effect:
                    yield group[n], self._latest_places[label][n]

    def replacements(self, action: Action) -> Iterable[Action]:
        return self._find(("supersedes", *action.key))

    def pivot(self, action: Action) -> Action | None:
        """Return the committed point of no return of the action's call."""
        pivots = self._find(("pivot", action.tenant_id, action.call_id)) if action.call_id else ()
        return next(iter(pivots), None)

    def undo_target(self, undoer: Action) -> Key | None:
        if undoer.undoes:
            return Key(undoer.tenant_id, undoer.undoes)
        return next((other.key for other in reversed(self.earlier_with_ref(undoer))), None)

    def earlier_with_ref(self, undoer: Action) -> list[Action]:
        if not undoer.undoes_ref:
            return []
        candidates = self._find(("ref", undoer.tenant_id, undoer.call_id, undoer.undoes_ref))
        return [other for other in candidates if other.has_effect and other.order < undoer.order]

    def undoers(self, action: Action) -> Iterator[Action]:
        """Yield the actions that undid this action, or are undoing it and have not failed."""
        candidates = (*self._find(("undoing", *action.key)), *self.undoers_of_ref(action))
        unique = {other.key: other for other in candidates}.values()
        return (other for other in unique if self.undo_target(other) == action.key)

    def undoers_of_ref(self, action: Action) -> Iterable[Action]:
        """Return the actions of the same call that say they undid this `external_ref`."""
        label = ("undoing ref", action.tenant_id, action.call_id, action.external_ref)
        return self._find(label) if action.external_ref else ()

    def _proves_same_effect(self, action: Action, label: Label) -> bool:
        if label[0] != "same ref" or self._catalog is None:
            return True
        return has_provider_refs(self._catalog.tool(action.tool))

    def _later(self, action: Action, label: Label) -> Iterator[Action]:
        """Yield the later actions with the label, oldest first, without the action's duplicates."""
        for other in self._after(action, label):
            effect = self.with_duplicates(action)
            if self._effects.get(other.key) is not effect:
                yield other

    def _find(self, label: Label) -> Iterable[Action]:
        """Return the actions with a label, oldest first."""
        return self._by_label.get(label, ())

    def _after(self, action: Action, label: Label) -> Iterable[Action]:
        group = self._by_label.get(label, ())
        return (group[n] for n in range(bisect_right(group, action.order, key=_ORDER), len(group)))

    def _with_same_args(self, action: Action, label: Label) -> Iterable[Action]:
        """Group by args on demand, since most keys and refs are unique and need no parsing."""
        if len(self._by_label.get(label, ())) > 1:
            for other in self._by_label.pop(label):
                self._by_args[label, comparison_key(other.args)].append(other)
            self._grouped_by_args.add(label)
        is_shared = label in self._grouped_by_args
        return self._by_args.get((label, comparison_key(action.args)), ()) if is_shared else ()


def labels(action: Action | FoldedFields) -> list[Label]:
    """Return the action's index keys, apart from those for its targets and its effect."""
    tenant, call = action.tenant_id, action.call_id
    result: list[Label] = []
    if call and action.pivot and action.status == "committed":
        result.append(("pivot", tenant, call))
    if call and action.external_ref and action.status != "failed":  # A lapsed action has one too.
        result.append(("ref", tenant, call, action.external_ref))
    if not action.has_effect:
        return result
    if call:
        result.append(("call", tenant, call))
    if action.supersedes not in (None, action.action_id):
        result.append(("supersedes", tenant, action.supersedes))
    if action.undoes:
        result.append(("undoing", tenant, action.undoes))
    if action.undoes_ref:
        result.append(("undoing ref", tenant, call, action.undoes_ref))
    return result


def target_label(kind: str, tenant: str, target: str) -> Label:
    """Go by the pseudonym, which is all that an erased write has of its target."""
    return kind, tenant, pseudonym(target)


def effect_labels(action: Action | FoldedFields) -> list[Label]:
    result = [_ref_label(action)] if action.external_ref else []
    if action.idempotency_key:
        result.insert(0, ("same key", action.tenant_id, action.tool, action.idempotency_key))
    return result


def _ref_label(action: Action | FoldedFields) -> Label:
    return "same ref", action.tenant_id, action.tool, action.external_ref
