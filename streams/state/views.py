"""The store as the rules see it: related actions and undos that are read only on demand."""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

from amends.domain.actions import clocks
from amends.domain.actions.action import Action, Key
from amends.domain.actions.fold import to_action
from amends.domain.actions.related import Label, RelatedActions, target_label
from amends.domain.catalog.model import Catalog
from amends.domain.offsets import place
from amends.domain.review import corrections
from amends.domain.undo.decisions import Correction, Decision, Undos
from amends.domain.values.exact_json import comparison_key
from amends.streams.state import index
from amends.streams.state.calls import keys_of
from amends.streams.state.state import State, encode

T = TypeVar("T")


class _OnDemand(dict[Key, T]):
    """Reads each value once, when it is first asked for."""

    def __init__(self, read: Callable[[Key], T | None]) -> None:
        self._read = read

    def __bool__(self) -> bool:
        return True

    def __missing__(self, key: Key) -> T:
        if (value := self._read(key)) is None:
            raise KeyError(key)
        return self.setdefault(key, value)

    def get(self, key: Key, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


class _OptOuts:
    def __init__(self, state: State) -> None:
        self._state = state

    def __contains__(self, recipient: object) -> bool:
        return isinstance(recipient, tuple) and any(
            self._state.ids(index.opt_out_label(*recipient))
        )


class StoredRelatedActions(RelatedActions):
    """Caches the actions that it has read, so make a new instance after the store has changed."""

    def __init__(self, state: State, catalog: Catalog) -> None:
        super().__init__((), None, catalog)
        self._state = state
        self.actions, self.dependants = _OnDemand(self._action), _OnDemand(self._dependants)
        self.opted_out = _OptOuts(state)
        self._late: dict[Label, tuple[int, list[bytes], list[int]]] = {}

    def in_call(self, tenant: str, call: str) -> Iterator[Action]:
        for kind in ("call", "no effect in call"):
            yield from self._find((kind, tenant, call))

    def is_past_retention(self, action: Action) -> bool:
        retention, received = self._state.progress.retention, action.received or action.ts
        return bool(retention and retention.since < received > action.ts + retention.age)

    def later_unsettled(self, action: Action) -> Sequence[Iterator[Action]]:
        tenant = action.tenant_id
        in_call = self._later(action, ("unsettled in call", tenant, action.call_id))
        labels = (target_label("unsettled on target", tenant, target) for target in action.targets)
        return in_call, *(self._later(action, label) for label in labels)

    def earlier_on_target(self, action: Action, target: str) -> Iterator[tuple[Action, int]]:
        """Yield an upper bound for each latest place, which saves reading the target's whole past:
        the log received each write soon after its `ts`, unless the write is indexed as late."""
        where, effect = (action.tenant_id, target), self.with_duplicates(action)
        is_live = clocks.was_reported_live(action)
        orders, places = self._late_writes(action, target) if is_live else ([], [])
        end = index.by_order(*action.order)
        earlier = (
            self._state.store.scan(encode(target_label(kind, *where)), end=end, reverse=True)
            for kind in ("target", "gone from target")
        )
        for order, name in heapq.merge(*earlier, reverse=True):
            other = self.actions[Key(action.tenant_id, name.decode())]
            if self._effects.get(other.key) is not effect:
                on_time = place(int(1000 * other.ts.timestamp()) + index.LATE_MS + 1, 0, 0)
                count = bisect_right(orders, order)
                yield other, max(on_time, places[count - 1] if count else 0)

    def _late_writes(self, action: Action, target: str) -> tuple[list[bytes], list[int]]:
        """Return the sort keys of the target's late writes that arrived since the action, in order,
        and for each the greatest place up to that write."""
        label = target_label("late on target", action.tenant_id, target)
        if label not in self._late or action.place < self._late[label][0]:
            start = index.by_place(action.place)
            keys = (key for key, _ in self._state.store.scan(encode(label), start))
            late = sorted((key[len(start) :], int.from_bytes(key[: len(start)])) for key in keys)
            places = list(accumulate((at for _, at in late), max))
            self._late[label] = action.place, [order for order, _ in late], places
        return self._late[label][1:]

    def _find(self, label: Label, **bounds: bytes) -> Iterator[Action]:
        keys = keys_of(str(label[1]), self._state.ids(label, **bounds))
        return map(self.actions.__getitem__, keys)

    def _after(self, action: Action, label: Label) -> Iterable[Action]:
        return self._find(label, start=index.by_order(*action.order) + b"\0") if label[2] else ()

    def _with_same_args(self, action: Action, label: Label) -> Iterable[Action]:
        labels = (full for full in index.effect_labels(action) if full[0] == label[0])
        others = (other for full in labels for other in self._find(full) if other.key != action.key)
        return (
            other for other in others if comparison_key(other.args) == comparison_key(action.args)
        )

    def _action(self, key: Key) -> Action | None:
        folded = self._state.record(key).fold()
        return to_action(folded) if folded else None

    def _dependants(self, key: Key) -> list[Key]:
        return list(keys_of(key.tenant_id, self._state.ids(("caused by", *key))))


class StoredUndos(Undos):
    """Each action's current decision, read from the store at every lookup."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state

    def __missing__(self, key: Key) -> Decision:
        record = self._state.record(key)
        undo = record.decision or super().__missing__(key)
        attempt = undo.attempt
        if attempt and attempt.has_unnamed_correction and (folded := record.fold()):
            tool = self._state.catalog.tool(folded.tool)
            sent = corrections.correction_of(to_action(folded), tool, undo)
            return undo.replace(attempt=attempt.replace(correction=sent))
        return undo

    def senders_of(self, correction: Correction) -> list[Decision]:
        labels = ("correction", correction.recipient, correction.text), index.UNNAMED_CORRECTIONS
        undos = (self[key] for label in labels for _, key in self._state.keys(label))
        matching = [u for u in undos if u.attempt and u.attempt.correction == correction]
        return sorted(matching, key=lambda undo: undo.key)
