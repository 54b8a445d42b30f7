"""Chooses which ready undos may start now, given concurrency, rates and pauses."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from amends.compensators.scheduling.rate_limits import RateLimiter
from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.catalog.model import Catalog
from amends.domain.incidents.pauses import Pauses
from amends.domain.undo.decisions import Attempt, Decision

Order = tuple[datetime, int]


class ToolQueue(NamedTuple):
    """Identifies the queue for one tool's undos in one plan, or for those that agents requested."""

    tool: str
    plan: str | None = None
    incidents: tuple[str, ...] = ()
    is_retry: bool = False  # Whether these undos have had an attempt already.

    @classmethod
    def of(cls, action: Action, undo: Decision) -> "ToolQueue":
        request = undo.request
        plan = request and (request.id if request.person else request.incident)
        return cls(action.tool, plan or None, undo.incidents, undo.state == "running")


class ToolQueues:
    """A plan starts with a window of one concurrent call per tool. Each good answer adds one.

    A bad answer halves the window, so a broken compensator fails a few undos and not a whole batch.
    """

    def __init__(self, catalog: Catalog, pauses: Pauses) -> None:
        self._catalog, self._pauses = catalog, pauses
        self._ready: dict[ToolQueue, list[tuple[Order, Key]]] = {}
        self._examples: dict[ToolQueue, Decision] = {}  # Pauses treat a whole queue alike.
        self._queued: dict[Key, ToolQueue] = {}
        self._windows: dict[ToolQueue, int] = {}
        self._pausing: dict[Key, tuple[ToolQueue, Attempt]] = {}
        self.rates = RateLimiter(catalog)

    @property
    def idle(self) -> bool:
        return all(map(self._is_paused, self._ready))

    def add(self, action: Action, undo: Decision) -> None:
        queue = ToolQueue.of(action, undo)
        self._pausing.pop(action.key, None)
        if self._queued.get(action.key) != queue:
            self._queued[action.key], self._examples[queue] = queue, undo
            heapq.heappush(self._ready.setdefault(queue, []), (action.order, action.key))

    def note_answer(self, queue: ToolQueue, undo: Decision) -> None:
        """Adjust the window and the rate after a call. `undo` is the resulting decision."""
        queue, attempt = queue._replace(is_retry=False), undo.attempt
        window = self._windows.get(queue, 1)
        if undo.state == "running" and attempt and attempt.phase == "pausing":
            self._pausing[undo.key] = queue, attempt
            if attempt.busy_since == undo.at:  # Newly throttled, so slow the whole tool down.
                self.rates.pause(queue.tool, min(attempt.until, undo.at + bounds.BUSY_PAUSE))
        if queue.plan:
            went_wrong = undo.event in ("failed", "unknown", "busy")
            self._windows[queue] = (
                max(1, window // 2) if went_wrong else min(window + 1, bounds.CALLS_PER_TOOL)
            )

    def take_startable(self, busy_queues: Iterable[ToolQueue], now: datetime) -> Iterator[Key]:
        """Take ready undos: retries first, then agents' requests, then plans, each oldest first."""
        self._pausing = {key: p for key, p in self._pausing.items() if p[1].until > now}
        calls = Counter(busy_queues)
        for queue in sorted(self._ready, key=lambda queue: (not queue.is_retry, bool(queue.plan))):
            ready = self._ready[queue]
            slots = 0 if self._is_paused(queue) else min(self._free_slots(queue, calls), len(ready))
            for _ in range(self.rates.take(queue.tool, slots, now)):
                _, key = heapq.heappop(ready)
                if self._queued.get(key) == queue:
                    del self._queued[key]
                    calls[queue] += 1
                    yield key
            if not ready:
                del self._ready[queue], self._examples[queue]

    def _free_slots(self, queue: ToolQueue, calls: Counter[ToolQueue]) -> int:
        slots = bounds.CALLS_PER_TOOL - sum(n for q, n in calls.items() if q.tool == queue.tool)
        if queue.is_retry:
            return slots
        pausing = [(at, attempt) for at, attempt in self._pausing.values() if at.tool == queue.tool]
        # Undos waiting for a busy provider keep their slots, or all would start and then time out.
        slots -= sum(attempt.busy_since is not None for _, attempt in pausing)
        if not (queue.plan and (request := self._examples[queue].request)):
            return slots
        retries = queue._replace(is_retry=True)
        retrying = calls[retries] + sum(at == queue and not a.busy_since for at, a in pausing)
        left = self._pauses.failures_left(request)
        if left is not None and retrying >= left:
            return 0  # If these fail again, the circuit breaker trips.
        if left is not None and not self._catalog.tool(queue.tool).idempotent:
            slots = min(slots, left - retrying - calls[queue])  # Each lost answer needs a person.
        return min(slots, self._windows.get(queue, 1) - calls[queue])

    def _is_paused(self, queue: ToolQueue) -> bool:
        return self._pauses.is_paused(self._examples[queue])
