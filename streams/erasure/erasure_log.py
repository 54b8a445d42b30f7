"""The erasures topic. Whatever erases a record of the log first lists it there."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import replace

from amends.domain import bounds
from amends.domain.erasure import placeholders
from amends.domain.erasure.entries import ErasureEntry, Removal, encode_erasure, read_erasure
from amends.domain.erasure.erased import Erased
from amends.domain.errors import Unreadable
from amends.domain.offsets import ERASURES, Offsets, Partition, Span
from amends.domain.proof.leaves import EXPIRING_TOPICS
from amends.streams.log.protocol import (
    Batch,
    Log,
    PositionLost,
    as_placeholder,
    batched,
    expired_starts,
)


class ErasureLog:
    def __init__(self, log: Log) -> None:
        self._log, self.erased, self.position = log, Erased(), 0
        self._followed_at, self._following = -math.inf, asyncio.Lock()

    async def follow(self) -> Erased:
        async with self._following:
            began, end = time.monotonic(), await self._log.end(ERASURES)
            async for batch in self._log.read(Span(ERASURES, self.position, end)):
                for record in batch.records:
                    with suppress(Unreadable):  # The projector stores the record as a reject.
                        self.erased.add(read_erasure(record.value or b""), record.offset)
                self.position = batch.end
            self._followed_at = began
        return self.erased

    async def as_of(self, batch: Batch) -> Erased:
        """Return the erasures up to a moment ago, with all that have left a trace in the batch."""
        is_stale = time.monotonic() > self._followed_at + bounds.ERASURES_CACHE_SECONDS
        is_stale |= batch.partition == ERASURES and batch.end > self.position
        if is_stale or any(placeholders.MARK in (r.value or b"") for r in batch.records):
            await self.follow()
        return self.erased

    async def removals(self, start: int) -> tuple[list[Removal], int]:
        """Return retention's entries from an offset on, and the offset after the last."""
        entries, end = [], (await self.follow()).last_removal + 1
        async for batch in self._log.read(Span(ERASURES, start, end)):
            for record in batch.records:
                with suppress(Unreadable):
                    entries.append(read_erasure(record.value or b""))
        return [entry for entry in entries if isinstance(entry, Removal)], end

    async def read(self, span: Span) -> AsyncIterator[Batch]:
        """Like `Log.read`, but what retention has deleted is a batch with no records."""
        partition, position = span.partition, span.start
        while position < span.end:
            try:
                async for batch in self._log.read(Span(partition, position, span.end)):
                    yield batch
                    position = batch.end
                return
            except PositionLost:
                listed = (await self.follow()).removed.first_gap(partition, position)
                end = min(span.end, listed, (await self._log.starts())[partition])
                if end <= position or partition.topic not in EXPIRING_TOPICS:
                    raise
            yield Batch(partition, position, end, [])
            position = end

    async def lost_starts(self) -> Offsets:
        """Return the start of each partition that lacks records which retention has not listed."""
        starts, removed = await expired_starts(self._log), (await self.follow()).removed
        return {p: start for p, start in starts.items() if start > removed.first_gap(p)}

    async def append(self, entry: ErasureEntry) -> None:
        for values in batched(encode_erasure(entry)):
            await self._log.append(ERASURES.topic, values)
        await self.follow()

    async def erase(self, spans: Iterable[Span]) -> dict[Partition, list[int]]:
        """Erase the listed records within the spans. Return those that the log cannot erase."""
        listed: defaultdict[Partition, set[int]] = defaultdict(set)
        for span in spans:
            listed[span.partition] |= self.erased.records.offsets_in(span)
        starts = await self._log.starts() if any(listed.values()) else {}
        readable = {}
        for partition, offsets in listed.items():
            if in_log := [offset for offset in offsets if offset >= starts.get(partition, 0)]:
                readable[partition] = await self._log.erase(partition, in_log)
        return {partition: offsets for partition, offsets in readable.items() if offsets}

    def without_erased(self, batch: Batch) -> Batch:
        """Give each listed record as its placeholder, even if the log cannot erase it."""
        erased = self.erased
        removed = erased.removed.offsets_in(batch) if batch.records else set()
        if not (listed := erased.records.offsets_in(batch) | removed):
            return batch
        records = [
            as_placeholder(r, batch.partition) if r.offset in listed else r for r in batch.records
        ]
        return replace(batch, records=records)
