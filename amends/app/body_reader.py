"""Turns the body of a request into events and rejects. It runs in a process of its own."""

import multiprocessing
import os
import pickle
import signal
import threading
from typing import NamedTuple

from typing_extensions import TypedDict

from amends.app.loading import Load, Loaded
from amends.formats.bodies import Body, events_in, spans_in
from amends.ledger import limits
from amends.ledger.catalog import Catalog
from amends.ledger.causes import Causes
from amends.ledger.errors import TooLarge, Unreadable, quoted
from amends.ledger.events import Event, UndoReported, UndoRequested
from amends.ledger.normalise import normalise
from amends.ledger.tokens import Holder

_catalog, _causes = Catalog(), Causes()


class Refusal(TypedDict):
    index: int
    reason: str


class Read(NamedTuple):
    loaded: Loaded
    refusals: list[Refusal]


def begin(pickled_catalog: bytes) -> None:
    """The process ends with its parent and no sooner, so that requests in hand are finished."""
    global _catalog
    _catalog = pickle.loads(pickled_catalog)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def read(sender: Holder, body: Body, is_trace: bool) -> Read:
    """A trace has no way to name a cause, so its causes are inferred."""
    load = Load(
        _catalog,
        lambda data: _from(sender, normalise(data, _catalog)),
        _causes if is_trace else None,
    )
    source, refusals = f"HTTP from {sender.name}", []
    for index, item in enumerate(spans_in(body) if is_trace else events_in(body)):
        if index == limits.BODY_EVENTS:
            raise TooLarge(f"The body has more than {limits.BODY_EVENTS:,} events.")
        if reject := load.add(source, item):
            refusals.append(Refusal(index=index, reason=reject.reason))
    return Read(load.finish(), refusals)


def _from(sender: Holder, event: Event) -> Event:
    if not sender.reaches(event.tenant_id):
        raise Unreadable(f"tenant_id: the token is not for {quoted(event.tenant_id)}")
    if (type(event) is UndoRequested or type(event) is UndoReported) and not event.by:
        event.by = sender.name
    return event


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
