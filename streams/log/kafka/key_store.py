"""The keys of encrypted records, in a compacted topic with one record for each block of keys."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Protocol

from msgspec import DecodeError, json

from amends.domain import bounds
from amends.domain.erasure import placeholders
from amends.domain.errors import AmendsError
from amends.domain.offsets import KEYS, Partition, Span, Topic
from amends.streams.log.kafka import encryption
from amends.streams.log.kafka.encryption import BLOCK_KEYS, Envelope, KeyBlock, RecordKey
from amends.streams.log.kafka.topic_settings import KEY_FILE_SECONDS
from amends.streams.log.protocol import Batch, PlainRecord, as_placeholder

# A writer takes twice as many keys each time: a busy one seldom waits, and a brief one wastes few.
_FEWEST_TAKEN, _MOST_TAKEN = 16, 64 * BLOCK_KEYS
_COMPACTION_POLL_SECONDS, _CHECK_SECONDS = 1, 10
_FILLER = KeyBlock("filler")

_read_block = json.Decoder(KeyBlock).decode


class KeysLost(AmendsError):
    def __init__(self, partition: Partition, offset: int) -> None:
        super().__init__(
            f"The topic of keys lacks the key of {partition} at offset {offset}, and no erasure "
            "destroyed it. Nothing was skipped. To get the record back, `amends restore` an export "
            "under another AMENDS_PREFIX. To go on without its personal data, run "
            "`amends rebuild --accept-loss`."
        )


class StoredLog(Protocol):
    """A log's records as the brokers store them."""

    async def send(
        self, topic: Topic, values: Sequence[bytes], keys: Sequence[bytes] = ()
    ) -> None: ...

    async def start(self, partition: Partition) -> int: ...

    async def end(self, partition: Partition) -> int: ...

    def read_stored(self, span: Span) -> AsyncIterator[Batch]: ...


class KeyStore:
    """Only a process that decrypts reads the topic. It keeps every block in memory."""

    def __init__(self, log: StoredLog) -> None:
        self._log = log
        self._blocks: dict[str, KeyBlock] = {}  # Each is the merge of all its versions.
        self._outdated: set[str] = set()  # The latest version has a key that another destroyed.
        self._position, self._followed_at = 0, -math.inf
        self._unused: list[RecordKey] = []
        self._to_take, self._taken_before, self._checked_at = _FEWEST_TAKEN, 0, -math.inf
        self._following = asyncio.Lock()
        self._keys_of = lru_cache(256)(lambda block: self._blocks[block].expand())

    async def encrypt(
        self, topic: Topic, values: Sequence[bytes], exactly: bool = False
    ) -> list[bytes]:
        """Return the values to store, once their keys are durable. `exactly` keeps every byte."""
        if isinstance(values, encryption.Encrypted):
            await self._write(values.blocks)
            return values
        records = [placeholders.split(topic, value) for value in values]
        needed = sum(1 for parts in records if parts.personal)
        if needed and self._unused and time.monotonic() > self._checked_at + _CHECK_SECONDS:
            if await self._log.end(KEYS) < self._taken_before:  # The topic was lost, with these.
                self._unused.clear()
            self._checked_at = time.monotonic()
        while len(self._unused) < needed:
            await self._take_keys(max(needed, self._to_take))
        take = self._unused.pop
        return [
            encryption.encrypt(topic, parts, take(), value if exactly else None)
            if parts.personal
            else value
            for parts, value in zip(records, values, strict=True)
        ]

    async def decrypt(self, batch: Batch) -> Batch:
        """Raises KeysLost. A key that another process destroys may work for a moment longer."""
        topic, records = batch.partition.topic, list(batch.records)
        envelopes = [encryption.envelope_of(topic, record.value or b"") for record in records]
        if not (blocks := {envelope.block for envelope in envelopes if envelope}):
            return batch
        is_stale = time.monotonic() > self._followed_at + bounds.ERASURES_CACHE_SECONDS
        if is_stale or not blocks <= self._blocks.keys():
            await self._follow()
        keys = {block: self._keys_of(block) for block in blocks if block in self._blocks}
        for n, envelope in enumerate(envelopes):
            if envelope:
                record = records[n]
                block = self._blocks.get(envelope.block)
                if block is None or 0 < block.lost_ms < record.timestamp:
                    raise KeysLost(batch.partition, record.offset)
                secret = keys[envelope.block].get(envelope.key)
                value = encryption.decrypt(topic, record.value or b"", envelope, secret)
                records[n] = PlainRecord(record.offset, record.timestamp, value)
        return Batch(batch.partition, batch.start, batch.end, records)

    async def destroy(self, envelopes: Iterable[Envelope]) -> None:
        numbers: defaultdict[str, set[int]] = defaultdict(set)
        for envelope in envelopes:
            numbers[envelope.block].add(envelope.key)
        await self._follow()
        known = (self._blocks[block] for block in numbers if block in self._blocks)
        changed = (block for block in known if not numbers[block.id].isdisjoint(block.expand()))
        await self._replace([block.without(numbers[block.id]) for block in changed])

    async def give_up_lost(self, used: Mapping[str, int]) -> bool:
        """`used` has the time of each block's latest record. Return whether any block was lost."""
        await self._follow()
        known = {block: self._blocks.get(block, KeyBlock(block, lost_ms=-1)) for block in used}
        lost = [b for b in used if known[b].lost_ms and known[b].lost_ms < max(1, used[b])]
        await self._replace([KeyBlock(block, lost_ms=max(1, used[block])) for block in lost])
        return bool(lost)

    async def wait_for_compaction(self) -> bool:
        """Return whether the brokers removed the replaced versions of all blocks in time."""
        await self._follow()
        await self._replace([])
        end, deadline = self._position, time.monotonic() + bounds.COMPACTION_SECONDS
        while await self._has_replaced_blocks(end):
            if time.monotonic() > deadline:
                return False
            # Only a closed segment is compacted, and only an append closes one.
            await self._write([_FILLER])
            await asyncio.sleep(_COMPACTION_POLL_SECONDS)
        await asyncio.sleep(2 * KEY_FILE_SECONDS)
        return True

    async def _has_replaced_blocks(self, end: int) -> bool:
        ids = [block.id async for _, block in self._read(0, end) if block != _FILLER]
        return len(set(ids)) < len(ids)

    async def _take_keys(self, count: int) -> None:
        blocks, keys = encryption.new_keys(count)
        await self._write(blocks)
        self._taken_before, self._checked_at = await self._log.end(KEYS), time.monotonic()
        self._to_take = min(2 * count, _MOST_TAKEN)
        self._unused[:0] = reversed(keys)

    async def _replace(self, blocks: Sequence[KeyBlock]) -> None:
        """Read back, since compaction keeps only the later of two concurrent replacements."""
        while blocks := blocks or [self._blocks[block] for block in self._outdated]:
            await self._write(blocks)
            await self._follow()
            blocks = []

    async def _write(self, blocks: Sequence[KeyBlock]) -> None:
        ids = [block.id.encode() for block in blocks]
        await self._log.send(Topic.KEYS, list(map(json.encode, blocks)), ids)

    async def _follow(self) -> None:
        async with self._following:
            began, end = time.monotonic(), await self._log.end(KEYS)
            async for offset, block in self._read(self._position, end):
                merged = self._blocks[block.id] = self._blocks.get(block.id, block).merge(block)
                (self._outdated.discard if merged == block else self._outdated.add)(block.id)
                if not merged.seed:
                    self._keys_of.cache_clear()
                self._position = offset + 1  # So that a caller's timeout loses no progress.
            self._position, self._followed_at = end, began

    async def _read(self, start: int, end: int) -> AsyncIterator[tuple[int, KeyBlock]]:
        start = start or await self._log.start(KEYS)
        async for batch in self._log.read_stored(Span(KEYS, start, end)):
            for record in batch.records:
                try:
                    yield record.offset, _read_block(record.value or b"")
                except DecodeError:  # A record that needs such a block raises KeysLost.
                    continue


def envelopes_in(batch: Batch) -> dict[int, Envelope]:
    topic = batch.partition.topic
    found = ((r.offset, encryption.envelope_of(topic, r.value or b"")) for r in batch.records)
    return {offset: envelope for offset, envelope in found if envelope is not None}


def without_ciphertexts(batch: Batch) -> Batch:
    """Return each record as its placeholder."""
    topic, records = batch.partition.topic, list(batch.records)
    for n, record in enumerate(records):
        if envelope := encryption.envelope_of(topic, stored := record.value or b""):
            value = encryption.decrypt(topic, stored, envelope, None)
            records[n] = PlainRecord(record.offset, record.timestamp, value)
        else:
            records[n] = as_placeholder(record, batch.partition)
    return Batch(batch.partition, batch.start, batch.end, records)
