"""An asyncio loop on virtual time, whose processes can be killed or suspended at any await."""

import asyncio
import heapq
import itertools
from collections import deque
from contextvars import Context, ContextVar, copy_context

from amends.domain.errors import AmendsError

PROCESS = ContextVar("process", default=None)


class Process:
    """A simulated process: one task and all the tasks that it starts.

    While the process is stopped none of its code runs, not even a `finally`. So stopping it for
    good has the effect of a SIGKILL.
    """

    def __init__(self, name):
        self.name = name
        self.is_stopped = self.is_dead = False
        self.deferred = []
        self.exposed = 0  # For this many more awaits, a fault is more likely.


class _Callback:
    __slots__ = ("arguments", "context", "function")

    def __init__(self, function, arguments, context):
        self.function, self.arguments = function, arguments
        self.context = copy_context() if context is None else context

    def cancel(self):
        self.function = None


class Loop(asyncio.AbstractEventLoop):
    """`interrupt` may stop a process before each of its callbacks. `stretch` lengthens timers."""

    def __init__(self, interrupt, stretch):
        self._interrupt, self._stretch = interrupt, stretch
        self._ready, self._timers, self._order = deque(), [], itertools.count()
        self._tasks, self._errors, self._processes = [], [], []
        self._roots = set()
        self.now = 0.0

    def run(self, main):
        """Run `main`, and raise the first error of it or of any task that was started."""
        asyncio._set_running_loop(self)
        try:
            task = self.start(main)
            while not (task.done() or self._errors):
                self._step()
            if self._errors:
                raise self._errors[0]
            task.result()
        finally:
            self._unwind()
            asyncio._set_running_loop(None)

    def start(self, job, process=None):
        """Start a task in a process. With no process, the task is never killed or suspended."""
        self._processes.append(process)
        context = Context()
        context.run(PROCESS.set, process)
        task = self.create_task(job, context=context)
        self._roots.add(task)
        return task

    def after(self, seconds, function, *arguments):
        """Call a function after exactly this many seconds, outside any process."""
        self._at(self.now + seconds, _Callback(function, arguments, Context()))

    def pause(self, seconds):
        """Return a future that completes after exactly this many seconds, with no stretch."""
        future = asyncio.Future(loop=self)
        self.after(seconds, end_early, [future])
        return future

    def resume(self, process):
        if not process.is_dead:
            process.is_stopped = False
            self._ready.extend(process.deferred)
            process.deferred.clear()

    def _step(self):
        if self._ready:
            callback = self._ready.popleft()
        else:
            self.now, _, callback = heapq.heappop(self._timers)
        if callback.function is None:
            return
        if process := callback.context.get(PROCESS):
            if not process.is_stopped:
                self._interrupt(process)
            if process.is_stopped:
                process.deferred.append(callback)
                return
        callback.context.run(callback.function, *callback.arguments)

    def _unwind(self):
        """End every task, so that none is left to the garbage collector during another seed."""
        for process in filter(None, self._processes):
            self._ready.extend(process.deferred)
            process.deferred.clear()
        while unfinished := [task for task in self._tasks if not task.done()]:
            for task in unfinished:
                task.cancel()
            while self._ready:
                if (callback := self._ready.popleft()).function:
                    callback.context.run(callback.function, *callback.arguments)

    def _ended(self, task):
        """Record a task's error, because there may be nobody who awaits the task."""
        error = None if task.cancelled() else task.exception()
        if error and (task in self._roots or not isinstance(error, AmendsError)):
            self._errors.append(error)

    def _at(self, when, callback):
        heapq.heappush(self._timers, (max(when, self.now), next(self._order), callback))
        return callback

    # The methods that asyncio needs.

    def time(self):
        return self.now

    def call_soon(self, callback, *args, context=None):
        self._ready.append(handle := _Callback(callback, args, context))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self._at(self.now + self._stretch(delay), _Callback(callback, args, context))

    def call_at(self, when, callback, *args, context=None):
        return self.call_later(when - self.now, callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        self._tasks.append(task := asyncio.Task(coro, loop=self, **options))
        task.add_done_callback(self._ended, context=Context())
        return task

    async def run_in_executor(self, executor, func, *args):
        await asyncio.sleep(0)
        return func(*args)

    def call_exception_handler(self, context):
        self._errors.append(context.get("exception") or RuntimeError(context["message"]))

    def get_debug(self):
        return False


def end_early(pauses):
    for pause in pauses:
        if not pause.done():
            pause.set_result(None)
