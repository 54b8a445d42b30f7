"""Where events go, and a connection to there that is safe across `fork`."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol
from weakref import WeakSet

from amends.app.settings import Settings
from amends.domain.actions.action import Key
from amends.domain.catalog.model import Catalog
from amends.domain.events.models import CallAsked
from amends.domain.gate.holds import Grant
from amends.domain.gate.write_checks import Notice
from amends.domain.undo.decisions import Undos
from amends.domain.undo.promises import Standing


class Destination(Protocol):
    """One thread's connection. Any method may raise Unavailable, and none takes long to."""

    def send(self, events: Sequence[bytes]) -> dict[int, str]:
        """Once it returns they are durable. It says which are known to be rejects, and why."""

    def identify(self) -> Notice:
        """A notice that says at least which ledger this is, and which tenant a token supplies."""

    def hear(self) -> Notice:
        """The freezes and limits, as of now."""

    def ask(self, actions: Sequence[bytes]) -> list[Grant | Exception]:
        """Take room for each and record it, in one step."""

    def tell(self, ends: Sequence[bytes]) -> None:
        """Give the book news of writes that asked, where no worker may be there to see it."""

    def follow(
        self, keys: Sequence[Key], in_words: Callable[[Key, Undos], Standing]
    ) -> list[Standing]:
        """How undos stand now. `in_words` serves a destination that has only the decisions."""

    def writes(self, question: CallAsked) -> list[Standing]:
        """The answer, as of all that the ledger has acknowledged to anyone."""

    def close(self) -> None: ...


def address_of(settings: Settings) -> tuple[str, ...]:
    """What leads to the ledger. A token is made for one ledger, and outlasts a server's URL."""
    if settings.url:
        return settings.url.rstrip("/"), *filter(None, [settings.token])
    if settings.kafka:
        return (f"{settings.kafka}/{settings.prefix}",)
    return (str(settings.log_path),)


def connector(settings: Settings, catalog: Catalog) -> Callable[[], Destination]:
    """Only the client that the settings call for is imported."""
    if settings.url:
        from amends.sdk.delivery.server_destination import ToServer

        return partial(ToServer, settings.url, settings.token)
    from amends.sdk.delivery.log_destination import ToLog

    return partial(ToLog, settings, catalog)


class Line:
    """Connects when it must, and hangs up after a failure and before every fork.

    A child that shared a socket would garble it. One that inherited an open SQLite file would
    believe that it held its parent's locks, and lose what it wrote once the parent had gone.
    """

    def __init__(self, connect: Callable[[], Destination]) -> None:
        self._connect = connect
        self._destination: Destination | None = None
        self.busy = threading.RLock()  # A fork waits for whoever holds it.
        with _registering:
            _lines.add(self)

    @contextmanager
    def open(self) -> Iterator[Destination]:
        with self.busy:
            try:
                self._destination = self._destination or self._connect()
                yield self._destination
            except BaseException:
                self.hang_up()
                raise

    def hang_up(self) -> None:
        with self.busy:
            destination, self._destination = self._destination, None
            if destination:
                with suppress(Exception):
                    destination.close()


_lines: WeakSet[Line] = WeakSet()
_registering = threading.RLock()
_held: list[Line] = []


def _before_fork() -> None:
    _registering.acquire()
    _held[:] = _lines
    for line in _held:
        line.busy.acquire()
        line.hang_up()


def _after_fork() -> None:
    while _held:
        _held.pop().busy.release()
    _registering.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
