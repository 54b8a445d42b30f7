"""Spools the events that the destination did not accept, and resends them until it does."""

import logging
import random
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from amends.domain import bounds
from amends.domain.gate.write_checks import GateSummary
from amends.sdk.delivery.destinations import Connection
from amends.sdk.delivery.spool import Spool

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 5.0
# Keeps a fleet's agents from retrying in step, even if they all seed the `random` module.
_jitter = random.SystemRandom()

log = logging.getLogger(__name__)


class Backlog:
    """Uses its own thread and connection, so that a destination that hangs delays no tool."""

    def __init__(
        self, spool: Spool, connection: Connection, summary: Callable[[], GateSummary]
    ) -> None:
        self._spool, self._connection, self._latest_summary = spool, connection, summary
        self._rejected = Spool(spool.folder / "rejected", address=())
        self._lock, self._last_try = threading.RLock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._in_memory: list[bytes] = []  # Events that could not be spooled either.
        self._in_memory_bytes = 0
        self.failure: Exception | None = None  # The latest failure, until the backlog is sent.

    def add(self, events: Sequence[bytes], cause: Exception, starts: Sequence[bytes]) -> str | None:
        """Spool the events. If that fails, keep them in memory and return the reason.

        `starts` are the reports of writes about to run. Those writes are blocked if spooling
        fails, so their reports are then dropped.
        """
        if not self.failure:
            log.warning("amends: events wait in %s. %s", self._spool.folder, cause)
        self.failure, problem = cause, None
        try:
            self._spool.add(events, self._latest_summary().destination_id)
        except OSError as error:
            problem = f"{self._spool.folder} cannot be written ({error.strerror or error})"
            self._keep_in_memory([event for event in events if event not in starts], problem)
        self.resume()
        return problem

    def keep_rejected(self, events: Sequence[bytes], reasons: Mapping[int, str]) -> None:
        """Save rejects for a person to fix and import, because they describe real effects."""
        if reasons:
            self._rejected.add([events[index] for index in reasons], None)
            log.error(
                "amends: %d events were rejected, and are kept in %s. The first reason: %r",
                *(len(reasons), self._rejected.folder, next(iter(reasons.values()))),
            )

    def resume(self) -> None:
        """Start sending the backlog, including any files that an earlier process left."""
        with self._lock:
            self._last_try.clear()
            if self._thread is None and not self.is_empty():
                thread = threading.Thread(target=self._drain, name="amends-spool", daemon=True)
                with suppress(RuntimeError):  # The interpreter is exiting.
                    thread.start()
                    self._thread = thread

    def finish(self, seconds: float) -> bool:
        """Try once more without delay and then stop. Return whether everything has been sent."""
        self.resume()
        if thread := self._thread:
            self._last_try.set()
            thread.join(seconds)
        return self.is_empty()

    def is_empty(self) -> bool:
        return not self._in_memory and self._spool.is_empty()

    def _drain(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            is_last = self._last_try.is_set()
            has_failed = not self._send_all()
            with self._lock:
                if (is_last and has_failed) or self.is_empty():
                    self.failure, self._thread = self.failure if has_failed else None, None
                    break
            if has_failed:
                self._last_try.wait(_jitter.uniform(pause / 2, pause))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        self._connection.close()

    def _send_all(self) -> bool:
        try:
            with self._connection.use() as destination:
                summary = destination.identify()
            self._spool.drain(summary, self._send)
            while events := self._in_memory[: bounds.SDK_BATCH_EVENTS]:
                self._send(events)
                with self._lock:
                    del self._in_memory[: len(events)]
                    self._in_memory_bytes -= sum(map(len, events))
        except Exception as error:
            level = logging.DEBUG if self.failure else logging.WARNING
            log.log(level, "amends: events still wait in %s. %s", self._spool.folder, error)
            self.failure = error
            return False
        self.failure = None
        return True

    def _send(self, events: Sequence[bytes]) -> None:
        with self._connection.use() as destination:
            reasons = destination.send(events)
        self.keep_rejected(events, reasons)

    def _keep_in_memory(self, events: Sequence[bytes], problem: str) -> None:
        size = sum(map(len, events))
        with self._lock:
            is_first = not self._in_memory
            if fits := self._in_memory_bytes + size <= bounds.SDK_BUFFER_BYTES:
                self._in_memory += events
                self._in_memory_bytes += size
        if events and (is_first or not fits):
            fate = "wait in memory, and are lost if this process exits" if fits else "are lost"
            log.error("amends: %s. Events %s.", problem, fate)
