"""Inserts the projector's rows into ClickHouse, in log order and with no gap."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress

import structlog

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.offsets import HOLDS, Offsets, Partition, Span
from amends.domain.roles import Role
from amends.projections.clickhouse.blocks import merge_by_table
from amends.projections.sinks import catalogs
from amends.projections.sinks.positions import Positions
from amends.streams.erasure.erasure_log import ErasureLog
from amends.streams.gate.gate import Gate
from amends.streams.log.protocol import Batch, Log, PositionLost, split_batch
from amends.streams.projector import CatalogAt, ProjectedBatch, project

PEEK_OFFSETS = 10  # Enough to find a record, although transaction markers take up offsets too.

logger = structlog.get_logger()


class ProjectionWriter:
    """Passes each slice that it reads from the log itself to `on_read`, before the insert."""

    def __init__(
        self,
        log: Log,
        gate: Gate,
        positions: Positions,
        catalog: Catalog,
        on_read: Callable[[ProjectedBatch], Awaitable[None]],
    ) -> None:
        self._log, self._gate, self.positions = log, gate, positions
        self._on_read, self.lock = on_read, asyncio.Lock()
        self.erasures, self.is_read_only = ErasureLog(log), False
        self.earlier_catalog: CatalogAt | None = None
        self.use(catalog)

    def use(self, catalog: Catalog) -> None:
        self._catalog = catalog
        # The first insert for a partition checks its history, and records the catalog in use.
        self._checked: set[Partition] = set()

    async def project(self, batch: Batch) -> ProjectedBatch:
        """Make a batch's rows and facts. This blocks the event loop, so keep the batch small."""
        grants = await self._gate.reservations.grants(batch) if batch.partition == HOLDS else {}
        erased = await self.erasures.as_of(batch)
        return project(batch, self._catalog, grants, erased, self.earlier_catalog)

    async def store(self, batches: Iterable[ProjectedBatch]) -> None:
        """Store the batches in one insert. A gap before a batch is first filled from the log."""
        async with self.lock:
            ready: list[ProjectedBatch] = []
            reached = Counter(self._stored)
            for batch in batches:
                if reached[batch.partition] < batch.start:
                    await self._insert(ready)
                    await self.positions.refresh()
                    await self.project_up_to(batch.partition, batch.start)
                    ready, reached = [], Counter(self._stored)
                if reached[batch.partition] < batch.end:
                    ready.append(batch)
                    reached[batch.partition] = batch.end
            await self._insert(ready)

    async def project_up_to(self, partition: Partition, end: int) -> None:
        """Read and store a partition from the stored position on. The caller must have `lock`."""
        async for batch in self.erasures.read(Span(partition, self._stored.get(partition, 0), end)):
            parts = []
            for part in split_batch(batch):
                parts.append(projected := await self.project(part))
                await self._on_read(projected)
                await asyncio.sleep(0)  # Let a server in this process answer requests meanwhile.
            await self._insert(parts)

    async def check_history(self, partition: Partition) -> None:
        """Raise PositionLost if the partition was lost, even if it has regrown since."""
        end, latest_ms = self._stored.get(partition, 0), self.positions.latest_ms(partition)
        if end and end > (await self._log.ends()).get(partition, 0):
            raise PositionLost(partition, end)
        if not latest_ms:
            return
        start = max(end - PEEK_OFFSETS, (await self._log.starts()).get(partition, 0))
        async for batch in self._log.read(Span(partition, start, end)):
            if any(record.timestamp > latest_ms for record in batch.records):
                raise PositionLost(partition, end)

    @property
    def _stored(self) -> Offsets:
        return self.positions.known(Role.PROJECTOR)

    async def _insert(self, batches: Sequence[ProjectedBatch]) -> None:
        if not batches:
            return
        positions = self.positions
        blocks = merge_by_table(b for batch in batches for b in batch.blocks)
        await positions.refresh()  # Raises if the database has lost rows, which would leave a gap.
        ends = {batch.partition: batch.end for batch in batches}
        if unchecked := [partition for partition in ends if partition not in self._checked]:
            for partition in unchecked:
                await self.check_history(partition)
            blocks = [catalogs.block(self._catalog), *blocks]
        latest_ms = {partition: positions.latest_ms(partition) for partition in ends}
        for batch in batches:
            latest_ms[batch.partition] = max(latest_ms[batch.partition], batch.latest_ms)
        if not self.is_read_only:
            for late in filter(None, (batch.late for batch in batches)):
                await self.erasures.append(late)
            await self.erasures.erase(batches)
        await positions.store(Role.PROJECTOR, ends, blocks, latest_ms)
        self._checked.update(ends)
        logger.debug("projected", up_to={str(partition): end for partition, end in ends.items()})


class InsertBuffer:
    """Combines batches into one insert, which costs about the same for one row as for thousands.
    Its one consumer takes them at most every `seconds`, unless the buffer is full."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._waiting: list[ProjectedBatch] = []
        self._bytes, self._due = 0, 0.0
        self._changed = asyncio.Event()

    async def put(self, batch: ProjectedBatch) -> None:
        """Add a batch, after waiting for space if the buffer is full."""
        await self._wait_until(lambda: not self._is_full())
        self._waiting.append(batch)
        self._bytes += sum(len(block.data) for block in batch.blocks)
        self._changed.set()

    def hurry(self, seconds: float = 0) -> None:
        """Let the next insert start within `seconds`, because a caller is waiting for it."""
        self._due = min(self._due, asyncio.get_running_loop().time() + seconds)
        self._changed.set()

    async def take(self) -> list[ProjectedBatch]:
        """Wait until an insert is due and there is a batch. Return all batches, oldest first."""
        while not self._is_full() and asyncio.get_running_loop().time() < self._due:
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._due):
                    await self._changed.wait()
        await self._wait_until(lambda: bool(self._waiting))
        batches, self._waiting, self._bytes = self._waiting, [], 0
        self._due = asyncio.get_running_loop().time() + self._seconds
        self._changed.set()
        return batches

    async def _wait_until(self, is_met: Callable[[], bool]) -> None:
        while not is_met():
            self._changed.clear()
            await self._changed.wait()

    def _is_full(self) -> bool:
        return self._bytes >= bounds.INSERT_BUFFER_BYTES
