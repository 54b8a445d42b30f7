"""Runs user code outside the worker's event loop, and separately for each tool.

Code that blocks or hangs can therefore stop neither the worker nor another tool.
"""

import asyncio
import threading
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary, ref

from amends.domain.undo.compensation import Failed

# Code that hangs keeps its thread or loop for ever. These bound what one tool can use up.
HUNG_THREADS_PER_TOOL = 128
LOOPS_PER_TOOL = 8

_STUCK_SECONDS = 1
_THREAD_IDLE_SECONDS = 10

# Set by a caller that shares clients with the coroutines, and so needs them on its own loop.
stay_on_this_loop = ContextVar("stay_on_this_loop", default=False)


class _Mailbox:
    """Passes jobs to a loop from any thread. Waking a loop is costly, so jobs share a wake-up."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = ref(loop)
        self._jobs: deque[Callable[[], object]] = deque()
        self._woken = False

    def post(self, job: Callable[[], object]) -> None:
        self._jobs.append(job)
        if not self._woken and (loop := self._loop()):
            self._woken = True
            with suppress(RuntimeError):  # The loop has closed, so nobody waits for the job.
                loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._woken = False
        while self._jobs:
            self._jobs.popleft()()


_mailboxes: WeakKeyDictionary[asyncio.AbstractEventLoop, _Mailbox] = WeakKeyDictionary()
_idle_threads: deque[SimpleQueue[Callable[[], None]]] = deque()


class _UserCall:
    """Carries the result of one call of user code back to the calling event loop."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.mailbox = _mailboxes.get(loop) or _mailboxes.setdefault(loop, _Mailbox(loop))
        self.answer: asyncio.Future[Any] = loop.create_future()

    def returned(self, result: object) -> None:
        self.mailbox.post(partial(self._settle, self.answer.set_result, result))

    def raised(self, error: BaseException) -> None:
        # An exit() or a cancelled task in user code must not be mistaken for the worker's own.
        if not isinstance(error, Exception) or isinstance(error, StopIteration):
            error = RuntimeError(f"user code raised {type(error).__name__}")
        self.mailbox.post(partial(self._settle, self.answer.set_exception, error))

    def _settle(self, setter: Callable[[Any], None], value: object) -> None:
        if not self.answer.done():
            setter(value)


class _Loops:
    """One tool's event loops. The tool moves to the next only if the current loop is blocked."""

    def __init__(self) -> None:
        self._mailboxes: list[_Mailbox] = []
        self._index = 0
        self._lock = threading.Lock()

    def current(self, blocked: _Mailbox | None) -> _Mailbox:
        with self._lock:
            if blocked and blocked is self._mailboxes[self._index]:
                self._index = (self._index + 1) % LOOPS_PER_TOOL
            if self._index == len(self._mailboxes):
                loop = asyncio.new_event_loop()
                self._mailboxes.append(_Mailbox(loop))
                threading.Thread(target=loop.run_forever, name="user code", daemon=True).start()
            return self._mailboxes[self._index]


# Both are keyed by tool. A hung call has been abandoned, but still occupies its thread.
_loops: defaultdict[str, _Loops] = defaultdict(_Loops)
_hung: defaultdict[str, set[_UserCall]] = defaultdict(set)


async def in_thread(function: Callable[[Any], Any], argument: object, tool: str = "") -> Any:
    """Run on an idle or new daemon thread. A standard thread pool would let a hung call starve the
    others and keep the process alive."""
    hung = _hung[tool]
    if len(hung) >= HUNG_THREADS_PER_TOOL:
        raise Failed(f"the function was not called: {len(hung)} earlier calls have never returned")
    call, ended = _UserCall(), False

    def run() -> None:
        nonlocal ended
        try:
            call.returned(function(argument))
        except BaseException as error:
            call.raised(error)
        ended = True
        hung.discard(call)

    try:
        _idle_threads.pop().put(run)
    except IndexError:
        threading.Thread(target=_serve, args=[run], daemon=True).start()
    try:
        return await call.answer
    except asyncio.CancelledError:
        hung.add(call)
        if ended:
            hung.discard(call)
        raise


def _serve(job: Callable[[], None]) -> None:
    inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
    while True:
        job()
        _idle_threads.append(inbox)
        try:
            job = inbox.get(timeout=_THREAD_IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # A caller has just taken this inbox, and will send a job.
                return _idle_threads.remove(inbox)
            job = inbox.get()


async def on_user_loop(job: Awaitable[Any], tool: str = "") -> Any:
    """Run on the tool's event loop, which its coroutines share so that they can share clients.

    If a coroutine blocks that loop, those that have not started move to another.
    """
    call, start_once = _UserCall(), threading.Lock()
    started: list[tuple[_Mailbox, asyncio.Task[None]]] = []
    timer: asyncio.TimerHandle | None = None

    async def run() -> None:
        try:
            if start_once.acquire(blocking=False):
                call.returned(await job)
        except BaseException as error:
            call.raised(error)

    def offer(blocked: _Mailbox | None = None, tried: int = 0) -> None:
        nonlocal timer
        if start_once.locked() or tried == LOOPS_PER_TOOL:
            return
        host = call.mailbox if stay_on_this_loop.get() else _loops[tool].current(blocked)
        host.post(lambda: started.append((host, asyncio.create_task(run()))))
        timer = asyncio.get_running_loop().call_later(_STUCK_SECONDS, offer, host, tried + 1)

    offer()
    try:
        return await call.answer
    except asyncio.CancelledError:
        start_once.acquire(blocking=False)
        for host, task in started:
            host.post(task.cancel)
        raise
    finally:
        if timer:
            timer.cancel()
