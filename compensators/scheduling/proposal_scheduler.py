"""Chooses the proposals that the executor handles next. All state can be rebuilt from the log."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from datetime import datetime

from amends.compensators.scheduling.rate_limits import RateLimiter
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.gate.controls import GateRules
from amends.domain.gate.write_checks import why_stopped
from amends.domain.proposals import executions
from amends.domain.undo.decisions import Decision, Undos


class ProposalScheduler:
    """A proposal waits for an alarm, is ready, is stopped by a freeze, or waits for an action."""

    def __init__(self, undos: Undos, rates: RateLimiter) -> None:
        self._undos, self._rates = undos, rates
        self._alarms: list[tuple[datetime, Key]] = []
        self._due: dict[Key, datetime] = {}  # The valid alarm. Others in the heap are outdated.
        self._active: set[Key] = set()
        self._ready: defaultdict[str, deque[Key]] = defaultdict(deque)
        self._stopped: set[Key] = set()
        self._rules: GateRules | None = None
        self._waiters: defaultdict[Key, set[Key]] = defaultdict(set)

    @property
    def idle(self) -> bool:
        return not (self._active or any(self._ready.values()))

    def has_candidates(self, now: datetime) -> bool:
        alarm_is_due = bool(self._alarms) and self._alarms[0][0] <= now
        return alarm_is_due or bool(self._stopped) or any(self._ready.values())

    def is_due(self, rules: GateRules, now: datetime) -> bool:
        alarm_is_due = bool(self._alarms) and self._alarms[0][0] <= now
        return alarm_is_due or rules is not self._rules or any(self._ready.values())

    def schedule(self, undo: Decision) -> None:
        """Set or clear the proposal's alarm according to its current decision."""
        key, due = undo.key, executions.due_at(undo)
        self._active.discard(key)
        if due is None:
            self._due.pop(key, None)
            return
        if undo.run and undo.run.phase in ("calling", "pausing"):
            self._active.add(key)
        if self._due.get(key) != due:
            self._due[key] = due
            heapq.heappush(self._alarms, (due, key))

    def wait_for(self, others: Iterable[Key], key: Key, at_most: datetime) -> None:
        """Wake `key` on a decision about one of `others`, or at `at_most` in case of a report."""
        for other in others:
            self._waiters[other].add(key)
        self._due[key] = at_most
        heapq.heappush(self._alarms, (at_most, key))

    def changed(self, cause: Key) -> None:
        for key in self._waiters.pop(cause, ()):
            self.schedule(self._undos[key])

    def take_due(self, rules: GateRules, in_flight: Counter[str], now: datetime) -> list[Key]:
        """Take the due proposals, as far as each tool's rate and maximum of calls allow."""
        if rules is not self._rules:
            self._rules, were_stopped, self._stopped = rules, self._stopped, set()
            for key in were_stopped:
                self.schedule(self._undos[key])
        while self._alarms and self._alarms[0][0] <= now:
            due, key = heapq.heappop(self._alarms)
            if self._due.get(key) == due and (run := self._undos[key].run):
                del self._due[key]
                self._active.discard(key)
                if run.phase in ("waiting", "pausing") and why_stopped(run.origin, rules):
                    self._stopped.add(key)
                else:
                    self._ready[run.origin.tool].append(key)
        keys = []
        for tool, ready in self._ready.items():
            wanted = min(len(ready), bounds.RUNS_PER_TOOL - in_flight[tool])
            keys += [ready.popleft() for _ in range(self._rates.take(tool, wanted, now))]
        return list(dict.fromkeys(keys))
