"""What amends needs of a log. SQLite and Kafka both provide it."""

import time
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple, Protocol, TypeVar

from amends.domain import bounds
from amends.domain.erasure import placeholders
from amends.domain.errors import AmendsError, Unavailable
from amends.domain.events import cloudevents
from amends.domain.offsets import CRITICAL_TOPICS, PROJECTED_TOPICS, Offsets, Partition, Span, Topic

T = TypeVar("T")

OPEN_TRANSACTION = "Some events cannot be read until a producer ends its open transaction."
_NEARBY_OFFSETS = 200  # Reading this many unwanted records costs less than another read.
FAILED_APPEND_SECONDS = 10  # How long a log counts as not writable after an append has failed.


class Record(Protocol):
    """A record of the log. Kafka's also have `headers`, as pairs of a name and bytes."""

    @property
    def offset(self) -> int: ...

    @property
    def timestamp(self) -> int:
        """When the log received it, in epoch milliseconds."""

    @property
    def value(self) -> bytes | None: ...


@dataclass(frozen=True)
class Batch(Span):
    """All the records of a span. There may be none, because offsets can have gaps."""

    records: Sequence[Record]


# Stands for a gap in a restored log, or for a dropped record, so that others keep their offsets.
FILLER = b'{"amends_version":1,"type":"gap"}'


class PlainRecord(NamedTuple):
    """A record with no headers."""

    offset: int
    timestamp: int
    value: bytes


# Appends records to a partition, keeping their offsets and times. The offsets must have no gap.
Put = Callable[[Partition, Sequence[PlainRecord]], Awaitable[None]]


Preparer = Callable[[Topic, Sequence[bytes]], Sequence[bytes]]


def unchanged(topic: Topic, values: Sequence[bytes]) -> Sequence[bytes]:
    return values


class PositionLost(AmendsError):
    def __init__(self, partition: Partition, position: int) -> None:
        is_cut = partition.topic in CRITICAL_TOPICS and not position  # A rebuild cannot help.
        super().__init__(
            f"The log no longer holds {partition} at offset {position}, which is needed. Nothing "
            "was skipped. To get the events back, `amends restore` an export under another "
            "AMENDS_PREFIX."
            + ("" if is_cut else " To go on without them, run `amends rebuild --accept-loss`.")
        )


class Stalled(Unavailable):
    """A role or a transaction that the caller is waiting for makes no progress."""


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
        """Identifies the log, so that no database mixes the events of two logs.

        On Kafka it names the cluster, and the prefix tells that cluster's ledgers apart.
        """

    @property
    def preparer(self) -> Preparer:
        """A function that does the processor's share of an `append` beforehand, in any process."""

    async def append(self, topic: Topic, values: Sequence[bytes]) -> None:
        """Append values in order to one partition, which is the same while this log is open.

        Once this returns, the values are durable and `ends` includes them. If it raises, some may
        still have been stored, so a retry can store them twice. Readers must allow for that.
        """

    async def check_writable(self) -> None:
        """Raise an AmendsError if an append would probably fail. This adds no record."""

    async def starts(self) -> Offsets:
        """Return each partition's first offset, which is 0 unless records were deleted."""

    async def ends(self) -> Offsets:
        """Return how far each partition of the ledger's topics can be read now."""

    async def acknowledged(self) -> Offsets:
        """Like `ends`, but including the records that an open transaction hides from readers."""

    async def end(self, partition: Partition) -> int:
        """Like `ends`, for one partition and at less cost."""

    def read(self, span: Span) -> AsyncIterator[Batch]:
        """Yield batches that cover the span exactly. The span must not reach past `ends`.

        The members of a record's JSON may have changed their order, and an erased record is a
        placeholder. Raises PositionLost if the span's start is no longer in the log.
        """

    def read_placeholders(self, span: Span) -> AsyncIterator[Batch]:
        """Like `read`, but in small batches, and with each record as its placeholder."""

    async def erase(self, partition: Partition, offsets: Collection[int]) -> list[int]:
        """Make these records read as their placeholders from now on. Repeating this is harmless.

        Return the offsets of those that stay readable, because Kafka has them unencrypted.
        """

    async def drop(self, span: Span) -> None:
        """Give back the space of erased records, as far as this log can. A partition keeps its end.

        A span from offset 0 moves the partition's start. Any other may then read as fillers.
        """

    async def purge(self) -> bool:
        """Remove from the log's files what `erase` has left there. Return whether that is done."""

    async def retention(self, topic: Topic) -> timedelta | None:
        """Return the age by which the log itself deletes a record, or None if it never does."""

    async def give_up_lost_keys(self) -> bool:
        """Treat the records whose keys are lost as erased. Return whether there were any."""

    def restoring(
        self, ends: Offsets, digest: str, disposable: Offsets
    ) -> AbstractAsyncContextManager[Put]:
        """Yield a function that fills an empty log up to `ends`. `digest` identifies the export.

        A log whose ends are exactly `disposable` is emptied first, and any other with records
        raises NotEmpty. No command sees a partial restore.
        """


class LastAppend:
    """Remembers a failed append, because some causes show in no other way.

    It forgets after a while, because a server that is not ready gets no events to try again with.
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


def message_bytes(record: Record, partition: Partition) -> bytes:
    """Return a record's message, with the envelope of a binary CloudEvent from its headers."""
    raw, headers = record.value or b"", getattr(record, "headers", None)
    if not headers or partition.topic not in (Topic.ACTIONS, Topic.UNDOS):
        return raw
    # Escape invalid bytes, because replacing them would give different requests the same id.
    fields = {k.lower(): (v or b"").decode(errors="backslashreplace") for k, v in headers}
    attributes = {name[3:]: value for name, value in fields.items() if name.startswith("ce_")}
    is_binary = cloudevents.is_binary(fields.get("content-type", ""), attributes)
    return cloudevents.to_structured(attributes, raw) if is_binary else raw


def as_placeholder(record: Record, partition: Partition) -> PlainRecord:
    value = placeholders.placeholder(partition.topic, message_bytes(record, partition))
    return PlainRecord(record.offset, record.timestamp, value)


async def expired_starts(log: Log) -> Offsets:
    """Return the first offset of each projected partition whose start has been deleted.

    Raises PositionLost for decisions, holds or erasures. ControlsLog deals with lost controls.
    """
    starts = (await log.starts()).items()
    cut = {p: start for p, start in starts if start and p.topic in PROJECTED_TOPICS}
    for partition in cut:
        if partition.topic in CRITICAL_TOPICS:
            raise PositionLost(partition, 0)
    return cut


async def read_at(
    read: Callable[[Span], AsyncIterator[Batch]], partition: Partition, offsets: Collection[int]
) -> AsyncIterator[Batch]:
    """Yield batches that have only the records at these offsets."""
    wanted, spans = set(offsets), list[list[int]]()
    for offset in sorted(wanted):
        if not spans or offset > spans[-1][1] + _NEARBY_OFFSETS:
            spans.append([offset, offset])
        spans[-1][1] = offset + 1
    for start, end in spans:
        async for batch in read(Span(partition, start, end)):
            records = [record for record in batch.records if record.offset in wanted]
            yield Batch(partition, batch.start, batch.end, records)


def split_batch(batch: Batch, max_records: int | None = None) -> Iterator[Batch]:
    """Split a batch into slices that are quick to process and cover its span exactly."""
    start, first, size = batch.start, 0, 0
    for count, record in enumerate(batch.records[:-1], 1):
        size += len(record.value or b"")
        if count - first >= (max_records or bounds.SLICE_EVENTS) or size >= bounds.SLICE_BYTES:
            yield Batch(batch.partition, start, record.offset + 1, batch.records[first:count])
            start, first, size = record.offset + 1, count, 0
    yield Batch(batch.partition, start, batch.end, batch.records[first:])


def batched(
    values: Iterable[T], measure: Callable[[Any], int] = len, max_size: int | None = None
) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for value in values:
        batch.append(value)
        size += measure(value)
        if len(batch) >= bounds.BATCH_EVENTS or size >= (max_size or bounds.BATCH_BYTES):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
