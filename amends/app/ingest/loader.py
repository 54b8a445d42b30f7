"""Collects records into a batch for the log. Each record becomes an event or a reject."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events.models import Event, encode
from amends.domain.events.rejects import Reject, without_secrets
from amends.domain.events.truncation import encode_with_stubs
from amends.domain.offsets import Topic
from amends.formats.items import Item
from amends.streams.log.protocol import Log, batched


class EventBatch(NamedTuple):
    events: list[bytes]
    rejects: list[bytes]

    def appends(self) -> Iterator[tuple[Topic, Sequence[bytes]]]:
        for topic, values in ((Topic.ACTIONS, self.events), (Topic.REJECTS, self.rejects)):
            yield from ((topic, batch) for batch in batched(values))

    async def store(self, log: Log) -> None:
        """Append the events and the rejects. All are durable once this returns."""
        for topic, values in self.appends():
            await log.append(topic, values)


class BatchBuilder:
    """Builds one batch. `read` turns a record into an event, or raises Unreadable to reject it."""

    def __init__(
        self, catalog: Catalog, read: Callable[[object], Event], default_tool: str | None = None
    ) -> None:
        self._catalog, self._read, self._default_tool = catalog, read, default_tool
        self._rejected_bytes = 0
        self.event_bytes = 0  # Before shortening, because the whole event was in memory.
        self.events: list[bytes] = []
        self._rejects: list[bytes] = []

    @property
    def size(self) -> int:
        return self.event_bytes + self._rejected_bytes

    @property
    def is_full(self) -> bool:
        count = len(self.events) + len(self._rejects)
        return self.size >= bounds.BATCH_BYTES or count >= bounds.BATCH_EVENTS

    def add(self, source: str, item: Item) -> Reject | None:
        try:
            if item.problem:
                raise Unreadable(item.problem)
            whole = encode(event := self._read(item.data))
            fits = len(whole) <= bounds.EVENT_BYTES
            self.events.append(whole if fits else encode_with_stubs(event))
        except Unreadable as error:
            raw = without_secrets(item.raw(), self._catalog, self._default_tool)
            reject = Reject.of(raw, f"{source}, {item.place}", str(error), datetime.now(UTC))
            self._rejects.append(reject.model_dump_json().encode())
            self._rejected_bytes += len(self._rejects[-1])
            return reject
        self.event_bytes += len(whole)
        return None

    def finish(self) -> EventBatch:
        return EventBatch(self.events, self._rejects)
