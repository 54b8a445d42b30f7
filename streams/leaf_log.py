"""Reads and writes the checkpoints topic. It only follows the other topics, and no writer waits."""

import asyncio
from collections.abc import AsyncIterator, Callable
from itertools import groupby, islice
from operator import attrgetter
from weakref import WeakKeyDictionary

from amends.domain import bounds
from amends.domain.errors import Unavailable
from amends.domain.offsets import CHECKPOINTS, Offsets, Span
from amends.domain.proof.leaves import (
    EXPIRING_TOPICS,
    Cut,
    Leaf,
    LeafHasher,
    Leaves,
    encode_entry,
    read_entry,
)
from amends.projections.sinks.log_rows import clamp_ms
from amends.streams.log.protocol import (
    FILLER,
    Batch,
    Log,
    PlainRecord,
    PositionLost,
    message_bytes,
)
from amends.streams.log.sqlite_log import SqliteLog


class _Follower:
    """What this process has read of a log's checkpoints topic."""

    def __init__(self) -> None:
        self.leaves, self.lock = Leaves(), asyncio.Lock()
        self._last: PlainRecord | None = None

    async def follow(self, log: Log) -> None:
        end = await log.end(CHECKPOINTS)
        if last := self._last:
            span = Span(CHECKPOINTS, last.offset, min(end, last.offset + 1))
            if [records async for records in read_present(log, span) if records] != [[last]]:
                self.leaves, self._last = Leaves(), None  # A restore has replaced the topic.
        start = self._last.offset + 1 if self._last else 0
        async for records in read_present(log, Span(CHECKPOINTS, start, end)):
            for record in records:
                self.leaves.add(read_entry(record.value))
                self._last = record


_followers: WeakKeyDictionary[Log, _Follower] = WeakKeyDictionary()


async def update_leaves(log: Log) -> Leaves:
    """Append leaves for all that the log has now, and return every leaf that counts.

    Any number of processes may do this at once. If the log has not grown, nothing is appended.
    """
    follower = _followers.setdefault(log, _Follower())
    async with follower.lock:
        ends, starts = await log.ends(), await log.starts()
        await follower.follow(log)
        while entries := await _next_entries(log, follower.leaves, ends, starts):
            await log.append(CHECKPOINTS.topic, [encode_entry(entry) for entry in entries])
            await follower.follow(log)
        return follower.leaves


def expired_by_broker(log: Log, starts: Offsets) -> Offsets:
    """Return the starts that Kafka's own retention may have set. The embedded log has none."""
    if isinstance(log, SqliteLog):
        return {}
    return {p: start for p, start in starts.items() if p.topic in EXPIRING_TOPICS}


async def read_present(log: Log, span: Span) -> AsyncIterator[list[PlainRecord]]:
    """Yield the records that a span still has, as an export has them."""
    async for batch in _read_around_losses(log, log.read, span):
        records = (
            PlainRecord(r.offset, clamp_ms(r.timestamp), message_bytes(r, span.partition))
            for r in batch.records
        )
        yield [record for record in records if record.value != FILLER]


async def _read_around_losses(
    log: Log, read: Callable[[Span], AsyncIterator[Batch]], span: Span
) -> AsyncIterator[Batch]:
    partition = span.partition
    if span.start >= span.end:
        return
    first = (await log.starts()).get(partition, 0)
    spans = [Span(partition, max(span.start, first), span.end)]
    while spans:
        start, end = (rest := spans.pop()).start, rest.end
        try:
            async for batch in read(rest):
                yield batch
                start = batch.end
        except PositionLost:
            if (await log.starts()).get(partition, 0) != first:
                raise Unavailable(f"Records of {partition} expired meanwhile. Try again.") from None
            # The embedded log refuses a batch from which a row was deleted, so read around it.
            if (middle := (start + end) // 2) > start:
                spans += [Span(partition, middle, end), Span(partition, start, middle)]


async def _next_entries(
    log: Log, leaves: Leaves, ends: Offsets, starts: Offsets
) -> list[Leaf | Cut]:
    """Return a bounded amount of work, so that little is lost to an interruption or a race."""
    entries: list[Leaf | Cut] = [
        Cut(1, str(partition), start)
        for partition, start in expired_by_broker(log, starts).items()
        if start > leaves.cuts.get(partition, 0)
    ]
    spans = islice(leaves.lacking(ends, starts), bounds.LEAVES_AT_ONCE)
    for partition, adjacent in groupby(spans, attrgetter("partition")):
        hashers, index = [LeafHasher(span) for span in adjacent], 0
        whole = Span(partition, hashers[0].span.start, hashers[-1].span.end)
        async for batch in _read_around_losses(log, log.read_placeholders, whole):
            for record in batch.records:
                while record.offset >= hashers[index].span.end:
                    index += 1
                if record.value != FILLER:
                    hashers[index].add(
                        record.offset, clamp_ms(record.timestamp), record.value or b""
                    )
            await asyncio.sleep(0)  # Let a server answer requests meanwhile.
        entries += [hasher.leaf() for hasher in hashers]
    return entries
