"""What the SDK needs from a server or a log, and a connection that is safe across `fork`."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol
from weakref import WeakSet

from amends.domain.actions.action import Key
from amends.domain.events.models import CallAsked
from amends.domain.gate.holds import Grant
from amends.domain.gate.write_checks import GateSummary
from amends.domain.undo.decisions import Undos
from amends.domain.undo.promises import Standing

Describe = Callable[[Key, Undos], Standing]


class Destination(Protocol):
    """A client for one thread at a time. Any method may time out, and raise Unavailable."""

    def send(self, events: Sequence[bytes]) -> dict[int, str]:
        """Store events durably. Return the reason for each known reject, by its index."""

    def identify(self) -> GateSummary:
        """Return a summary with at least the ledger's id and the token's tenant."""

    def fetch_summary(self) -> GateSummary:
        """Return the current freezes and limits."""

    def request_holds(self, actions: Sequence[bytes]) -> list[Grant | Exception]:
        """Pass each action through the gate, which reserves and records it in one step."""

    def report_outcomes(self, outcomes: Sequence[bytes]) -> None:
        """Update the reservations of admitted writes, in case no worker is running to do so."""

    def undo_statuses(self, keys: Sequence[Key], describe: Describe) -> list[Standing]:
        """Return each action's undo status. A log has only decisions, and so uses `describe`."""

    def call_writes(self, question: CallAsked) -> list[Standing]:
        """Answer the question, counting every event that the ledger has acknowledged."""

    def close(self) -> None: ...


class Connection:
    """Connects on first use, and disconnects after a failure and before every fork.

    A child that shared a socket would garble the traffic. A child that inherited an open SQLite
    file would assume that it had its parent's locks, and lose its writes once the parent exited.
    """

    def __init__(self, connect: Callable[[], Destination]) -> None:
        self._connect = connect
        self._destination: Destination | None = None
        self.lock = threading.RLock()  # A fork waits for this lock.
        with _registry_lock:
            _connections.add(self)

    @contextmanager
    def use(self) -> Iterator[Destination]:
        with self.lock:
            try:
                self._destination = self._destination or self._connect()
                yield self._destination
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        with self.lock:
            destination, self._destination = self._destination, None
            if destination:
                with suppress(Exception):
                    destination.close()


_connections: WeakSet[Connection] = WeakSet()
_registry_lock = threading.RLock()
_locked_for_fork: list[Connection] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    _locked_for_fork[:] = _connections
    for connection in _locked_for_fork:
        connection.lock.acquire()
        connection.close()


def _after_fork() -> None:
    while _locked_for_fork:
        _locked_for_fork.pop().lock.release()
    _registry_lock.release()


if hasattr(os, "fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
