"""Chooses the undos that the worker checks next. All state can be rebuilt from the log."""

import heapq
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from amends.compensators.scheduling.tool_queues import Order
from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.undo.order import waits_to_drop
from amends.domain.values.times import EPOCH

# The pause between two sweeps, and how much each blocked undo adds to it.
_SWEEP_PAUSE, _PER_BLOCKED = timedelta(seconds=10), timedelta(milliseconds=10)


class UndoScheduler:
    """An undo is due for a check, asleep, blocked, awaiting a report or plan, or queued to run."""

    def __init__(self) -> None:
        self._to_check: set[Key] = set()
        self._alarms: list[tuple[datetime, Key]] = []
        self._due_soon: set[Key] = set()
        self._awaiting_report: set[Key] = set()
        self._awaiting_plan: set[Key] = set()
        self._waits: dict[Key, set[Key]] = {}
        self._firm: dict[Key, set[Key]] = {}  # Waits that are never dropped, as on a duplicate.
        self._waiters: defaultdict[Key, set[Key]] = defaultdict(set)
        self._dropped: defaultdict[Key, set[Key]] = defaultdict(set)
        self._orders: dict[Key, Order] = {}
        self._changed_since_sweep, self._next_sweep = False, EPOCH

    @property
    def idle(self) -> bool:
        """Whether every remaining undo waits for a person, a report or a provider."""
        return not (self._to_check or self._due_soon or self._awaiting_plan)

    @property
    def is_waiting(self) -> bool:
        """Whether a new report could let some undo proceed."""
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
        """With `check`, check the undo again. With `unblocks`, check those that wait for it."""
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
        """Periodically check blocked undos, since a report or a duplicate may have freed one."""
        if self.is_sweep_due(now):
            self._to_check.update(self._waits)
            self._changed_since_sweep = False
            self._next_sweep = now + _SWEEP_PAUSE + _PER_BLOCKED * len(self._waits)

    def take_due(self, now: datetime) -> set[Key]:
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
        """Make an undo wait for its blockers, and return whether it has any left to wait for."""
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
        """Break deadlocks. Never drop a `firm` wait, because it prevents a double refund."""
        waits, frontier = dict[Key, set[Key]](), list(newly_blocked)
        while frontier:  # Any new cycle includes a newly blocked undo, so start from those.
            if (key := frontier.pop()) in self._waits and key not in waits:
                waits[key] = self._waits[key]
                frontier += (*waits[key], *self._firm.get(key, ()))
        if self._firm:
            waits = {key: set().union(*map(self._closure, keys)) for key, keys in waits.items()}
        for waiter, awaited in waits_to_drop(waits, self._orders.__getitem__):
            self._dropped[waiter] |= {k for k in self._waits[waiter] if awaited in self._closure(k)}
            self._to_check.add(waiter)

    def _forget(self, key: Key) -> None:
        self._due_soon.discard(key)
        self._awaiting_report.discard(key)
        self._waits.pop(key, None)
        self._firm.pop(key, None)

    def _closure(self, key: Key) -> set[Key]:
        """To wait for an undo is also to wait for the undos for which it has a firm wait."""
        return {key, *self._firm.get(key, ())}
