"""Caches the freezes and limits, so that a write that matches none needs no request to the gate."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import catalog_in_force
from amends.domain.errors import Misuse, Refused
from amends.domain.gate.controls import GateRules
from amends.domain.gate.write_checks import GateSummary, describe_freeze
from amends.domain.undo.decisions import Origin
from amends.sdk.delivery.destinations import Connection, Destination
from amends.sdk.delivery.receipts import Receipt, sleep_until_woken
from amends.sdk.gate.saved_summaries import SavedSummary, SummaryFile

_IDLE_SECONDS = 60
_MAX_CACHED_CHECKS = 10_000

log = logging.getLogger(__name__)


class GateCheck(NamedTuple):
    frozen: str | None  # Who froze the write, and why.
    needs_hold: bool  # A limit, an approval or a recorded replay applies.
    is_read: bool = False  # The agent has no class for the tool, and the ledger says class 0.


class ControlsCache:
    """A background thread polls the ledger, from the first write until a minute after the last."""

    def __init__(
        self, connect: Callable[[], Destination], catalog: Catalog, file: SummaryFile
    ) -> None:
        self._connect, self._file = connect, file
        self._local_summary = GateSummary.of(GateRules(), catalog)
        self.catalog = self._local_catalog = catalog  # The ledger's catalog replaces an empty one.
        self.has_tried = self.is_refused = False
        self._fetched_at = float("-inf")  # In epoch seconds, since it may be another process's.
        # One tuple, so that no thread pairs a new summary with the checks made from an old one.
        self._state: tuple[GateSummary, dict[tuple[Origin, bool], GateCheck]] = (GateSummary(), {})
        self.reset_polling()

    def reset_polling(self) -> None:
        """A forked child is reset too, and keeps its parent's gate summary."""
        self.failure: Exception | None = None  # The error of the latest poll.
        self._fresh_until = self._last_used = 0.0
        self._waiting: deque[Receipt[None]] = deque()
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._thread_lock, self._has_thread = threading.RLock(), False
        self._connection = Connection(self._connect)

    def refresh_if_stale(self, even_in_outage: bool = False) -> Receipt[None] | None:
        """Return a receipt for the next poll, unless the cache is fresh or the last poll failed."""
        self._last_used = now = time.monotonic()
        if now < self._fresh_until and self._has_thread:
            return None
        if self.failure and self._has_thread and not even_in_outage:
            return None
        self._waiting.append(receipt := Receipt[None]())
        self._wake.put(None)
        self._start_thread()
        return receipt

    @property
    def is_in_outage(self) -> bool:
        return self.failure is not None and time.monotonic() >= self._fresh_until

    @property
    def is_expired(self) -> bool:
        """Whether an outage has lasted so long that a high-risk write must not use the cache."""
        return self.is_in_outage and not -1 < time.time() - self._fetched_at < bounds.OUTAGE_SECONDS

    @property
    def summary(self) -> GateSummary:
        return self._state[0]

    def check(self, origin: Origin, is_unclassified: bool) -> GateCheck:
        """Check a write against the cached gate summary, without blocking."""
        summary, checks = self._state
        if (check := checks.get((origin, is_unclassified))) is None:
            if len(checks) >= _MAX_CACHED_CHECKS:
                checks.clear()
            check = checks[origin, is_unclassified] = self._check(summary, origin, is_unclassified)
        return check

    def stop(self) -> None:
        """Once this returns, nothing is polled or saved until the next write."""
        self._last_used = float("-inf")
        self._wake.put(None)
        self._connection.close()

    def _check(self, summary: GateSummary, origin: Origin, is_unclassified: bool) -> GateCheck:
        local = self._local_summary
        if is_unclassified and origin.tool in summary.reads and origin.tool not in local.tools:
            return GateCheck(None, False, is_read=True)
        if origin.tenant_id == "default":
            origin = origin._replace(tenant_id=summary.default_tenant or "default")
        freeze = GateRules(freezes=summary.freezes).freeze_on(origin)
        needs_hold = summary.must_ask(origin) or local.must_ask(origin)
        return GateCheck(describe_freeze(freeze) if freeze else None, needs_hold)

    def _start_thread(self) -> None:
        with self._thread_lock:
            if self._has_thread:
                return
            with suppress(RuntimeError):  # The interpreter is exiting, or out of threads.
                threading.Thread(target=self._keep_polling, name="amends-gate", daemon=True).start()
                self._has_thread = True
                return
        self._poll()

    def _keep_polling(self) -> None:
        while True:
            with self._connection.lock:  # So that `stop` waits for a poll that has begun.
                is_used = bool(self._waiting) or time.monotonic() < self._last_used + _IDLE_SECONDS
                if is_used:
                    self._poll()
            if is_used:
                sleep_until_woken(self._wake, bounds.CONTROLS_POLL_SECONDS)
                continue
            self._connection.close()
            with self._thread_lock:
                self._has_thread = False  # Before the check, so that no new waiter is missed.
                if not self._waiting:
                    return
                self._has_thread = True

    def _poll(self) -> None:
        waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
        try:
            with self._connection.use() as destination:
                started, summary = time.monotonic(), destination.fetch_summary()
            self._update(SavedSummary(summary), time.time())
        except Exception as error:
            if not self.failure:
                log.warning("amends: cannot read the current freezes and limits. %s", error)
            self._fall_back_to_file(error)
            self.failure = error
        else:
            self._file.save(SavedSummary(summary))
            self.failure, self._fresh_until = None, started + bounds.CONTROLS_VALID_SECONDS
        self.has_tried = True
        # Writes that began to wait during the poll can use its result too, unless it is stale.
        if self.failure or time.monotonic() < self._fresh_until:
            waiting += [self._waiting.popleft() for _ in range(len(self._waiting))]
        for receipt in waiting:
            receipt.resolve(None)

    def _update(self, latest: SavedSummary, fetched_at: float) -> None:
        if latest.summary != self.summary:
            self.catalog = catalog_in_force(self._local_catalog, latest.summary.catalog)
            self._state = latest.summary, {}
        self._fetched_at, self.is_refused = fetched_at, latest.is_refused

    def _fall_back_to_file(self, failure: Exception) -> None:
        """Use the newest summary that any process saved. Save a refusal, so no outage lifts it."""
        if (saved := self._file.load()) and saved[1] > self._fetched_at:
            with suppress(Misuse):  # Its catalog comes from a newer release.
                self._update(*saved)
        if isinstance(failure, Refused):
            self.is_refused = True
            self._file.save(SavedSummary(self.summary, is_refused=True))
