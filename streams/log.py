"""What amends needs of a log. SQLite and Kafka both provide it."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from amends.ledger import limits
from amends.ledger.errors import AmendsError
from amends.ledger.places import Offsets, Partition, Span, Topic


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


class PositionLost(AmendsError):
    def __init__(self, partition: Partition, position: int) -> None:
        super().__init__(
            f"The log no longer holds {partition} at offset {position}, where the projection "
            "stands. Nothing was skipped. Restore the topic, or start a new ledger with another "
            "AMENDS_PREFIX."
        )


class Log(Protocol):
    """Append-only topics. Any method may raise Unavailable."""

    @property
    def id(self) -> str:
        """Tells this log from every other, so that no projection mixes two."""

    async def append(self, topic: Topic, values: Sequence[bytes]) -> None:
        """Add values, in order, to one partition: the same for as long as this log is open.

        Once it returns they are durable, and `ends` includes them. If it raises, some may still
        have been stored, so a retry can store them twice. Readers must allow for that.
        """

    async def ends(self) -> Offsets:
        """The end of every partition of every topic, as of now."""

    async def end(self, partition: Partition) -> int:
        """As `ends`, for one partition and at less cost."""

    def read(self, span: Span) -> AsyncIterator[Batch]:
        """Yield batches that cover the span exactly. It must not reach past `ends`.

        Raises PositionLost if the start is no longer in the log.
        """


def batched(values: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for value in values:
        batch.append(value)
        size += len(value)
        if len(batch) >= limits.BATCH_EVENTS or size >= limits.BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
