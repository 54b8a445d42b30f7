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

from amends.ledger import limits
from amends.ledger.catalog import Catalog
from amends.ledger.controls import Rules
from amends.ledger.decisions import Origin
from amends.ledger.gate import Notice, frozen_by
from amends.sdk.destinations import Destination, Line
from amends.sdk.receipts import Receipt

_IDLE_SECONDS = 60
_ORIGINS_REMEMBERED = 10_000

log = logging.getLogger(__name__)


class Word(NamedTuple):
    """What the gate says to a write."""

    frozen: str | None
    must_ask: bool


class Hearing:
    """A thread of its own listens, from the first write until a minute after the last."""

    def __init__(self, connect: Callable[[], Destination], catalog: Catalog) -> None:
        self._connect, self._own = connect, Notice.of(Rules(), catalog)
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
                word = Word(None, False)
            else:
                freeze = Rules(freezes=notice.freezes).freeze_on(origin)
                asks = notice.must_ask(origin) or self._own.must_ask(origin)
                word = Word(frozen_by(freeze) if freeze else None, asks)
            words[origin, is_unclassified] = word
        return word

    def stop(self) -> None:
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
            if self._waiting or time.monotonic() < self._wanted + _IDLE_SECONDS:
                self._hear()
                with suppress(Empty):
                    self._wake.get(timeout=limits.HEARING_SECONDS)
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
        except Exception as error:
            if not self.failure:
                log.warning("amends: cannot hear of new freezes and limits. %s", error)
            self.failure = error
        else:
            if notice != self._heard[0]:
                self._heard = notice, {}
            self.failure, self._good_until = None, asked + limits.OBEY_SECONDS
        if self.failure or time.monotonic() < self._good_until:  # It will do for latecomers too.
            waiting += [self._waiting.popleft() for _ in range(len(self._waiting))]
        for receipt in waiting:
            receipt.give(None)


_hearings: WeakSet[Hearing] = WeakSet()


def _in_forked_child() -> None:
    for hearing in _hearings:
        hearing._start_deaf()


os.register_at_fork(after_in_child=_in_forked_child)
