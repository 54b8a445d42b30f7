"""Takes events from any thread, and has one thread of its own send them in batches."""

import atexit
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple
from weakref import WeakSet

from amends.domain import bounds
from amends.domain.errors import Misuse, NotTaken, Unreadable
from amends.domain.gate.holds import Finished
from amends.sdk.delivery.backlog import Backlog
from amends.sdk.delivery.batches import Asked, Batch, Stored
from amends.sdk.delivery.destinations import Destination, Line
from amends.sdk.delivery.preparation import prepare, prepare_or_raise
from amends.sdk.delivery.spool import Spool
from amends.sdk.gate.controls_cache import ControlsCache

_LINGER_SECONDS = 0.1
_IDLE_SECONDS = 60

log = logging.getLogger(__name__)


class _Awaited(NamedTuple):
    events: tuple[bytes, ...]
    receipt: Stored
    end: Finished | None  # If the last event is news for the book, of a write that asked first.


class _Starting(NamedTuple):
    report: bytes
    may_spool: bool
    receipt: Stored


class _Asking(NamedTuple):
    action: bytes
    receipt: Asked


class Outbox:
    """No method raises. Its thread starts when there is work, and ends after a minute without."""

    def __init__(
        self, connect: Callable[[], Destination], spool: Spool, controls_cache: ControlsCache
    ) -> None:
        self.connect, self._spool, self._controls_cache = connect, spool, controls_cache
        self._line = Line(self.connect)
        self._start_empty()
        self._backlog.resume()
        _outboxes.add(self)

    def _start_empty(self) -> None:
        """Also in a forked child, since what was buffered is its parent's to send."""
        self._buffer: deque[bytes | _Awaited | _Starting | _Asking] = deque()
        self._bytes = 0  # Roughly, since threads add to it without a lock.
        self._wake: SimpleQueue[None] = SimpleQueue()  # Unlike an Event, safe in a signal handler.
        self._starting = threading.RLock()
        self._is_sending = self._is_closed = False
        self._backlog = Backlog(
            self._spool, Line(self.connect), lambda: self._controls_cache.notice
        )

    def put(self, event: bytes) -> None:
        """Buffer an event. It waits only if the buffer is full."""
        self._buffer.append(event)
        self._bytes += len(event)
        is_full = (
            self._bytes > bounds.SDK_BUFFER_BYTES or len(self._buffer) > bounds.SDK_BUFFER_EVENTS
        )
        if is_full or _exiting.is_set():
            self.store().wait()
        elif self._is_closed or not self._is_sending:
            self._start()

    def store(self, *events: bytes, end: Finished | None = None) -> Stored:
        """Send events now, after all that is buffered."""
        self._hurry(_Awaited(events, receipt := Stored(), end))
        return receipt

    def start(self, report: bytes, may_spool: bool) -> Stored:
        """Record a write that is about to run. If the receipt has an error, it must not."""
        self._hurry(_Starting(report, may_spool, receipt := Stored()))
        return receipt

    def ask(self, action: bytes) -> Asked:
        """Ask first, after all that is buffered. That is never spooled."""
        self._hurry(_Asking(action, receipt := Asked()))
        return receipt

    def flush(self) -> bool:
        has_arrived = self._finish()
        self._backlog.resume()
        return has_arrived

    def close(self) -> bool:
        """What is still in the spool is left for the next who records."""
        has_arrived = self._finish()
        self._is_closed = True
        self._wake.put(None)
        self._line.hang_up()
        return has_arrived

    def _hurry(self, entry: _Awaited | _Starting | _Asking) -> None:
        self._buffer.append(entry)
        self._wake.put(None)
        if self._is_closed or not self._is_sending:
            self._start()

    def _finish(self) -> bool:
        if self._buffer or self._is_sending:
            self.store().wait()
        return self._backlog.finish(2 * bounds.SDK_SECONDS)

    def _start(self) -> None:
        _close_at_exit()
        with self._starting:
            self._is_closed = False
            if self._is_sending:
                return
            # Only then is it said to run: a signal handler may come in between, and wait for it.
            with suppress(RuntimeError):  # The interpreter is exiting, or out of threads.
                threading.Thread(target=self._send_until_idle, name="amends", daemon=True).start()
                self._is_sending = True
                return
        self._send_all()

    def _send_until_idle(self) -> None:
        self._backlog.resume()
        worked = time.monotonic()
        while True:
            with suppress(Empty):
                self._wake.get(timeout=_LINGER_SECONDS)
                while True:
                    self._wake.get_nowait()
            if self._buffer:
                self._send_all()
                worked = time.monotonic()
            if self._is_closed or time.monotonic() > worked + _IDLE_SECONDS:
                self._line.hang_up()
                with self._starting:
                    self._is_sending = False  # First, so that nothing slips in unseen.
                    if not self._buffer:
                        return
                    self._is_sending = True

    def _send_all(self) -> None:
        while self._buffer:
            with self._line.busy:
                self._send_batch()

    def _send_batch(self) -> None:
        batch = Batch()
        while self._buffer and not batch.is_full:
            if isinstance(entry := self._buffer.popleft(), bytes):
                self._bytes -= len(entry)
                batch.add(self._prepared(entry))
            elif isinstance(entry, _Starting):
                self._add_start(batch, entry)
            elif isinstance(entry, _Asking):
                self._add_ask(batch, entry)
            else:
                batch.add(self._prepared(*entry.events), entry.receipt, entry.end)
        if not self._buffer:
            self._bytes = 0
        batch.send(self._line, self._backlog)

    def _add_start(self, batch: Batch, start: _Starting) -> None:
        try:
            report = prepare_or_raise(start.report, self._controls_cache.catalog)
        except Exception as error:
            start.receipt.give(NotTaken(_why_unreadable(error)))
        else:
            batch.add_start(report, start.may_spool, start.receipt)

    def _add_ask(self, batch: Batch, asking: _Asking) -> None:
        try:
            batch.add_ask(
                prepare_or_raise(asking.action, self._controls_cache.catalog), asking.receipt
            )
        except Exception as error:
            asking.receipt.give(Misuse(_why_unreadable(error)))

    def _prepared(self, *events: bytes) -> list[bytes]:
        prepared = []
        for event in events:
            try:
                prepared.append(prepare(event, self._controls_cache.catalog))
            except Exception as error:  # It cannot be sent as it is, which may hold a secret.
                log.error("amends: an event is lost to a %s.", type(error).__name__)
        return prepared


def _why_unreadable(error: Exception) -> str:
    why = error if isinstance(error, Unreadable) else type(error).__name__
    return f"It cannot be read as an event: {why}."


_outboxes: WeakSet[Outbox] = WeakSet()
_exiting = threading.Event()
_has_hooks = threading.Event()


def _close_at_exit() -> None:
    """On first use in each process, since multiprocessing clears a child's inherited hooks."""
    if not _has_hooks.is_set():
        _has_hooks.set()
        atexit.register(_close_all)
        if children := sys.modules.get("multiprocessing.util"):  # They exit without atexit.
            children.Finalize(None, _close_all, exitpriority=0)


def _close_all() -> None:
    if not _exiting.is_set():
        _exiting.set()
        for outbox in list(_outboxes):
            if outbox._buffer or not outbox._is_closed:
                outbox.close()


def _in_forked_child() -> None:
    _has_hooks.clear()
    for outbox in _outboxes:
        outbox._start_empty()


os.register_at_fork(after_in_child=_in_forked_child)
atexit.register(_close_all)
