"""Which of the undos that are ready may start now: by room, rate and brakes."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from amends.compensators.scheduling.rate_limits import Rates
from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.catalog.model import Catalog
from amends.domain.incidents.pauses import Pauses
from amends.domain.undo.decisions import Attempt, Decision

Order = tuple[datetime, int]


class ToolQueue(NamedTuple):
    """One tool's undos in one plan, or those that agents asked for."""

    tool: str
    plan: str | None = None
    incidents: tuple[str, ...] = ()
    begun: bool = False  # They have had an attempt, and are to have the next.

    @classmethod
    def of(cls, action: Action, undo: Decision) -> "ToolQueue":
        request = undo.request
        plan = request and (request.id if request.person else request.incident)
        return cls(action.tool, plan or None, undo.incidents, undo.state == "running")


class ToolQueues:
    """A plan starts with one call to a tool, and gets room for one more with each good answer.

    A bad one halves the room, so a broken compensator shows that on a few undos and not on a batch.
    """

    def __init__(self, catalog: Catalog, pauses: Pauses) -> None:
        self._catalog, self._pauses = catalog, pauses
        self._ready: dict[ToolQueue, list[tuple[Order, Key]]] = {}
        self._samples: dict[ToolQueue, Decision] = {}  # The brakes treat all in a lane alike.
        self._queued: dict[Key, ToolQueue] = {}
        self._windows: dict[ToolQueue, int] = {}
        self._pausing: dict[Key, tuple[ToolQueue, Attempt]] = {}
        self.rates = Rates(catalog)

    @property
    def idle(self) -> bool:
        return all(map(self._is_halted, self._ready))

    def queue(self, action: Action, undo: Decision) -> None:
        lane = ToolQueue.of(action, undo)
        self._pausing.pop(action.key, None)
        if self._queued.get(action.key) != lane:
            self._queued[action.key], self._samples[lane] = lane, undo
            heapq.heappush(self._ready.setdefault(lane, []), (action.order, action.key))

    def answered(self, lane: ToolQueue, undo: Decision) -> None:
        """A call has ended, and left the undo like this."""
        lane, attempt = lane._replace(begun=False), undo.attempt
        window = self._windows.get(lane, 1)
        if undo.state == "running" and attempt and attempt.phase == "pausing":
            self._pausing[undo.key] = lane, attempt
            if attempt.busy_since == undo.at:  # Newly throttled, so the whole tool eases off.
                self.rates.pause(lane.tool, min(attempt.until, undo.at + bounds.BUSY_PAUSE))
        if lane.plan:
            went_wrong = undo.event in ("failed", "unknown", "busy")
            self._windows[lane] = (
                max(1, window // 2) if went_wrong else min(window + 1, bounds.CALLS_PER_TOOL)
            )

    def to_start(self, live: Iterable[ToolQueue], now: datetime) -> Iterator[Key]:
        """Take ready undos: those that have begun, then agents', then plans', oldest first."""
        self._pausing = {key: p for key, p in self._pausing.items() if p[1].until > now}
        out = Counter(live)
        for lane in sorted(self._ready, key=lambda lane: (not lane.begun, bool(lane.plan))):
            ready = self._ready[lane]
            room = 0 if self._is_halted(lane) else min(self._room(lane, out), len(ready))
            for _ in range(self.rates.take(lane.tool, room, now)):
                _, key = heapq.heappop(ready)
                if self._queued.get(key) == lane:
                    del self._queued[key]
                    out[lane] += 1
                    yield key
            if not ready:
                del self._ready[lane], self._samples[lane]

    def _room(self, lane: ToolQueue, out: Counter[ToolQueue]) -> int:
        room = bounds.CALLS_PER_TOOL - sum(n for other, n in out.items() if other.tool == lane.tool)
        if lane.begun:
            return room
        pausing = [(at, attempt) for at, attempt in self._pausing.values() if at.tool == lane.tool]
        # Those that wait for a busy provider keep their places, or all would use up their patience.
        room -= sum(attempt.busy_since is not None for _, attempt in pausing)
        if not (lane.plan and (request := self._samples[lane].request)):
            return room
        again = lane._replace(begun=True)
        troubled = out[again] + sum(at == lane and not a.busy_since for at, a in pausing)
        left = self._pauses.failures_left(request)
        if left is not None and troubled >= left:
            return 0  # Should these fail again, the breaker trips.
        if left is not None and not self._catalog.tool(lane.tool).idempotent:
            room = min(room, left - troubled - out[lane])  # Each lost answer is work for a person.
        return min(room, self._windows.get(lane, 1) - out[lane])

    def _is_halted(self, lane: ToolQueue) -> bool:
        return self._pauses.holds_back(self._samples[lane])
