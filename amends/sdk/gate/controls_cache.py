"""Keeps the freezes and limits at hand, so that a write which none concerns makes no call."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple
from weakref import WeakSet

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import in_force
from amends.domain.errors import Misuse, Refused
from amends.domain.gate.controls import Rules
from amends.domain.gate.write_checks import Notice, frozen_by
from amends.domain.undo.decisions import Origin
from amends.sdk.delivery.destinations import Destination, Line
from amends.sdk.delivery.receipts import Receipt
from amends.sdk.gate.saved_notices import Heard, SavedNotice

_IDLE_SECONDS = 60
_ORIGINS_REMEMBERED = 10_000

log = logging.getLogger(__name__)


class Word(NamedTuple):
    """What the gate says to a write."""

    frozen: str | None
    must_ask: bool
    is_read: bool = False  # The agent has no class for the tool, and the ledger says class 0.


class ControlsCache:
    """A thread of its own listens, from the first write until a minute after the last."""

    def __init__(
        self, connect: Callable[[], Destination], catalog: Catalog, saved: SavedNotice
    ) -> None:
        self._connect, self._own, self._saved = connect, Notice.of(Rules(), catalog), saved
        self.catalog = self._own_catalog = catalog  # With no file, it is the ledger's once heard.
        self.has_tried = self.is_refused = False
        self._heard_at = float("-inf")  # In epoch seconds, since it may be another process's.
        self._heard: tuple[Notice, dict[tuple[Origin, bool], Word]] = (Notice(), {})
        self._start_deaf()
        _hearings.add(self)

    def _start_deaf(self) -> None:
        """Also in a forked child, which keeps what its parent had heard."""
        self.failure: Exception | None = None  # Of the latest try.
        self._good_until = self._wanted = 0.0
        self._waiting: deque[Receipt[None]] = deque()
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._starting, self._is_listening = threading.RLock(), False
        self._line = Line(self._connect)

    def news(self, insist: bool = False) -> Receipt[None] | None:
        """What to wait for, if what it has heard is too old.

        Once a try has failed, only those who `insist` wait for the next.
        """
        self._wanted = now = time.monotonic()
        if now < self._good_until and self._is_listening:
            return None
        if self.failure and self._is_listening and not insist:
            return None
        self._waiting.append(receipt := Receipt[None]())
        self._wake.put(None)
        self._start()
        return receipt

    @property
    def is_deaf(self) -> bool:
        return self.failure is not None and time.monotonic() >= self._good_until

    @property
    def is_out_of_date(self) -> bool:
        """Whether an outage has lasted so long that a grave write must not rely on old news."""
        return self.is_deaf and not -1 < time.time() - self._heard_at < bounds.OUTAGE_SECONDS

    @property
    def notice(self) -> Notice:
        return self._heard[0]

    def word(self, origin: Origin, is_unclassified: bool) -> Word:
        """By what it has heard last. A server may know that an unclassified tool only reads."""
        notice, words = self._heard
        if (word := words.get((origin, is_unclassified))) is None:
            if len(words) >= _ORIGINS_REMEMBERED:
                words.clear()
            if (
                is_unclassified
                and origin.tool in notice.reads
                and origin.tool not in self._own.tools
            ):
                word = Word(None, False, is_read=True)
            else:
                tenant = notice.default_tenant if origin.tenant_id == "default" else None
                meant = origin._replace(tenant_id=tenant or origin.tenant_id)
                freeze = Rules(freezes=notice.freezes).freeze_on(meant)
                asks = notice.must_ask(meant) or self._own.must_ask(meant)
                word = Word(frozen_by(freeze) if freeze else None, asks)
            words[origin, is_unclassified] = word
        return word

    def stop(self) -> None:
        """Once it returns, nothing more is asked or saved until the next write."""
        self._wanted = float("-inf")
        self._wake.put(None)
        self._line.hang_up()

    def _start(self) -> None:
        with self._starting:
            if self._is_listening:
                return
            with suppress(RuntimeError):  # The interpreter is exiting, or out of threads.
                threading.Thread(target=self._listen, name="amends-gate", daemon=True).start()
                self._is_listening = True
                return
        self._hear()

    def _listen(self) -> None:
        while True:
            with self._line.busy:  # So that `stop` waits for a try that has begun.
                is_wanted = bool(self._waiting) or time.monotonic() < self._wanted + _IDLE_SECONDS
                if is_wanted:
                    self._hear()
            if is_wanted:
                with suppress(Empty):
                    self._wake.get(timeout=bounds.CONTROLS_POLL_SECONDS)
                    while True:
                        self._wake.get_nowait()
                continue
            self._line.hang_up()
            with self._starting:
                self._is_listening = False  # First, so that nobody slips in unseen.
                if not self._waiting:
                    return
                self._is_listening = True

    def _hear(self) -> None:
        waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
        try:
            with self._line.open() as destination:
                asked, notice = time.monotonic(), destination.hear()
            self._take(Heard(notice), time.time())
        except Exception as error:
            if not self.failure:
                log.warning("amends: cannot hear of new freezes and limits. %s", error)
            self._fall_back(error)
            self.failure = error
        else:
            self._saved.save(Heard(notice))
            self.failure, self._good_until = None, asked + bounds.OBEY_SECONDS
        self.has_tried = True
        if self.failure or time.monotonic() < self._good_until:  # It will do for latecomers too.
            waiting += [self._waiting.popleft() for _ in range(len(self._waiting))]
        for receipt in waiting:
            receipt.give(None)

    def _take(self, heard: Heard, at: float) -> None:
        if heard.notice != self._heard[0]:
            self.catalog = in_force(self._own_catalog, heard.notice.catalog)
            self._heard = heard.notice, {}
        self._heard_at, self.is_refused = at, heard.is_refused

    def _fall_back(self, failure: Exception) -> None:
        """Go by what any process on this machine heard last. A refusal lasts into an outage."""
        if (saved := self._saved.load()) and saved[1] > self._heard_at:
            with suppress(Misuse):  # Its catalog is of a later amends.
                self._take(*saved)
        if isinstance(failure, Refused):
            self.is_refused = True
            self._saved.save(Heard(self._heard[0], is_refused=True))


_hearings: WeakSet[ControlsCache] = WeakSet()


def _in_forked_child() -> None:
    for controls_cache in _hearings:
        controls_cache._start_deaf()


os.register_at_fork(after_in_child=_in_forked_child)
