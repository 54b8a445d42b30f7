"""Runs users' code away from the worker's event loop, so that none of it can stop the worker."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar
from functools import cache
from typing import Any

_STUCK_SECONDS = 1

# For a caller that shares clients with the coroutines, and so needs them on its own loop.
stay_on_this_loop = ContextVar("stay_on_this_loop", default=False)


def in_thread(function: Callable[[Any], Any], argument: object) -> asyncio.Future[Any]:
    """A thread of its own, so that one that hangs starves no other and keeps no process alive."""
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(argument))
            except BaseException as error:
                future.set_exception(_carried(error))

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


async def on_guest_loop(job: Awaitable[Any]) -> Any:
    """Users' coroutines share one loop, so that they can share clients.

    One that blocks that loop keeps it, and those that have not started move to a new one.
    """
    future: Future[Any] = Future()
    once = threading.Lock()

    async def run() -> None:
        if once.acquire(blocking=False) and future.set_running_or_notify_cancel():
            try:
                future.set_result(await job)
            except BaseException as error:
                future.set_exception(_carried(error))

    answer = asyncio.wrap_future(future)
    while True:
        loop = asyncio.get_running_loop() if stay_on_this_loop.get() else _guest_loop()
        running = asyncio.run_coroutine_threadsafe(run(), loop)
        try:
            await asyncio.wait([answer], timeout=_STUCK_SECONDS)
            if once.locked():
                return await answer
        except asyncio.CancelledError:
            answer.cancel()
            running.cancel()
            raise
        if loop is _guest_loop():
            _guest_loop.cache_clear()


@cache
def _guest_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="guests", daemon=True).start()
    return loop


def _carried(error: BaseException) -> Exception:
    """Its own exit() or cancelled task must not be taken for the worker's."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return RuntimeError(f"it raised {type(error).__name__}")
