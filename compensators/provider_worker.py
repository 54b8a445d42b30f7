"""What the compensator worker and the executor share: both call providers, a step at a time."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from itertools import islice

from amends.compensators.calls_in_flight import Tasks
from amends.compensators.registry import CompensatorRegistry
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.undo.rulings import Policy
from amends.streams.pipeline import Pipeline
from amends.streams.state import index


class Caller(ABC):
    _view: object  # What it has read. None makes it read again.

    def __init__(self, pipeline: Pipeline) -> None:
        self._tasks, self._news = Tasks(), asyncio.Event()
        self.move_to(pipeline)
        self.followed = 0  # How far into the decisions it has looked for work.

    @property
    @abstractmethod
    def idle(self) -> bool:
        """Whether all that is left waits for a person, a report, a provider's word or its time."""

    @property
    @abstractmethod
    def has_calls_out(self) -> bool:
        """Whether an answer has yet to come, or to be recorded."""

    @abstractmethod
    async def step(self, *, start: bool = True) -> None:
        """Record the answers that have come and, with `start`, begin what is due."""

    def move_to(self, pipeline: Pipeline) -> None:
        """Between two steps, go on with another projection. The calls that are out stay out."""
        self._pipeline, self._view = pipeline, None
        self._decisions, self._state = pipeline.processor.decisions, pipeline.processor.state
        self._undos = self._decisions.undos
        if self.wake not in self._decisions.listeners:
            self._decisions.listeners.append(self.wake)

    @abstractmethod
    def use(self, registry: CompensatorRegistry, policy: Policy) -> None:
        """Between two steps, go on with another catalog. The calls that are out stay out."""

    def _unfinished(self) -> list[Key]:
        """All on which a worker may have to act. `_changed` goes on from here."""
        self.followed = self._decisions.position
        return [key for _, key in self._state.keys(index.UNFINISHED)]

    def _changed(self) -> list[Key]:
        """The next few actions with a decision that this worker has yet to look at."""
        start = index.by_offset(self.followed)
        found = list(islice(self._state.keys(index.DECIDED, start=start), bounds.SLICE_EVENTS))
        has_all = len(found) < bounds.SLICE_EVENTS
        self.followed = self._decisions.position if has_all else int.from_bytes(found[-1][0]) + 1
        return [key for _, key in found]

    @property
    def _has_seen_all(self) -> bool:
        return self.followed >= self._decisions.position

    def wake(self) -> None:
        self._news.set()

    async def rest(self, seconds: float) -> None:
        """Wait for an answer or a wake-up, at most this long."""
        # Not wait_for, which in Python 3.11 drops a cancellation that meets a wake-up.
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()
        self._news.clear()

    async def finish(self) -> None:
        """Start nothing more, and record the answers of the calls that are out."""
        try:
            while self.has_calls_out:
                await self.step(start=False)
                await self.rest(0.05)
        finally:
            await self._tasks.stop()
