"""Brings the projector and the decider up to date: runs them here, or waits for other workers."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Literal

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import AmendsError
from amends.domain.offsets import DECISIONS, FACT_TOPICS, HOLDS, Offsets, Span, count_behind
from amends.domain.roles import STREAM_ROLES, Role, ends_read_by
from amends.projections.clickhouse import generations
from amends.projections.clickhouse.database import Database
from amends.projections.sinks.log_rows import time_from_ms
from amends.projections.sinks.positions import Positions
from amends.streams import refill
from amends.streams.decider import Decider
from amends.streams.gate.gate import Gate
from amends.streams.log.protocol import OPEN_TRANSACTION, Log, PositionLost, Stalled
from amends.streams.processor import Processor
from amends.streams.projection_writer import PEEK_OFFSETS, ProjectionWriter
from amends.streams.projector import ProjectedBatch
from amends.streams.publisher import publish
from amends.streams.state.folders import StoreFolders
from amends.streams.state.state import Queue, State

# A stored position that moves with each chunk of a plan, while the decider's stays at the seal.
PLAN_PROGRESS = "plans"

_ROUNDS = 5  # Each round stores the decisions that the round before it made.
_STEP_SECONDS = 1
_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 0.3


class Pipeline:
    """Runs the roles in `own_roles` on demand, and waits for other processes to run the rest.

    Two processes may run the same role: repeated rows are harmless, and the log settles races.
    """

    def __init__(
        self,
        log: Log,
        database: Database,
        gate: Gate,
        stores: StoreFolders,
        catalog: Catalog,
        own_roles: Collection[Role],
    ) -> None:
        self.log, self.database, self.gate, self._stores = log, database, gate, stores
        self.catalog, self.own_roles = catalog, own_roles
        self.positions = Positions(database, log.id)
        self.is_elected: Callable[[], bool] = lambda: False  # As a fleet's active decider.
        # Tells a projector that runs as a Faust agent that a caller is waiting for these ends.
        self.hurry_projector: Callable[[Offsets], None] = lambda ends: None

        self.writer = ProjectionWriter(log, gate, self.positions, catalog, self._feed_store)
        store = stores.store(database.name)
        state = State(store, catalog)
        self.processor = Processor(log, state, self.writer, self._prepare_store)
        # Processes that share a store also share its tasks, so any of them may do the tasks.
        self.decider = Decider(
            self.processor, gate, lambda: store.is_shared or self.runs(Role.DECIDER)
        )
        self._is_audit = False
        self._settled: Offsets = {}  # The rows show every consequence of the log up to here.
        self._locks = {Role.PROJECTOR: self.writer.lock, Role.DECIDER: asyncio.Lock()}

    def runs(self, role: Role) -> bool:
        return role in self.own_roles or (role is Role.DECIDER and self.is_elected())

    def after_rebuild(self, database: Database) -> "Pipeline":
        """Release this pipeline's store, and return a pipeline on a rebuilt database."""
        self._stores.release(self.database.name)
        return self._with_database(database, self.own_roles)

    @asynccontextmanager
    async def draft(
        self, purpose: Literal["rebuild", "audit"], own_roles: Collection[Role]
    ) -> AsyncIterator["Pipeline"]:
        """Yield a pipeline on a new database and store, which are dropped afterwards unless a
        rebuild has switched to them. An audit's pipeline appends nothing to the log."""
        async with generations.draft(self.database, purpose, datetime.now(UTC)) as database:
            new = self._with_database(database, own_roles)
            new._is_audit = new.writer.is_read_only = purpose == "audit"
            try:
                yield new
                if purpose == "rebuild":  # The old store may have newly redacted values.
                    self._stores.release(self.database.name, remove=True)
            finally:
                keep_store = purpose == "rebuild" and new.processor.state.store.is_shared
                self._stores.release(database.name, remove=not keep_store)

    def use_catalog(self, catalog: Catalog) -> None:
        self.catalog = self.processor.state.catalog = catalog
        self.writer.use(catalog)

    async def checked_ends(self) -> Offsets:
        """Return the log's ends. Raise if a stored position lies beyond them."""
        await self.positions.refresh()
        stored = {role: dict(self.positions.known(role)) for role in STREAM_ROLES}
        ends = await self.log.ends()
        for role in STREAM_ROLES:
            for partition, position in stored[role].items():
                if position <= ends.get(partition, 0):
                    continue
                if role is Role.PROJECTOR:
                    raise PositionLost(partition, position)
                raise AmendsError(
                    f"The {role} role's position is past the end of {partition}, so it would "
                    "skip events. Run `amends rebuild`."
                )
        return ends

    async def catch_up(
        self,
        stall: float = bounds.STALL_SECONDS,
        roles: Collection[Role] = STREAM_ROLES,
        to_answer: bool = False,
    ) -> None:
        """Wait until the roles have processed the log as it is now, and the decisions that follow.

        A busy fleet never has zero lag, so agents' topics are followed only to their ends at the
        start. It never stops deciding either, so with `to_answer` the wait covers only a request,
        its decision, and the orphans of that decision.
        """
        await self.checked_ends()
        roles = [role for role in STREAM_ROLES if role in roles]
        decides = Role.DECIDER in roles and Role.DECIDER in self.own_roles and not self._is_audit
        if decides and self.catalog.has_expiring_holds:
            await self.reach(await self.log.ends(), roles, stall)
            await self.decider.expire_holds()
        ends = dict(await self.log.acknowledged())
        for round_number in range(_ROUNDS):
            await self.reach(ends, roles, stall)
            unsettled = count_behind(ends_read_by(Role.DECIDER, ends), self._settled)
            if to_answer and self._settled and not unsettled:
                await self.reach({DECISIONS: self._settled.get(DECISIONS, 0)}, roles, stall)
                break
            current = await self.log.ends()
            if current[DECISIONS] <= ends[DECISIONS]:
                break
            ends |= {DECISIONS: current[DECISIONS], HOLDS: current[HOLDS]}
            if to_answer and round_number and count_behind(current, ends):
                await self.reach(ends, roles, stall)
                break

    async def pass_removed(self) -> None:
        """Move a new database's projector past what retention has deleted, as Faust cannot."""
        removed = (await self.writer.erasures.follow()).removed
        starts = {p: start for p, start in (await self.log.starts()).items() if start}
        await self.advance(
            Role.PROJECTOR, {p: min(n, removed.first_gap(p)) for p, n in starts.items()}
        )

    async def run_own_roles(self) -> None:
        """Run this pipeline's own roles as far as they can go now, and wait for no other."""
        ends = await self.log.ends()
        for role in filter(self.runs, STREAM_ROLES):
            await self.advance(role, ends)

    async def reach(
        self, ends: Offsets, roles: Sequence[Role], stall: float = bounds.STALL_SECONDS
    ) -> None:
        """Wait for the roles to reach `ends`. Raise Stalled if one stops for `stall` seconds."""
        if Role.PROJECTOR in roles and self.lag(Role.PROJECTOR, ends):
            self.hurry_projector(ends)
        for role in roles:
            progress, pause, moved_at = self.progress(role, ends), _POLL_SECONDS, time.monotonic()
            while self.lag(role, ends):
                if self.runs(role):
                    await self.advance(role, await self._readable(ends))
                elif role is Role.PROJECTOR:
                    self.hurry_projector(ends)
                if self.progress(role, ends) == progress:
                    # Back off, because each poll is a query that slows the awaited role down.
                    await self.positions.wait(role, pause)
                    pause = min(1.5 * pause, _LONGEST_POLL_SECONDS)
                    await self.positions.refresh()
                if progress != (progress := self.progress(role, ends)):
                    moved_at = time.monotonic()
                elif time.monotonic() > moved_at + stall:
                    raise await self._stalled(role, ends)

    def progress(self, role: Role, ends: Offsets) -> tuple[int, int]:
        """Return the role's lag and a step count. One or the other changes while the role works."""
        steps = self.positions.known(PLAN_PROGRESS).get(DECISIONS, 0)
        if not any(self.positions.known(Role.DECIDER).values()):  # It is writing all rows anew.
            steps += self.processor.state.head(Queue.ROWS)
        return self.lag(role, ends), steps if role is Role.DECIDER else 0

    def behind(self, ends: Offsets) -> int:
        """Count the events that the slowest role has not processed."""
        return max(self.lag(role, ends) for role in STREAM_ROLES)

    def lag(self, role: Role, ends: Offsets) -> int:
        return count_behind(ends_read_by(role, ends), self.positions.known(role))

    async def lag_seconds(self, role: Role, ends: Offsets, now: datetime) -> float:
        """Return the age of the oldest event that a role has not processed."""
        oldest = now
        for partition, end in ends_read_by(role, ends).items():
            if (start := self.positions.known(role).get(partition, 0)) < end:
                span = Span(partition, start, min(end, start + PEEK_OFFSETS))
                async for batch in self.writer.erasures.read(span):
                    oldest = min([oldest, *(time_from_ms(r.timestamp) for r in batch.records[:1])])
        return (now - oldest).total_seconds()

    async def advance(self, role: Role, ends: Offsets) -> None:
        """Do a role's work up to `ends`, which must be readable. A large plan takes many calls."""
        async with self._locks[role]:
            if not self._has_work(role, ends):  # Another task did the work while this one waited.
                return
            await self.positions.refresh()
            if role is Role.PROJECTOR:
                for partition, end in ends_read_by(role, ends).items():
                    await self.writer.project_up_to(partition, end)
            elif self._has_work(role, ends):
                await self._decide_up_to(ends)

    def _has_work(self, role: Role, ends: Offsets) -> bool:
        """A decider with its own store can have work although another's position shows none."""
        state = self.processor.state
        has_own_store = role is Role.DECIDER and not state.store.is_shared
        return bool(
            self.lag(role, ends)
            or (has_own_store and (state.has_any_tasks or self.processor.lag(ends)))
        )

    async def _feed_store(self, projected: ProjectedBatch) -> None:
        if projected.partition.topic in FACT_TOPICS and self.runs(Role.DECIDER):
            await self.processor.receive_facts(projected.facts)

    async def _decide_up_to(self, ends: Offsets) -> None:
        async with self.processor.open_state() as state:
            if await self.processor.reach(ends, _STEP_SECONDS):  # Otherwise only write rows.
                await self._do_tasks(state)
            self._settled = await publish(self.processor, self.positions)
            if state.has_tasks(Queue.PLANS):
                await self.positions.store(PLAN_PROGRESS, {DECISIONS: self.decider.last_chunk})

    async def _do_tasks(self, state: State) -> None:
        for queue in (Queue.RULES, Queue.PLANS) if self._is_audit else ():
            state.finish(queue, state.tail(queue))
        deadline = time.monotonic() + _STEP_SECONDS
        await self.decider.step()
        while state.has_tasks(Queue.PLANS) and time.monotonic() < deadline:
            await self.decider.step()

    async def _prepare_store(self) -> None:
        ends = await self.checked_ends()
        for partition in list(self.positions.known(Role.PROJECTOR)):
            await self.writer.check_history(partition)
        self._stores.remove_all_but(await generations.names_to_keep(self.database))
        await refill.prepare(self.processor, self.database, self.positions, ends)

    async def _readable(self, ends: Offsets) -> Offsets:
        readable = await self.log.ends()
        return {partition: min(end, readable.get(partition, 0)) for partition, end in ends.items()}

    async def _stalled(self, role: Role, ends: Offsets) -> Stalled:
        if not self.lag(role, await self._readable(ends)):
            return Stalled(OPEN_TRANSACTION)
        return Stalled(
            f"The {role} role is {self.lag(role, ends)} events behind the log and is not moving. "
            "Is `amends worker` running?"
        )

    def _with_database(self, database: Database, own_roles: Collection[Role]) -> "Pipeline":
        return Pipeline(self.log, database, self.gate, self._stores, self.catalog, own_roles)
