"""Keeps `amends` processes running, as an orchestrator would."""

import threading
from contextlib import contextmanager

from support.processes import eventually, kill

_PAUSE_SECONDS = 1
_GRACE_SECONDS = 120


class Service:
    """One process, which is started again whenever it ends."""

    def __init__(self, command, *arguments):
        # Each entry has an exit status and the last line of output.
        self.failed_starts, self.unasked_exits, self.unclean_stops = [], [], []
        self._start = lambda: command.start(*arguments)
        self._controlled, self._over = threading.Lock(), threading.Event()
        self.process = self._start()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def is_up(self):
        return self.process.poll() is None and "worker started" in self.process.output()

    @contextmanager
    def controlled(self):
        """Yield the running process. If it exits within the block, restart it at the end.

        Such an exit was intended, so it is not recorded as a failure.
        """
        eventually(self.is_up, 300)
        with self._controlled:
            yield self.process
            if self.process.poll() is not None:
                self.process = self._start()

    def terminate(self):
        """Stop the process with SIGTERM. Call this only within `controlled`."""
        self.process.terminate()
        if self.process.wait(_GRACE_SECONDS):
            self.unclean_stops.append(self._exit_summary())

    def close(self):
        self._over.set()
        self._watcher.join()
        kill(self.process)

    def _watch(self):
        while not self._over.wait(_PAUSE_SECONDS):
            if not self._controlled.acquire(blocking=False):
                continue
            if self.process.poll() is not None:
                had_started = "worker started" in self.process.output()
                ends = self.unasked_exits if had_started else self.failed_starts
                ends.append(self._exit_summary())
                self.process = self._start()
            self._controlled.release()

    def _exit_summary(self):
        last = self.process.output().rstrip().rpartition("\n")[2]
        return f"exit {self.process.returncode}, {last[:300]}"
