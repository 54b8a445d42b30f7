"""Turns the body of a request into events and rejects. This runs in a child process."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from amends.app.ingest.loader import BatchBuilder, EventBatch
from amends.domain import bounds
from amends.domain.access.tokens import TokenHolder
from amends.domain.catalog.model import Catalog
from amends.domain.errors import TooLarge, Unreadable, quoted
from amends.domain.events.models import CallAsked, Event, UndoReported, UndoRequested
from amends.domain.events.parser import canonical_fields, normalise
from amends.domain.offsets import Topic
from amends.formats.bodies import RequestBody, parse_otlp_request, read_events
from amends.formats.items import Item
from amends.formats.spans.buffer import SpanBuffer
from amends.formats.spans.trees import RecentSpans
from amends.streams.log.protocol import Preparer

_catalog, _spans = Catalog(), RecentSpans()


class Refusal(TypedDict):
    index: int
    reason: str


class ReadBody(NamedTuple):
    batch: EventBatch
    refusals: list[Refusal]


class PreparedBody(NamedTuple):
    appends: list[tuple[Topic, Sequence[bytes]]]
    accepted: int
    refusals: list[Refusal]


def start_process() -> None:
    """Make this process end with its parent and no sooner, so that open requests can finish."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def use_catalog(pickled_catalog: bytes) -> None:
    global _catalog
    _catalog = pickle.loads(pickled_catalog)


def prepare(
    for_log: Preparer, sender: TokenHolder, body: RequestBody, is_trace: bool
) -> PreparedBody:
    batch, refusals = read(sender, body, is_trace)
    appends = [(topic, for_log(topic, values)) for topic, values in batch.appends()]
    return PreparedBody(appends, len(batch.events), refusals)


def read(sender: TokenHolder, body: RequestBody, is_trace: bool) -> ReadBody:
    builder = BatchBuilder(_catalog, partial(_read_event, sender))
    source, indexes = f"HTTP from {sender.name}", count()
    refusals: list[Refusal] = []

    def add(item: Item) -> bool:
        """Add a record of this body, and return whether it was accepted."""
        if (index := next(indexes)) == bounds.BODY_EVENTS:
            raise TooLarge(f"The body has more than {bounds.BODY_EVENTS:,} events.")
        if reject := builder.add(source, item):
            refusals.append(Refusal(index=index, reason=reject.reason))
        if builder.size > bounds.LOADED_BODY_BYTES:
            raise TooLarge(
                f"The body comes to over {bounds.LOADED_BODY_BYTES // bounds.MB} MB of events "
                "and rejects. Send smaller batches."
            )
        return not reject

    if is_trace:
        _read_spans(sender, parse_otlp_request(body), add)
    else:
        for item in read_events(body):
            add(item)
    return ReadBody(builder.finish(), refusals)


def _read_spans(sender: TokenHolder, request: dict[str, Any], add: Callable[[Item], bool]) -> None:
    trees = _spans.of(sender)
    spans = SpanBuffer(_catalog, trees, sender.default_tenant)
    try:
        spans.add(request)
        for item in spans.finish(is_last=False):
            if not add(item):
                spans.note_rejected()
    except Exception:
        trees.forget_last_delivery()  # Nothing of this request is stored.
        raise
    finally:
        _spans.shrink()


def _read_event(sender: TokenHolder, data: object) -> Event:
    if sender.tenants and isinstance(data, dict):
        data = sender.with_tenant(canonical_fields(data))
    event = normalise(data, _catalog)
    if not sender.may_access(event.tenant_id):
        raise Unreadable(f"tenant_id: the token is not for {quoted(event.tenant_id)}")
    if type(event) is CallAsked and event.reply_id:
        raise Unreadable("reply_id: a server answers at /v1/call-writes, and not in the log")
    if type(event) is UndoRequested or type(event) is UndoReported:
        # A sender can put any name in `by`, so also record whose token was used.
        token = f" (token {sender.name})"
        is_other = event.by and event.by != sender.name
        event.by = f"{event.by:.{bounds.ID_CHARS - len(token)}}{token}" if is_other else sender.name
    return event


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
