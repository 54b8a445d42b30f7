"""Keeps `amends` processes running, as an orchestrator would."""

import threading
from contextlib import contextmanager

from support.processes import eventually, kill

_PAUSE_SECONDS = 1
_GRACE_SECONDS = 120


class Service:
    """One process, which is started again whenever it ends."""

    def __init__(self, command, *arguments):
        # The last words of each.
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
        """Its running process. If that is ended within, it was asked for."""
        eventually(self.is_up, 300)
        with self._controlled:
            yield self.process
            if self.process.poll() is not None:
                self.process = self._start()

    def terminate(self):
        """Only for within `in_hand`."""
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
