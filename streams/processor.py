"""Keeps a state store up to date, from the projectors' facts or else from the log itself."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.offsets import (
    AGENT_TOPICS,
    DECISIONS,
    ERASURES,
    FACT_TOPICS,
    Offsets,
    Partition,
    Span,
    count_behind,
)
from amends.domain.roles import Role, ends_read_by
from amends.streams.decision_log import DecisionLog
from amends.streams.log.protocol import OPEN_TRANSACTION, Log, Stalled, split_batch
from amends.streams.projection_writer import ProjectionWriter
from amends.streams.state.facts import Facts
from amends.streams.state.state import State
from amends.streams.state.updates import apply_facts

_FEW_EVENTS = 200  # Parsing this many again is quicker than waiting for their facts.
_FACTS_OVERDUE_SECONDS = 0.5
_FIRST_STRIDE = 5000  # Events per partition to parse from the log when facts are overdue.
_TRANSACTION_POLL_SECONDS = 0.1


class Processor:
    """Applies the log to the store, whose offsets are always those of the log's own topics.

    So facts that are late, lost or repeated cost only time: any gap is parsed from the log.
    """

    def __init__(
        self,
        log: Log,
        state: State,
        writer: ProjectionWriter,
        prepare: Callable[[], Awaitable[None]],
    ) -> None:
        """`prepare` runs before the store's first use, and when the catalog or store changes."""
        self.log, self.state = log, state
        self._writer, self._prepare = writer, prepare
        self.decisions = DecisionLog(log, state)
        self.decisions.listeners.append(self._notify)
        self.gets_facts = False  # Whether projectors deliver facts as events arrive.
        self.decisions_end: int | None = None  # As last seen by a Kafka consumer, if one runs.
        self._prepared_for: tuple[Catalog | None, str] = (None, "")  # With the store's identity.
        self._preparing = asyncio.Lock()
        self._users: set[asyncio.Task[object] | None] = set()
        self._user_left = asyncio.Event()
        self._reading: defaultdict[Partition, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._updated = asyncio.Event()

    @asynccontextmanager
    async def open_state(self) -> AsyncIterator[State]:
        async with self.state.store.opened():
            if (task := asyncio.current_task()) in self._users:
                yield self.state
                return
            self.state.refresh()
            async with self._preparing:
                while not self._is_prepared():
                    while self._users:  # Preparing may empty the store while they use it.
                        self._user_left.clear()
                        await self._user_left.wait()
                    catalog = self.state.catalog
                    await self._prepare()
                    self._prepared_for = catalog, self.state.progress.identity
            self._users.add(task)
            try:
                yield self.state
            finally:
                self._users.remove(task)
                self._user_left.set()

    @property
    def events_applied(self) -> int:
        """The number of events in the store when this process last had it open."""
        return sum(self.state.progress.offsets.values())

    def lag(self, ends: Offsets) -> int:
        """Count the events before `ends` that the store lacked when this process last had it."""
        return count_behind(ends_read_by(Role.DECIDER, ends), self.state.progress.offsets)

    async def has_decisions_after(self, offset: int) -> bool:
        """Ask the log and not the store, so as not to take the store from another process."""
        end = self.decisions_end
        return (await self.log.end(DECISIONS) if end is None else end) > offset

    async def receive_facts(self, facts: Facts) -> None:
        async with self.open_state() as state:
            await self._read(facts.partition, facts.start)
            await self._read_removed(facts)
            if state.offset(facts.partition) < facts.end:
                self._apply(facts)

    @property
    def is_preparing(self) -> bool:
        return self._preparing.locked()

    async def reach(self, ends: Offsets, seconds: float = math.inf) -> bool:
        """Apply the log up to `ends`, which must be readable. Return False if the projectors are
        still working through a backlog after `seconds`."""
        async with self.open_state() as state:
            agent_ends = {p: end for p, end in ends.items() if p.topic in FACT_TOPICS}
            deadline, stride = time.monotonic() + seconds, _FIRST_STRIDE
            while self.gets_facts and self.lag(agent_ends) > _FEW_EVENTS:
                if time.monotonic() > deadline:
                    return False
                if not await self._wait_for_facts(agent_ends):
                    # Read only a part, because the projectors will parse it all again later.
                    for partition, end in agent_ends.items():
                        await self._read(partition, min(end, state.offset(partition) + stride))
                    stride *= 2
            for partition, end in agent_ends.items():
                await self._read(partition, end)
            # An erasure after `ends` may have restated a record that was just skipped.
            await self._read(ERASURES, self._writer.erasures.position)
            await self.decisions.follow(ends.get(DECISIONS, 0))
            return True

    async def reach_all_acknowledged(self) -> None:
        """The barrier: apply every event that the log has acknowledged to anyone by now."""
        target, deadline = await self.log.acknowledged(), time.monotonic() + bounds.STALL_SECONDS
        while self.lag(target):
            ends = await self.log.ends()
            await self.reach({p: min(end, ends.get(p, 0)) for p, end in target.items()})
            if self.lag(target) and time.monotonic() > deadline:
                raise Stalled(OPEN_TRANSACTION)
            if self.lag(target):
                await asyncio.sleep(_TRANSACTION_POLL_SECONDS)

    async def wait_for_update(self, seconds: float | None = None) -> None:
        """Wait until another task has applied a slice of the log, or for `seconds` at most."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._updated.wait()

    async def _wait_for_facts(self, ends: Offsets) -> bool:
        """Wait briefly for facts that bring the store nearer to `ends`. Return whether any came."""
        lag, deadline = self.lag(ends), time.monotonic() + _FACTS_OVERDUE_SECONDS
        while self.lag(ends) == lag and time.monotonic() < deadline:
            await self.wait_for_update(deadline - time.monotonic())
        return self.lag(ends) < lag

    def _is_prepared(self) -> bool:
        """Another process that shares the store may have refilled it for a different catalog."""
        (catalog, identity), progress = self._prepared_for, self.state.progress
        is_same = catalog is self.state.catalog and identity == progress.identity
        return is_same and progress.is_filled

    async def _read(self, partition: Partition, end: int) -> None:
        if self.state.offset(partition) >= end:
            return
        async with self._reading[partition]:
            unread = Span(partition, self.state.offset(partition), end)
            async for batch in self._writer.erasures.read(unread):
                for part in split_batch(batch):
                    if self.state.offset(partition) < part.end:
                        facts = (await self._writer.project(part)).facts
                        await self._read_removed(facts)
                        if self.state.offset(partition) < part.end:
                            self._apply(facts)
                if self.state.offset(partition) >= end:
                    return

    async def _read_removed(self, facts: Facts) -> None:
        """Read up to the records that the facts remove, so that none is applied afterwards."""
        ends = await self.log.ends() if facts.removed else {}
        for partition, edges in SpanSet(facts.removed).edges.items():
            end = min(edges[-1], ends.get(partition, 0))
            if partition == DECISIONS:
                await self.decisions.follow(end)
            elif partition.topic in AGENT_TOPICS:
                await self._read(partition, end)

    def _apply(self, facts: Facts) -> None:
        ends = {facts.partition: facts.end}
        apply_facts(self.state, facts, ends, ends)
        self._notify()

    def _notify(self) -> None:
        updated, self._updated = self._updated, asyncio.Event()
        updated.set()
