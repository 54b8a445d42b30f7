"""Watches a long-running process for a rebuild, a lost position or a stuck role."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.errors import AmendsError, Unavailable
from amends.domain.offsets import Partition, count_behind
from amends.domain.roles import STREAM_ROLES, Role, ends_read_by
from amends.domain.values.times import format_duration
from amends.projections.clickhouse import generations
from amends.projections.clickhouse.connections import QueryError
from amends.projections.clickhouse.database import Database
from amends.streams.pipeline import Pipeline

if TYPE_CHECKING:
    from amends.compensators.provider_worker import ProviderWorker

T = TypeVar("T")

_WAITS_FOR = {role: list(Role)[:number] for number, role in enumerate(Role)}


class Stuck(AmendsError):
    """Ends the process, because a restart may help and an operator notices an exit."""


class _Work(NamedTuple):
    """A role's position in a partition where it has work left."""

    role: Role
    partition: Partition
    position: int
    steps: int  # Counts work that moves no position for long, such as applying a large plan.


async def wait_for_rebuild(database: Database) -> Database:
    """Wait until a rebuild has switched to another database, and return that database."""
    seen = None
    while True:
        with suppress(Unavailable):
            if (switches := database.connections.switch_stamp) != seen:
                if (name := await generations.current_name(database)) != database.name:
                    return database.with_name(name)
                seen = switches
        await asyncio.sleep(bounds.WATCH_SECONDS)


async def retry_across_rebuilds(
    job: Callable[[], Awaitable[T]], ledger: Ledger, caller: "ProviderWorker | None" = None
) -> T:
    """Run a repeatable job, and run it again on the new database if a rebuild drops the old."""
    while True:
        try:
            return await job()
        except QueryError:
            if (name := await generations.current_name(ledger.database)) == ledger.database.name:
                raise
        ledger.switch_database(ledger.database.with_name(name))
        if caller:
            caller.use_pipeline(ledger.pipeline)


class Watchdog:
    """Raises if the log has lost a position, or if a role has work and makes no progress.

    An outage of the log or the database does not count: a restart would not end it, and would lose
    the answers to provider calls in flight.
    """

    def __init__(self, pipeline: Pipeline, roles: Collection[Role], timeout: timedelta) -> None:
        self._pipeline, self._roles, self._timeout = pipeline, roles, timeout
        self._since: dict[_Work, float] = {}
        self._backlogs: dict[Role, int] = {}  # The last position of each role that has a backlog.
        self._failing_since: float | None = None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(bounds.WATCH_SECONDS)
            await self.check(time.monotonic())

    async def check(self, now: float) -> None:
        try:
            work = await self._work()
        except QueryError as error:
            self._since = {}
            self._failing_since = now if self._failing_since is None else self._failing_since
            self._raise_if_overdue(now - self._failing_since, f"Each query has failed ({error})")
            return
        except Unavailable:
            work = []
        self._failing_since = None
        unmoved = {item.role for item in work if item in self._since}
        self._since = {
            item: self._since.get(item, now) if unmoved.isdisjoint(_WAITS_FOR[item.role]) else now
            for item in work
        }
        for (role, partition, position, _), since in self._since.items():
            if role in self._roles:
                problem = f"The {role} role has been stuck at {partition}@{position}"
                self._raise_if_overdue(now - since, problem)

    def _raise_if_overdue(self, seconds: float, problem: str) -> None:
        if seconds > self._timeout.total_seconds():
            raise Stuck(
                f"{problem} for over {format_duration(self._timeout)} (AMENDS_STUCK), "
                "with work to do. Nothing was skipped. If a restart does not help, run "
                "`amends audit`."
            )

    async def _work(self) -> list[_Work]:
        pipeline, known = self._pipeline, self._pipeline.positions.known
        if pipeline.processor.is_preparing:
            return []  # A refill moves no position, and a restart would begin it again.
        ends = await pipeline.log.ends()
        is_behind = any(pipeline.lag(role, ends) for role in self._roles)
        if not (is_behind or count_behind(known(Role.PROJECTOR), ends)):
            return []  # Run no query, so that other processes can use an embedded database.
        ends = await pipeline.checked_ends()

        # One process does roles and partitions one by one, so a moving backlog excuses the rest.
        reached = {role: sum(known(role).values()) for role in STREAM_ROLES}
        if any(reached[role] > before for role, before in self._backlogs.items()):
            self._since = {}
        self._backlogs = {
            role: position
            for role, position in reached.items()
            if pipeline.lag(role, ends) > bounds.BATCH_EVENTS
        }
        return [
            _Work(role, partition, position, pipeline.progress(role, ends)[1])
            for role in Role
            for partition, end in ends_read_by(role, ends).items()
            if (position := known(role).get(partition, 0)) < end
        ]
