"""Polls providers for the status of accepted undos, and of finished undos that may still bounce."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any

import structlog

from amends.compensators.calls_in_flight import Calls
from amends.compensators.scheduling.rate_limits import RateLimiter
from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.catalog.model import Catalog
from amends.domain.undo import status_polls
from amends.domain.undo.attempts import Answer
from amends.domain.undo.compensation import Undo
from amends.domain.undo.decisions import Decision
from amends.streams.pipeline import Pipeline
from amends.streams.state.views import StoredRelatedActions

log = structlog.get_logger()


class StatusPoller:
    """A poll changes nothing at the provider, so it needs no lease and ignores pauses."""

    def __init__(
        self, pipeline: Pipeline, catalog: Catalog, calls: Calls[Any], clock: Callable[[], datetime]
    ) -> None:
        self._processor, self._catalog = pipeline.processor, catalog
        self._decisions = pipeline.processor.decisions
        self._calls, self._clock = calls, clock
        self._alarms: list[tuple[datetime, Key]] = []
        self._watched: set[Key] = set()  # Each has an alarm, is due, or is being polled.
        self._first_poll_due: set[Key] = set()  # A command waits for these, not for later polls.
        self._due: defaultdict[str, deque[Action]] = defaultdict(deque)
        self._in_flight: Counter[str] = Counter()
        self._answers: list[tuple[Action, Decision, Answer]] = []

    @property
    def idle(self) -> bool:
        return not self._first_poll_due

    def is_due(self, now: datetime) -> bool:
        alarm_is_due = bool(self._alarms) and self._alarms[0][0] <= now
        return alarm_is_due or bool(self._answers) or any(self._due.values())

    def watch(self, keys: Iterable[Key]) -> None:
        """Schedule a poll for each of these undos that needs one."""
        now = self._clock()
        for key in keys:
            if key in self._watched:
                continue
            if at := status_polls.first_poll_at(self._decisions.undos[key], now):
                self._watched.add(key)
                heapq.heappush(self._alarms, (at, key))
                if at <= now:
                    self._first_poll_due.add(key)

    async def step(self, rates: RateLimiter) -> None:
        await self._record_answers()
        now, keys = self._clock(), list[Key]()
        while self._alarms and self._alarms[0][0] <= now:
            keys.append(heapq.heappop(self._alarms)[1])
        state = self._processor.state
        if not all(state.record(key).fold() for key in keys):  # Another worker made the call.
            await self._processor.reach_all_acknowledged()
        loaded = StoredRelatedActions(state, self._catalog).actions
        for key in keys:
            if (action := loaded.get(key)) and self._catalog.tool(action.tool).can_be_polled:
                self._due[action.tool].append(action)
            else:
                self._forget(key)
        for tool, due in self._due.items():
            wanted = min(len(due), bounds.POLLS_PER_TOOL - self._in_flight[tool])
            for _ in range(rates.take(tool, wanted, now)):
                self._start(due.popleft(), now)

    def _start(self, action: Action, now: datetime) -> None:
        undo = self._decisions.undos[action.key]
        at, attempt = status_polls.first_poll_at(undo, now), undo.attempt
        if not (attempt and at and at <= now):
            self._forget(action.key)
            self.watch([action.key])
            return
        call = Undo(attempt.verb, attempt.key, attempt.number, action.as_dict(), {})

        async def poll() -> None:
            answer = await self._calls.registry.poll(action.tool, call, undo)
            self._answers.append((action, undo, answer))

        self._in_flight[action.tool] += 1
        self._calls.start_task(poll())

    async def _record_answers(self) -> None:
        answers, self._answers = self._answers, []
        decisions, now = self._decisions, self._clock()
        bounces = [(a, old, reply) for a, old, reply in answers if self._has_bounced(a, old, reply)]
        if bounces:  # A duplicate may have arrived since the store last caught up with the log.
            await self._processor.reach(await self._processor.log.ends())
        related = StoredRelatedActions(self._processor.state, self._catalog)
        # Reopen the duplicates first. If the worker dies in between, the poll is then repeated.
        await decisions.apply(
            (
                duplicate.key,
                partial(status_polls.reopen_duplicate, asked_about=old, answer=answer, now=now),
            )
            for action, old, answer in bounces
            if status_polls.is_same_undo(decisions.undos[action.key], old)
            for duplicate in related.undone_with(action)
        )
        judge = partial(status_polls.judge_poll, now=now)
        await decisions.apply(
            (a.key, partial(judge, asked_about=old, answer=reply, tool=self._catalog.tool(a.tool)))
            for a, old, reply in answers
        )

        for action, old, answer in answers:
            key, undo = action.key, decisions.undos[action.key]
            self._in_flight[action.tool] -= 1
            if answer.kind in ("failed", "unknown"):
                log.warning("poll ended", **key._asdict(), state=undo.state, detail=answer.detail)
            if undo.seq == old.seq:
                self._first_poll_due.discard(key)
                heapq.heappush(self._alarms, (status_polls.next_poll_at(undo, now), key))
            else:
                self._forget(key)
                self.watch([key])

    def _forget(self, key: Key) -> None:
        self._watched.discard(key)
        self._first_poll_due.discard(key)

    def _has_bounced(self, action: Action, undo: Decision, answer: Answer) -> bool:
        tool = self._catalog.tool(action.tool)
        return answer.kind == "failed" or status_polls.is_pending_again(undo, answer, tool)
