"""How one of the SDK's threads answers whoever waits for it."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Receipt(Generic[T]):
    """Waiting gives the answer, such as why the destination did not take the events.

    A Future will not do. Its waiter holds a lock that the sender needs, so a signal handler that
    flushed just then would wait for ever.
    """

    def __init__(self) -> None:
        self._given: SimpleQueue[T] = SimpleQueue()
        self._wake: Callable[[], object] = lambda: None

    def abandon(self, heir: Callable[[T], object]) -> None:
        """Nobody waits any more. `heir` gets the answer, on whichever thread comes to it."""

        def hand_on() -> None:
            with suppress(Empty):
                heir(self._given.get_nowait())

        self._wake = hand_on
        hand_on()

    def give(self, answer: T) -> None:
        self._given.put(answer)
        with suppress(RuntimeError):  # The waiter's loop has closed.
            self._wake()

    def wait(self) -> T:
        return self._given.get()

    async def wait_async(self) -> T:
        loop, is_given = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(is_given.set)
        if not self._given.empty():
            self._wake()
        # It always yields, so that a cancellation comes here whichever thread is first.
        await is_given.wait()
        return self._given.get()


def is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


# Work that is written once for threads and for tasks: it yields what to wait for.
Steps = Generator[Receipt[Any], Any, None]


def wait_through(steps: Steps) -> None:
    with suppress(StopIteration):
        receipt = next(steps)
        while True:
            try:
                answer = receipt.wait()
            except BaseException as error:
                receipt = steps.throw(error)
            else:
                receipt = steps.send(answer)


async def await_through(steps: Steps) -> None:
    with suppress(StopIteration):
        receipt = next(steps)
        while True:
            try:
                answer = await receipt.wait_async()
            except BaseException as error:
                receipt = steps.throw(error)
            else:
                receipt = steps.send(answer)
