"""The step loop that the compensator worker and the executor share."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import InitVar, dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any

from amends.compensators.calls_in_flight import Call, Calls
from amends.compensators.registry import CompensatorRegistry
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.undo.rulings import Policy
from amends.streams.pipeline import Pipeline
from amends.streams.state import index


@dataclass(eq=False, repr=False)
class ProviderWorker(ABC):
    """Calls a provider only after reading its lease back from the log and seeing that it counts."""

    _pipeline: Pipeline
    registry: InitVar[CompensatorRegistry]
    _policy: Policy
    _clock: Callable[[], datetime]
    _view: Any = field(init=False)  # The in-memory schedule, or None until the next step loads it.

    def __post_init__(self, registry: CompensatorRegistry) -> None:
        self._woken = asyncio.Event()
        self._calls = Calls[Any](registry, self._clock, self.wake)
        self.use_pipeline(self._pipeline)
        self.use_catalog(registry, self._policy)
        self.position = 0  # The position in the decisions topic up to which it has sought work.

    @property
    @abstractmethod
    def idle(self) -> bool:
        """Whether all remaining work waits for a person, a report, a provider or a later time."""

    @abstractmethod
    async def _has_work(self) -> bool:
        """Check only the log, so that an idle worker leaves a shared store to other processes."""

    @abstractmethod
    def _load_view(self) -> Any: ...

    @abstractmethod
    async def _record_answers(self, view: Any) -> None: ...

    @abstractmethod
    async def _start_due_work(self, view: Any) -> None: ...

    @property
    def has_calls_in_flight(self) -> bool:
        return bool(self._calls.in_flight or self._calls.answers)

    async def step(self, *, start: bool = True) -> None:
        """Record the answers that have arrived and, with `start`, begin the work that is due."""
        if not (self._calls.answers or self._new_key_reads() or (start and await self._has_work())):
            return
        try:
            async with self._pipeline.processor.open_state():
                if self._view is None:
                    await self._decisions.follow()
                    self._view = self._load_view()
                view = self._view
                await self._record_answers(view)
                await self._record_key_reads()
                if start:
                    await self._start_due_work(view)
                    if not self._is_caught_up:
                        self.wake()
        except BaseException:
            self._view = None  # The fault may have left it half updated.
            raise

    def use_pipeline(self, pipeline: Pipeline) -> None:
        """Switch to another projection between two steps. Calls in flight continue."""
        self._pipeline, self._view = pipeline, None
        self._decisions, self._state = pipeline.processor.decisions, pipeline.processor.state
        self._undos = self._decisions.undos
        if self.wake not in self._decisions.listeners:
            self._decisions.listeners.append(self.wake)

    def use_catalog(self, registry: CompensatorRegistry, policy: Policy) -> None:
        """Switch to another catalog between two steps. Calls in flight continue."""
        self._calls.registry, self._policy, self._view = registry, policy, None

    def wake(self) -> None:
        self._woken.set()

    async def wait_for_wake(self, seconds: float) -> None:
        # Not wait_for, which in Python 3.11 loses a cancellation that coincides with a wake-up.
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()
        self._woken.clear()

    async def finish(self) -> None:
        """Start nothing more, and record the answers of the calls in flight."""
        try:
            while self.has_calls_in_flight:
                await self.step(start=False)
                await self.wait_for_wake(0.05)
        finally:
            await self._calls.cancel_tasks()

    def _new_key_reads(self) -> list[Call]:
        answered = {call.key for call, _ in self._calls.answers}
        return [
            call
            for call in self._calls.in_flight.values()
            if call.watch.was_read and not call.watch.is_recorded and call.key not in answered
            if call.needs_key_read(self._policy.catalog.tool(call.action.tool))
        ]

    async def _record_key_reads(self) -> None:
        """Log which unanswered calls have read their idempotency key, in case this process dies."""
        calls = self._new_key_reads()
        await self._decisions.apply((call.key, call.note_key_read) for call in calls)
        for call in calls:
            call.watch.is_recorded = True

    def _all_unfinished(self) -> list[Key]:
        """List every action that may need work. `_newly_decided` continues from this point."""
        self.position = self._decisions.position
        return [key for _, key in self._state.keys(index.UNFINISHED)]

    def _newly_decided(self) -> list[Key]:
        start = index.by_offset(self.position)
        page = list(islice(self._state.keys(index.DECIDED, start=start), bounds.SLICE_EVENTS))
        is_last = len(page) < bounds.SLICE_EVENTS
        self.position = self._decisions.position if is_last else int.from_bytes(page[-1][0]) + 1
        return [key for _, key in page]

    @property
    def _is_caught_up(self) -> bool:
        return self.position >= self._decisions.position
