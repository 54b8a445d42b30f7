"""Which unfinished undo the worker looks at next. All of it can be derived from the log again."""

import heapq
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from amends.compensators.scheduling.tool_queues import Order
from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.undo.order import cycle_breaks
from amends.domain.values.times import EPOCH

# Between two looks at all that are blocked, and how much more for each of them.
_SWEEP_PAUSE, _PER_BLOCKED = timedelta(seconds=10), timedelta(milliseconds=10)


class UndoScheduler:
    """An undo is to be looked at, asleep, blocked, or awaiting a report or a plan, or in a lane."""

    def __init__(self) -> None:
        self._to_check: set[Key] = set()
        self._alarms: list[tuple[datetime, Key]] = []
        self._due_soon: set[Key] = set()
        self._awaiting_report: set[Key] = set()
        self._awaiting_plan: set[Key] = set()
        self._waits: dict[Key, set[Key]] = {}
        self._firm: dict[Key, set[Key]] = {}
        self._waiters: defaultdict[Key, set[Key]] = defaultdict(set)
        self._dropped: defaultdict[Key, set[Key]] = defaultdict(set)
        self._orders: dict[Key, Order] = {}
        self._changed_since_sweep, self._next_sweep = False, EPOCH

    @property
    def idle(self) -> bool:
        """Whether all that is left waits for a person, a report or a provider's word."""
        return not (self._to_check or self._due_soon or self._awaiting_plan)

    @property
    def is_waiting(self) -> bool:
        """Whether a report may settle some undo."""
        return bool(self._awaiting_report or self._waits)

    @property
    def awaits_a_plan(self) -> bool:
        return bool(self._awaiting_plan)

    def is_due(self, now: datetime) -> bool:
        alarm_is_due = bool(self._alarms) and self._alarms[0][0] <= now
        return bool(self._to_check) or alarm_is_due

    def is_sweep_due(self, now: datetime) -> bool:
        return self._changed_since_sweep and bool(self._waits) and now >= self._next_sweep

    def changed(self, key: Key, *, unblocks: bool, check: bool = True) -> None:
        """Inspection at it again, and if it may have set them free, at those that wait for it."""
        if check:
            self._to_check.add(key)
        else:
            self._forget(key)
        self._changed_since_sweep = True
        if unblocks:
            self._to_check.update(self._waiters.pop(key, ()))

    def reports_arrived(self) -> None:
        self._to_check |= self._awaiting_report
        self._changed_since_sweep = True

    def sweep(self, now: datetime) -> None:
        """Now and then, look at those that are blocked: a report or a twin may have settled one."""
        if self.is_sweep_due(now):
            self._to_check.update(self._waits)
            self._changed_since_sweep = False
            self._next_sweep = now + _SWEEP_PAUSE + _PER_BLOCKED * len(self._waits)

    def to_look_at(self, now: datetime) -> set[Key]:
        while self._alarms and self._alarms[0][0] <= now:
            self._to_check.add(heapq.heappop(self._alarms)[1])
        keys = {self._to_check.pop() for _ in range(min(len(self._to_check), bounds.SLICE_EVENTS))}
        for key in keys:
            self._forget(key)
        return keys

    def await_plan(self, key: Key) -> None:
        self._awaiting_plan.add(key)

    def plan_requested(self) -> None:
        self._to_check |= self._awaiting_plan
        self._awaiting_plan = set()

    def sleep(self, key: Key, until: datetime, *, is_short: bool) -> None:
        heapq.heappush(self._alarms, (until, key))
        if is_short:
            self._due_soon.add(key)

    def await_report(self, key: Key, until: datetime) -> None:
        self._awaiting_report.add(key)
        self.sleep(key, until, is_short=False)

    def block(self, action: Action, blockers: Collection[Key], firm: Collection[Key]) -> bool:
        """Have an undo wait, and say whether it must. A `firm` wait is never given up."""
        waits = {k for k in blockers if k in firm or k not in self._dropped.get(action.key, ())}
        for blocker in waits:
            self._waiters[blocker].add(action.key)
        if waits:
            self._waits[action.key] = waits.difference(firm)
            if kept := waits.intersection(firm):
                self._firm[action.key] = kept
            self._orders[action.key] = action.order
        return bool(waits)

    def break_cycles(self, newly_blocked: Collection[Key]) -> None:
        """Break deadlocks between undos. A firm wait prevents a double refund, so drop another."""
        waits, frontier = dict[Key, set[Key]](), list(newly_blocked)
        while frontier:  # A new cycle leads through one of these, so no other wait need be read.
            if (key := frontier.pop()) in self._waits and key not in waits:
                waits[key] = self._waits[key]
                frontier += (*waits[key], *self._firm.get(key, ()))
        if self._firm:
            waits = {key: set().union(*map(self._closure, own)) for key, own in waits.items()}
        for waiter, awaited in cycle_breaks(waits, self._orders.__getitem__):
            self._dropped[waiter] |= {k for k in self._waits[waiter] if awaited in self._closure(k)}
            self._to_check.add(waiter)

    def _forget(self, key: Key) -> None:
        self._due_soon.discard(key)
        self._awaiting_report.discard(key)
        self._waits.pop(key, None)
        self._firm.pop(key, None)

    def _closure(self, key: Key) -> set[Key]:
        """To wait for an undo is to wait for what it firmly waits for."""
        return {key, *self._firm.get(key, ())}
