"""The calls that are out, and the answers that are not in the log yet."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from amends.compensators.key_usage import KeyWatch, WatchedUndo
from amends.compensators.registry import CompensatorRegistry
from amends.compensators.scheduling.tool_queues import ToolQueue
from amends.domain.actions.action import Action, Key
from amends.domain.undo import attempts
from amends.domain.undo.attempts import Answer
from amends.domain.undo.decisions import Attempt


@dataclass(frozen=True)
class Call:
    key: Key
    action: Action  # Its own, or a twin that has gone further.
    attempt: Attempt
    params: dict[str, Any]
    approved: bool
    needs_inspect: bool
    lane: ToolQueue
    watch: KeyWatch = field(default_factory=KeyWatch)


class Tasks:
    """Keeps tasks from being collected, until they end or are stopped."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, job: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class Calls:
    def __init__(
        self,
        registry: CompensatorRegistry,
        tasks: Tasks,
        clock: Callable[[], datetime],
        wake: Callable[[], None],
    ) -> None:
        self.registry, self._tasks, self._clock, self._wake = registry, tasks, clock, wake
        self.live: dict[Key, Call] = {}  # Until their answer is recorded.
        self.answers: list[tuple[Call, Answer]] = []

    @property
    def idle(self) -> bool:
        return not (self.live or self.answers)

    def launch(self, call: Call) -> None:
        self.live[call.key] = call
        self._tasks.start(self._make(call))

    def recorded(self, count: int) -> None:
        """The oldest answers are in the log."""
        for call, _ in self.answers[:count]:
            if self.live.get(call.key) is call:
                del self.live[call.key]
        del self.answers[:count]

    async def _make(self, call: Call) -> None:
        action, attempt = call.action, call.attempt
        if self._clock() >= attempts.due(attempt):
            # This process stood still, and another may have taken over.
            self._answer(call, Answer("failed", "the worker was too late to make the call"))
            return
        fields = attempt.verb, attempt.key, attempt.number, action.as_dict(), call.params
        undo = WatchedUndo(*fields, watch=call.watch)
        answers = self.registry.attempt(action.tool, undo, call.approved, call.needs_inspect)
        async for answer in answers:
            self._answer(call, replace(answer, read_key=call.watch.was_read))

    def _answer(self, call: Call, answer: Answer) -> None:
        self.answers.append((call, answer))
        self._wake()
