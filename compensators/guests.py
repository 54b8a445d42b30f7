"""Runs users' code away from the worker's event loop, so that none of it can stop the worker."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary, ref

_STUCK_SECONDS = 1
_THREAD_IDLE_SECONDS = 10

# For a caller that shares clients with the coroutines, and so needs them on its own loop.
stay_on_this_loop = ContextVar("stay_on_this_loop", default=False)


class _Mailbox:
    """Hands jobs to a loop from any thread. Waking a loop is dear, so many jobs share a wake-up."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = ref(loop)
        self._jobs: deque[Callable[[], object]] = deque()
        self._woken = False

    def post(self, job: Callable[[], object]) -> None:
        self._jobs.append(job)
        if not self._woken and (loop := self._loop()):
            self._woken = True
            with suppress(RuntimeError):  # It has closed, so nobody waits for this.
                loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._woken = False
        while self._jobs:
            self._jobs.popleft()()


_mailboxes: WeakKeyDictionary[asyncio.AbstractEventLoop, _Mailbox] = WeakKeyDictionary()
_idle_threads: deque[SimpleQueue[Callable[[], None]]] = deque()


class _Visit:
    """One call of a user's function, and the way back for its result."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.home = _mailboxes.get(loop) or _mailboxes.setdefault(loop, _Mailbox(loop))
        self.answer: asyncio.Future[Any] = loop.create_future()

    def returned(self, result: object) -> None:
        self.home.post(partial(self._settle, self.answer.set_result, result))

    def raised(self, error: BaseException) -> None:
        # Its own exit() or cancelled task must not be taken for the worker's.
        if not isinstance(error, Exception) or isinstance(error, StopIteration):
            error = RuntimeError(f"it raised {type(error).__name__}")
        self.home.post(partial(self._settle, self.answer.set_exception, error))

    def _settle(self, how: Callable[[Any], None], what: object) -> None:
        if not self.answer.done():
            how(what)


async def in_thread(function: Callable[[Any], Any], argument: object) -> Any:
    """It never waits for a thread, so one that hangs starves no other. Nor does it keep the
    process alive, as one of the standard library's pool would."""
    visit = _Visit()

    def run() -> None:
        try:
            visit.returned(function(argument))
        except BaseException as error:
            visit.raised(error)

    try:
        _idle_threads.pop().put(run)
    except IndexError:
        threading.Thread(target=_serve, args=[run], daemon=True).start()
    return await visit.answer


def _serve(job: Callable[[], None]) -> None:
    inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
    while True:
        job()
        _idle_threads.append(inbox)
        try:
            job = inbox.get(timeout=_THREAD_IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # It has just been taken.
                return _idle_threads.remove(inbox)
            job = inbox.get()


async def on_guest_loop(job: Awaitable[Any]) -> Any:
    """Users' coroutines share one loop, so that they can share clients.

    One that blocks that loop keeps it, and those that have not started move to a new one.
    """
    visit, once = _Visit(), threading.Lock()
    started: list[tuple[_Mailbox, asyncio.Task[None]]] = []
    watch: asyncio.TimerHandle | None = None

    async def run() -> None:
        try:
            if once.acquire(blocking=False):
                visit.returned(await job)
        except BaseException as error:
            visit.raised(error)

    def offer(stuck: _Mailbox | None = None) -> None:
        nonlocal watch
        if once.locked():
            return
        if stuck and stuck is _guest_loop():
            _guest_loop.cache_clear()
        host = visit.home if stay_on_this_loop.get() else _guest_loop()
        host.post(lambda: started.append((host, asyncio.create_task(run()))))
        watch = asyncio.get_running_loop().call_later(_STUCK_SECONDS, offer, host)

    offer()
    try:
        return await visit.answer
    except asyncio.CancelledError:
        once.acquire(blocking=False)
        for host, task in started:
            host.post(task.cancel)
        raise
    finally:
        if watch:
            watch.cancel()


@cache
def _guest_loop() -> _Mailbox:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="guests", daemon=True).start()
    return _Mailbox(loop)
