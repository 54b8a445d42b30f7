"""Accepts events from any thread, and sends them in batches from one background thread."""

import atexit
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from weakref import WeakSet

from amends.domain import bounds
from amends.domain.errors import Misuse, NotStored, Unreadable
from amends.domain.gate.holds import HoldFinished
from amends.sdk.delivery.backlog import Backlog
from amends.sdk.delivery.batches import Batch, HoldReceipt, SendReceipt
from amends.sdk.delivery.destinations import Connection, Destination
from amends.sdk.delivery.preparation import prepare, prepare_or_raise
from amends.sdk.delivery.receipts import sleep_until_woken
from amends.sdk.delivery.spool import Spool
from amends.sdk.gate.controls_cache import ControlsCache

_LINGER_SECONDS = 0.1
_IDLE_SECONDS = 60

log = logging.getLogger(__name__)


class Outbox:
    """No method raises. The thread starts when there is work, and ends after an idle minute."""

    def __init__(
        self, connect: Callable[[], Destination], spool: Spool, controls_cache: ControlsCache
    ) -> None:
        self.connect, self._spool, self._controls = connect, spool, controls_cache
        self._connection = Connection(connect)
        self._reset()
        self._backlog.resume()
        _outboxes.add(self)

    def _reset(self) -> None:
        """A forked child is reset too, because its parent sends what was buffered."""
        # An entry is a buffered event, or a function that adds an awaited one to a batch.
        self._queue: deque[bytes | Callable[[Batch], None]] = deque()
        self._bytes = 0  # Approximate, because threads add to it without a lock.
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._thread_lock = threading.RLock()
        self._has_thread = self._is_closed = False
        self._backlog = Backlog(
            self._spool, Connection(self.connect), lambda: self._controls.summary
        )

    def buffer(self, event: bytes) -> None:
        """Queue an event. This blocks only if the buffer is full or the process is exiting."""
        self._queue.append(event)
        self._bytes += len(event)
        is_too_large = self._bytes > bounds.SDK_BUFFER_BYTES
        if is_too_large or len(self._queue) > bounds.SDK_BUFFER_EVENTS or _exiting.is_set():
            self.send().wait()
        elif self._is_closed or not self._has_thread:
            self._start_thread()

    def send(self, *events: bytes, end: HoldFinished | None = None) -> SendReceipt:
        """Send events without delay, after everything that is buffered."""
        receipt = SendReceipt()
        self._queue_and_wake(lambda batch: batch.add(self._prepare_all(*events), receipt, end))
        return receipt

    def send_start(self, report: bytes, may_spool: bool) -> SendReceipt:
        """Record a write that is about to run. If the receipt has an error, it must not run."""
        self._queue_and_wake(partial(self._add_start, report, may_spool, receipt := SendReceipt()))
        return receipt

    def request_hold(self, report: bytes) -> HoldReceipt:
        """Ask the gate, after everything that is buffered. A hold request is never spooled."""
        self._queue_and_wake(partial(self._add_hold, report, receipt := HoldReceipt()))
        return receipt

    def flush(self) -> bool:
        is_all_sent = self._finish()
        self._backlog.resume()
        return is_all_sent

    def close(self) -> bool:
        """Flush and disconnect. What is left in the spool is sent by the next user of it."""
        is_all_sent = self._finish()
        self._is_closed = True
        self._wake.put(None)
        self._connection.close()
        return is_all_sent

    def _queue_and_wake(self, entry: Callable[[Batch], None]) -> None:
        self._queue.append(entry)
        self._wake.put(None)
        if self._is_closed or not self._has_thread:
            self._start_thread()

    def _finish(self) -> bool:
        if self._queue or self._has_thread:
            self.send().wait()
        return self._backlog.finish(2 * bounds.SDK_SECONDS)

    def _start_thread(self) -> None:
        _close_at_exit()
        with self._thread_lock:
            self._is_closed = False
            if self._has_thread:
                return
            # Set the flag last, or a signal handler could wait for a thread that has not started.
            with suppress(RuntimeError):  # The interpreter is exiting, or out of threads.
                threading.Thread(target=self._send_until_idle, name="amends", daemon=True).start()
                self._has_thread = True
                return
        self._send_all()

    def _send_until_idle(self) -> None:
        self._backlog.resume()
        last_sent = time.monotonic()
        while True:
            sleep_until_woken(self._wake, _LINGER_SECONDS)
            if self._queue:
                self._send_all()
                last_sent = time.monotonic()
            if self._is_closed or time.monotonic() > last_sent + _IDLE_SECONDS:
                self._connection.close()
                with self._thread_lock:
                    self._has_thread = False  # Before the check, so that no new entry is missed.
                    if not self._queue:
                        return
                    self._has_thread = True

    def _send_all(self) -> None:
        while self._queue:
            with self._connection.lock:
                self._next_batch().send(self._connection, self._backlog)

    def _next_batch(self) -> Batch:
        batch = Batch()
        while self._queue and not batch.is_full:
            if isinstance(entry := self._queue.popleft(), bytes):
                self._bytes -= len(entry)
                batch.add(self._prepare_all(entry))
            else:
                entry(batch)
        if not self._queue:
            self._bytes = 0
        return batch

    def _add_start(self, report: bytes, may_spool: bool, receipt: SendReceipt, to: Batch) -> None:
        try:
            to.add_start(prepare_or_raise(report, self._controls.catalog), may_spool, receipt)
        except Exception as error:
            receipt.resolve(NotStored(_why_unreadable(error)))

    def _add_hold(self, report: bytes, receipt: HoldReceipt, to: Batch) -> None:
        try:
            to.add_hold(prepare_or_raise(report, self._controls.catalog), receipt)
        except Exception as error:
            receipt.resolve(Misuse(_why_unreadable(error)))

    def _prepare_all(self, *events: bytes) -> list[bytes]:
        prepared = []
        for event in events:
            try:
                prepared.append(prepare(event, self._controls.catalog))
            except Exception as error:  # Drop it, because unredacted it may contain a secret.
                log.error("amends: an event is lost to a %s.", type(error).__name__)
        return prepared


def _why_unreadable(error: Exception) -> str:
    why = error if isinstance(error, Unreadable) else type(error).__name__
    return f"It cannot be read as an event: {why}."


_outboxes: WeakSet[Outbox] = WeakSet()
_exiting = threading.Event()
_has_exit_hooks = threading.Event()


def _close_at_exit() -> None:
    """Register the exit hooks in each process, because multiprocessing clears inherited ones."""
    if not _has_exit_hooks.is_set():
        _has_exit_hooks.set()
        atexit.register(_close_all)
        if util := sys.modules.get("multiprocessing.util"):  # Its children exit without atexit.
            util.Finalize(None, _close_all, exitpriority=0)


def _close_all() -> None:
    if not _exiting.is_set():
        _exiting.set()
        for outbox in list(_outboxes):
            if outbox._queue or not outbox._is_closed:
                outbox.close()


def _in_forked_child() -> None:
    _has_exit_hooks.clear()
    for outbox in _outboxes:
        outbox._controls.reset_polling()
        outbox._reset()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
atexit.register(_close_all)
