"""How the sending thread tells one who waits that its events are safe."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue


class Receipt:
    """Waiting gives None, or why the destination did not take the events.

    A Future will not do. Its waiter holds a lock that the sender needs, so a signal handler that
    flushed just then would wait for ever.
    """

    def __init__(self) -> None:
        self._given: SimpleQueue[Exception | None] = SimpleQueue()
        self._wake: Callable[[], object] = lambda: None

    def give(self, failure: Exception | None) -> None:
        self._given.put(failure)
        with suppress(RuntimeError):  # The waiter's loop has closed.
            self._wake()

    def wait(self) -> Exception | None:
        return self._given.get()

    async def wait_async(self) -> Exception | None:
        loop, is_given = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(is_given.set)
        if self._given.empty():
            await is_given.wait()
        return self._given.get()
