"""What amends needs of a log. SQLite and Kafka both provide it."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from amends.domain import bounds
from amends.domain.errors import AmendsError, Unavailable
from amends.domain.events import cloudevents
from amends.domain.offsets import KEPT_TOPICS, PROJECTED_TOPICS, Offsets, Partition, Span, Topic

T = TypeVar("T")

OPEN_TRANSACTION = "Some events cannot be read until a producer ends its open transaction."
FAILED_APPEND_SECONDS = 10  # How long a log counts as not writable after an append has failed.


class Record(Protocol):
    """Kafka's also have `headers`, as pairs of a name and bytes."""

    @property
    def offset(self) -> int: ...

    @property
    def timestamp(self) -> int:
        """When the log received it, in epoch milliseconds."""

    @property
    def value(self) -> bytes | None: ...


@dataclass(frozen=True)
class Batch(Span):
    """All the records of a span. Offsets may have gaps, so there may be none."""

    records: Sequence[Record]


# Stands in a restored log where the first had a gap, so that every record keeps its offset.
FILLER = b'{"amends_version":1,"type":"gap"}'


class Stored(NamedTuple):
    """A record with no headers."""

    offset: int
    timestamp: int
    value: bytes


# Appends records to a partition with their offsets and times. Those leave no gap.
Put = Callable[[Partition, Sequence[Stored]], Awaitable[None]]


class PositionLost(AmendsError):
    def __init__(self, partition: Partition, position: int) -> None:
        is_cut = partition.topic in KEPT_TOPICS and not position  # Nothing can go on without it.
        super().__init__(
            f"The log no longer holds {partition} at offset {position}, which is needed. Nothing "
            "was skipped. To get the events back, `amends restore` an export under another "
            "AMENDS_PREFIX."
            + ("" if is_cut else " To go on without them, run `amends rebuild --accept-loss`.")
        )


class Stalled(Unavailable):
    """What has to be waited for is behind, and is not moving."""


class NotEmpty(AmendsError):
    def __init__(self, what: object) -> None:
        super().__init__(
            f"{what} already holds a ledger, and only an empty one can be restored into. Nothing "
            "was changed. Use another AMENDS_DATA or AMENDS_PREFIX."
        )


class Log(Protocol):
    """Append-only topics. Any method may raise Unavailable."""

    @property
    def id(self) -> str:
        """Tells this log from every other, so that no projection mixes two.

        On Kafka it names the cluster, and the prefix tells that cluster's ledgers apart.
        """

    async def append(self, topic: Topic, values: Sequence[bytes]) -> None:
        """Add values, in order, to one partition: the same for as long as this log is open.

        Once it returns they are durable, and `ends` includes them. If it raises, some may still
        have been stored, so a retry can store them twice. Readers must allow for that.
        """

    async def check_writable(self) -> None:
        """Raises an AmendsError if an append would probably fail. It adds no record."""

    async def starts(self) -> Offsets:
        """Where each partition begins. That is at 0, unless records have been deleted."""

    async def ends(self) -> Offsets:
        """How far every partition of the ledger's topics can be read, as of now."""

    async def acknowledged(self) -> Offsets:
        """As `ends`, but beyond any open transaction, which holds back the records after it."""

    async def end(self, partition: Partition) -> int:
        """As `ends`, for one partition and at less cost."""

    def read(self, span: Span) -> AsyncIterator[Batch]:
        """Yield batches that cover the span exactly. It must not reach past `ends`.

        Raises PositionLost if the start is no longer in the log.
        """

    def restoring(
        self, ends: Offsets, digest: str, disposable: Offsets
    ) -> AbstractAsyncContextManager[Put]:
        """Fill an empty log up to `ends`, with the export that `digest` names.

        A log whose ends are exactly those in `disposable` is emptied first. No command sees a part
        of the restore. Raises NotEmpty.
        """


class LastAppend:
    """Remembers a failed append, since some causes show in no other way.

    It forgets after a while: a server that is not ready gets no events to try again with.
    """

    def __init__(self) -> None:
        self._failed_at = float("-inf")

    @contextmanager
    def watched(self) -> Iterator[None]:
        try:
            yield
        except BaseException:  # A caller's timeout arrives as a cancellation.
            self._failed_at = time.monotonic()
            raise
        self._failed_at = float("-inf")

    def check(self) -> None:
        if time.monotonic() < self._failed_at + FAILED_APPEND_SECONDS:
            raise Unavailable("The last append to the log has failed.")


def message(record: Record, partition: Partition) -> bytes:
    """All that a record says. A CloudEvent in binary mode has its envelope in the headers."""
    raw, headers = record.value or b"", getattr(record, "headers", None)
    if not headers or partition.topic not in (Topic.ACTIONS, Topic.UNDOS):
        return raw
    fields = {name.lower(): (value or b"").decode(errors="replace") for name, value in headers}
    is_structured = fields.get("content-type", "").lower().startswith("application/cloudevents")
    if is_structured or not ("ce_specversion" in fields or "ce_type" in fields):
        return raw
    attributes = {name[3:]: value for name, value in fields.items() if name.startswith("ce_")}
    return cloudevents.structured(attributes, raw)


async def expired(log: Log) -> Offsets:
    """Where each projected partition begins that retention has cut.

    Decisions and holds must never be cut. A loss of controls is the switchboard's to deal with.
    """
    starts = (await log.starts()).items()
    cut = {p: start for p, start in starts if start and p.topic in PROJECTED_TOPICS}
    for partition in cut:
        if partition.topic in KEPT_TOPICS:
            raise PositionLost(partition, 0)
    return cut


def in_parts(batch: Batch, max_records: int | None = None) -> Iterator[Batch]:
    """Slices of a batch that cover it exactly, each of which is quick to deal with."""
    start, first, size = batch.start, 0, 0
    for count, record in enumerate(batch.records[:-1], 1):
        size += len(record.value or b"")
        if count - first >= (max_records or bounds.SLICE_EVENTS) or size >= bounds.SLICE_BYTES:
            yield Batch(batch.partition, start, record.offset + 1, batch.records[first:count])
            start, first, size = record.offset + 1, count, 0
    yield Batch(batch.partition, start, batch.end, batch.records[first:])


def batched(values: Iterable[T], measure: Callable[[Any], int] = len) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for value in values:
        batch.append(value)
        size += measure(value)
        if len(batch) >= bounds.BATCH_EVENTS or size >= bounds.BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
