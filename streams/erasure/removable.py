"""Finds the old actions that retention can remove without changing the undo of any that stays."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from amends.domain import bounds
from amends.domain.actions import clocks
from amends.domain.actions.action import Key, receive_time_of
from amends.domain.actions.fold import FoldedFields, to_action
from amends.domain.actions.records import ActionRecord
from amends.domain.actions.related import Label, target_label
from amends.domain.erasure.closed_actions import Cutoff, is_removable
from amends.streams.state import calls, index
from amends.streams.state.state import State, encode

_PLACE_BYTES = len(index.by_place(0))


class Group(NamedTuple):
    """Actions that stay or go together, such as a call's. It is found under these labels."""

    labels: tuple[Label, ...]


Node = Key | Group


def call_group(tenant: str, call: str) -> Group:
    return Group((("call", tenant, call), ("no effect in call", tenant, call)))


class Search:
    """An action stays if it is not closed, or if one that stays needs it. Use one for each pass."""

    def __init__(self, state: State, cutoff: Cutoff) -> None:
        self._state, self._cutoff = state, cutoff
        self.staying: set[Node] = set()

    async def removable(self, first: Iterable[Node]) -> list[ActionRecord]:
        """Return those of `first` that can go, with all the actions that must go with them."""
        seen = set(first)
        to_visit, closed = list(seen), dict[Node, ActionRecord]()
        needs: defaultdict[Node, list[Node]] = defaultdict(list)
        for count, node in enumerate(to_visit):  # It grows as the search goes on.
            if not count % bounds.RETENTION_STEP:
                await asyncio.sleep(0)
            if node in self.staying:
                continue
            readers: Iterable[Node]
            if isinstance(node, Group):
                readers = (key for label in node.labels for key in self._find(label))
            else:
                action = (record := self._state.record(node)).fold()
                if not is_removable(record, action, self._cutoff, self._state.catalog):
                    self.staying.add(node)
                    continue
                closed[node], readers = record, self._readers(record, action) if action else ()
            for reader in readers:
                needs[reader].append(node)
                if reader not in seen:
                    seen.add(reader)
                    to_visit.append(reader)

        staying = [node for node in needs if node in self.staying]
        for node in staying:
            staying += (new := set(needs[node]) - self.staying)
            self.staying |= new
        return [record for key, record in closed.items() if key not in self.staying]

    def _readers(self, record: ActionRecord, action: FoldedFields) -> Iterator[Node]:
        """Yield the actions whose undo or run reads this one."""
        tenant = action.tenant_id
        if action.call_id:
            yield call_group(tenant, action.call_id)
        yield from (Group((label,)) for label in index.effect_labels(action))
        # An undo orphans all descendants, and a proposal waits for its causes.
        named = filter(None, (*record.causes, action.supersedes, action.undoes))
        yield from calls.keys_of(tenant, named)
        yield from self._find(("undoing", *record.key))
        for key in self._find(("caused by", *record.key)):
            if (dependant := self._state.record(key).fold()) and dependant.status == "held":
                yield key
        for target in action.targets if action.has_effect else ():
            yield from calls.keys_of(tenant, self._overwritten(action, target))

    def _overwritten(self, action: FoldedFields, target: str) -> Iterator[str]:
        """Yield the nearest earlier write, which leads to all before it. Then yield those with a
        later `ts` that reached the log first, since a wrong clock may hide that they were earlier.
        """
        kinds, order = ("target", "gone from target"), index.by_order(action.ts, action.place)
        labels = [encode(target_label(kind, action.tenant_id, target)) for kind in kinds]
        scan = self._state.store.scan
        earlier = heapq.merge(*(scan(at, end=order, reverse=True) for at in labels), reverse=True)
        yield from (name.decode() for _, name in islice(earlier, 1))

        last = clocks.last_write_place(action)
        arrival, is_live = receive_time_of(last), clocks.was_reported_live(to_action(action))
        later = heapq.merge(*(scan(label, order + b"\0") for label in labels))
        for other, name in later if is_live else islice(later, 1):
            if other[-_PLACE_BYTES:] < index.by_place(last):
                yield name.decode()
            elif other > index.by_time(arrival):
                return

    def _find(self, label: Label) -> Iterator[Key]:
        return calls.keys_of(str(label[1]), self._state.ids(label))
