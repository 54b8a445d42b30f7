"""Tracks each provider call from its start until its answer is recorded in the log."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Generic, TypeVar

from amends.compensators.key_usage import KeyWatch
from amends.compensators.registry import CompensatorRegistry
from amends.domain.actions.action import Action, Key
from amends.domain.catalog.model import Tool
from amends.domain.undo.attempts import Answer
from amends.domain.undo.decisions import Decision


@dataclass(frozen=True)
class Call(ABC):
    """One call to a tool's compensator, or to the tool's `run` for a proposal."""

    key: Key
    action: Action  # The action with that key, or a duplicate whose status is further on.
    lease_ends: datetime | None
    watch: KeyWatch = field(default_factory=KeyWatch, kw_only=True)

    @abstractmethod
    def send(self, registry: CompensatorRegistry) -> AsyncIterator[Answer]: ...

    @abstractmethod
    def needs_key_read(self, tool: Tool) -> bool:
        """Whether a retry is safe only if the log says that this call read its idempotency key."""

    @abstractmethod
    def note_key_read(self, undo: Decision) -> Decision | None: ...


CallT = TypeVar("CallT", bound=Call)


class Calls(Generic[CallT]):
    def __init__(
        self, registry: CompensatorRegistry, clock: Callable[[], datetime], wake: Callable[[], None]
    ) -> None:
        self.registry, self._clock, self._wake = registry, clock, wake
        self._tasks: set[asyncio.Task[None]] = set()  # asyncio keeps only weak references to tasks.
        self.in_flight: dict[Key, CallT] = {}
        self.answers: list[tuple[CallT, Answer]] = []

    def launch(self, call: CallT) -> None:
        self.in_flight[call.key] = call
        self.start_task(self._make(call))

    def start_task(self, job: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def drop_recorded(self, count: int) -> None:
        """Drop the oldest answers. Call this only once they are in the log, so none is lost."""
        for call, _ in self.answers[:count]:
            if self.in_flight.get(call.key) is call:
                del self.in_flight[call.key]
        del self.answers[:count]

    async def _make(self, call: CallT) -> None:
        if call.lease_ends and self._clock() >= call.lease_ends:
            # This process was stalled, and another worker may have taken over.
            self._answer(call, Answer("failed", "the call was not made, because its lease ran out"))
            return
        async for answer in call.send(self.registry):
            self._answer(call, replace(answer, read_key=call.watch.was_read))

    def _answer(self, call: CallT, answer: Answer) -> None:
        self.answers.append((call, answer))
        self._wake()
