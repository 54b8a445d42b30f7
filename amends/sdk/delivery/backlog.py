"""What the destination did not take: kept in the spool, and offered again until it does."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from amends.domain import bounds
from amends.domain.gate.write_checks import Notice
from amends.sdk.delivery.destinations import Line
from amends.sdk.delivery.spool import Spool

_PAUSE_SECONDS = 0.2, 5.0

log = logging.getLogger(__name__)


class Backlog:
    """It has a thread and a line of its own, so a destination that hangs holds up no tool."""

    def __init__(self, spool: Spool, line: Line, last_heard: Callable[[], Notice]) -> None:
        self._spool, self._line, self._last_heard = spool, line, last_heard
        self._rejected = Spool(spool.folder / "rejected", address=())
        self._lock, self._hurry = threading.RLock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._unwritten: list[bytes] = []  # What the disk would not take either.
        self._unwritten_bytes = 0
        self.failure: Exception | None = None  # The destination's, until it has caught up.

    def keep(self, events: Sequence[bytes], why: Exception, starts: Sequence[bytes]) -> str | None:
        """Write them to disk, or else say why that failed, and keep them in memory.

        `starts` are those that announce a write. It then does not run, so they are dropped.
        """
        if not self.failure:
            log.warning("amends: events wait in %s. %s", self._spool.folder, why)
        self.failure, problem = why, None
        try:
            self._spool.add(events, self._last_heard().destination_id)
        except OSError as error:
            problem = f"{self._spool.folder} cannot be written ({error.strerror or error})"
            self._keep_in_memory([each for each in events if each not in starts], problem)
        self.resume()
        return problem

    def keep_rejected(self, events: Sequence[bytes], reasons: Mapping[int, str]) -> None:
        """They tell of what has happened, so a person must be able to load them once mended."""
        if reasons:
            self._rejected.add([events[place] for place in reasons], None)
            log.error(
                "amends: %d events were rejected, and are kept in %s. The first reason: %r",
                *(len(reasons), self._rejected.folder, next(iter(reasons.values()))),
            )

    def resume(self) -> None:
        """Start to send what waits, which an earlier process may have left."""
        with self._lock:
            self._hurry.clear()
            if self._thread is None and not self.is_empty():
                thread = threading.Thread(target=self._drain, name="amends-spool", daemon=True)
                with suppress(RuntimeError):  # The interpreter is exiting.
                    thread.start()
                    self._thread = thread

    def finish(self, seconds: float) -> bool:
        """Try once more now and then stop, and say whether all has been sent."""
        self.resume()
        if thread := self._thread:
            self._hurry.set()
            thread.join(seconds)
        return self.is_empty()

    def is_empty(self) -> bool:
        return not self._unwritten and self._spool.is_empty()

    def _drain(self) -> None:
        pause, longest = _PAUSE_SECONDS
        while True:
            is_last = self._hurry.is_set()
            has_failed = not self._send_all()
            with self._lock:
                if (is_last and has_failed) or self.is_empty():
                    self.failure, self._thread = self.failure if has_failed else None, None
                    break
            if has_failed:
                self._hurry.wait(pause)
                pause = min(2 * pause, longest)
        self._line.hang_up()

    def _send_all(self) -> bool:
        try:
            with self._line.open() as destination:
                notice = destination.identify()
            for parcel in self._spool.parcels(notice):
                self._send(parcel.events)
                parcel.discard()
            while events := self._unwritten[: bounds.SDK_BATCH_EVENTS]:
                self._send(events)
                with self._lock:
                    del self._unwritten[: len(events)]
                    self._unwritten_bytes -= sum(map(len, events))
        except Exception as error:
            level = logging.DEBUG if self.failure else logging.WARNING
            log.log(level, "amends: events still wait in %s. %s", self._spool.folder, error)
            self.failure = error
            return False
        self.failure = None
        return True

    def _send(self, events: Sequence[bytes]) -> None:
        with self._line.open() as destination:
            reasons = destination.send(events)
        self.keep_rejected(events, reasons)

    def _keep_in_memory(self, events: Sequence[bytes], problem: str) -> None:
        size = sum(map(len, events))
        with self._lock:
            is_first = not self._unwritten
            if fits := self._unwritten_bytes + size <= bounds.SDK_BUFFER_BYTES:
                self._unwritten += events
                self._unwritten_bytes += size
        if events and (is_first or not fits):
            fate = "wait in memory, and end with this process" if fits else "are lost"
            log.error("amends: %s. Events %s.", problem, fate)
