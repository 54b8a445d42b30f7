"""Which unfinished undo the worker looks at next. All of it can be derived from the log again."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from amends.ledger import limits
from amends.ledger.actions import Action, Key
from amends.ledger.catalog import Catalog
from amends.ledger.decisions import Decision
from amends.ledger.order import cycle_breaks

Order = tuple[datetime, int]


class Lane(NamedTuple):
    """One tool's undos in one plan, or those that agents asked for."""

    tool: str
    plan: str | None

    @classmethod
    def of(cls, action: Action, undo: Decision) -> "Lane":
        return cls(action.tool, undo.request.id if undo.request and undo.request.person else None)


class Agenda:
    """An undo is to be looked at, asleep, awaiting a report, blocked, or ready."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._to_look: set[Key] = set()
        self._alarms: list[tuple[datetime, Key]] = []
        self._soon: set[Key] = set()
        self._awaiting_report: set[Key] = set()
        self._waits: dict[Key, set[Key]] = {}
        self._waiters: defaultdict[Key, set[Key]] = defaultdict(set)
        self._given_up: defaultdict[Key, set[Key]] = defaultdict(set)
        self._orders: dict[Key, Order] = {}
        self._ready: dict[Lane, list[tuple[Order, Key]]] = {}
        self._queued: set[Key] = set()
        self._proven: set[Lane] = set()
        self._next_call: dict[str, datetime] = {}

    @property
    def idle(self) -> bool:
        """Whether all that is left waits for a person, a report or a provider's word."""
        return not (self._to_look or self._queued or self._soon)

    def changed(self, key: Key) -> None:
        self._to_look |= {key, *self._waiters.pop(key, ())}

    def reports_arrived(self) -> None:
        self._to_look |= self._awaiting_report

    def to_look_at(self, now: datetime) -> set[Key]:
        while self._alarms and self._alarms[0][0] <= now:
            self._to_look.add(heapq.heappop(self._alarms)[1])
        keys, self._to_look = self._to_look, set()
        self._soon -= keys
        self._awaiting_report -= keys
        for key in keys:
            self._waits.pop(key, None)
        return keys

    def sleep(self, key: Key, until: datetime, *, worth_waiting: bool) -> None:
        heapq.heappush(self._alarms, (until, key))
        if worth_waiting:
            self._soon.add(key)

    def await_report(self, key: Key, until: datetime) -> None:
        self._awaiting_report.add(key)
        self.sleep(key, until, worth_waiting=False)

    def block(self, action: Action, blockers: Collection[Key], twins: Collection[Key]) -> bool:
        """Have an undo wait, and say whether it must. The wait for a twin is never given up."""
        waits = {k for k in blockers if k in twins or k not in self._given_up.get(action.key, ())}
        for blocker in waits:
            self._waiters[blocker].add(action.key)
        if waits:
            self._waits[action.key] = waits.difference(twins)
            self._orders[action.key] = action.order
        return bool(waits)

    def break_cycles(self) -> None:
        for waiter, awaited in cycle_breaks(self._waits, self._orders.__getitem__):
            self._given_up[waiter].add(awaited)
            self._to_look.add(waiter)

    def queue(self, action: Action, lane: Lane) -> None:
        if action.key not in self._queued:
            self._queued.add(action.key)
            heapq.heappush(self._ready.setdefault(lane, []), (action.order, action.key))

    def answered(self, lane: Lane) -> None:
        self._proven.add(lane)

    def to_start(self, live: Collection[Lane], now: datetime) -> Iterator[Key]:
        """Take ready undos, as far as each tool has room: agents' before plans', oldest first."""
        busy = Counter(lane.tool for lane in live)
        for lane, ready in sorted(self._ready.items(), key=lambda item: bool(item[0].plan)):
            room = limits.CALLS_PER_TOOL - busy[lane.tool]
            if lane.plan and lane not in self._proven:
                # A compensator that is broken should show that on one undo, not on a batch.
                room = min(room, lane not in live)
            for _ in range(self._within_rate(lane.tool, min(room, len(ready)), now)):
                _, key = heapq.heappop(ready)
                self._queued.remove(key)
                busy[lane.tool] += 1
                yield key
            if not ready:
                del self._ready[lane]

    def _within_rate(self, tool: str, wanted: int, now: datetime) -> int:
        rate = self._catalog.tool(tool).rate
        if rate is None or wanted <= 0:
            return wanted
        if now < self._next_call.get(tool, now):
            return 0
        allowed = min(wanted, max(1, int(rate / 5)))  # At most a fifth of a second's calls at once.
        self._next_call[tool] = now + timedelta(seconds=allowed / rate)
        return allowed
