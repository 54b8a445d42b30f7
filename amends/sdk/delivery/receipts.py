"""How the SDK's background threads hand an answer to a waiting thread or asyncio task."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Receipt(Generic[T]):
    """A future for one waiter.

    The waiter of a standard Future has a lock that the sender needs, so a signal handler that
    flushed at that moment would deadlock. A SimpleQueue is safe in a signal handler.
    """

    def __init__(self) -> None:
        self._answer: SimpleQueue[T] = SimpleQueue()
        self._on_answer: Callable[[], object] = lambda: None

    def abandon(self, callback: Callable[[T], object]) -> None:
        """Stop waiting, and have the answer passed to `callback`, on either thread."""

        def pass_on() -> None:
            with suppress(Empty):
                callback(self._answer.get_nowait())

        self._on_answer = pass_on
        pass_on()

    def resolve(self, answer: T) -> None:
        self._answer.put(answer)
        with suppress(RuntimeError):  # The waiter's event loop has closed.
            self._on_answer()

    def wait(self) -> T:
        return self._answer.get()

    async def wait_async(self) -> T:
        loop, is_resolved = asyncio.get_running_loop(), asyncio.Event()
        self._on_answer = lambda: loop.call_soon_threadsafe(is_resolved.set)
        if not self._answer.empty():
            self._on_answer()
        # This always suspends, so a cancellation is raised here even if the answer came first.
        await is_resolved.wait()
        return self._answer.get()


def sleep_until_woken(wake: SimpleQueue[None], seconds: float) -> None:
    """Wait for an item and empty the queue. An Event would not be safe in a signal handler."""
    with suppress(Empty):
        wake.get(timeout=seconds)
        while True:
            wake.get_nowait()


def is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


# Code that serves both sync and async callers: it yields each receipt, and is sent the answer.
Steps = Generator[Receipt[Any], Any, None]


def run_steps(steps: Steps) -> None:
    with suppress(StopIteration):
        receipt = next(steps)
        while True:
            try:
                answer = receipt.wait()
            except BaseException as error:
                receipt = steps.throw(error)
            else:
                receipt = steps.send(answer)


async def run_steps_async(steps: Steps) -> None:
    with suppress(StopIteration):
        receipt = next(steps)
        while True:
            try:
                answer = await receipt.wait_async()
            except BaseException as error:
                receipt = steps.throw(error)
            else:
                receipt = steps.send(answer)
