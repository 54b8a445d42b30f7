"""An asyncio interface to ClickHouse, with separate pools so that no query blocks the workers."""

import asyncio
import copy
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.query import QueryResult

from amends.domain import bounds
from amends.domain.errors import BadQuery, Unavailable
from amends.projections.clickhouse.blocks import FORMAT, Block
from amends.projections.clickhouse.connections import Connections, QueryError, Server
from amends.projections.clickhouse.embedded_lock import WAITER_POLL_SECONDS
from amends.projections.clickhouse.migrations import migrate_current

T = TypeVar("T")

_GRACE = 5  # Seconds.
_SYSTEM_DATABASE = "system"


class QueryQuota(NamedTuple):
    """The time and memory that one query may use."""

    seconds: int = bounds.QUERY_SECONDS
    mb: int = bounds.QUERY_MB

    def exceeded(self, code: int | None) -> str | None:
        """Describe the maximum that was exceeded, if the ClickHouse error code means that."""
        return {
            159: f"{self.seconds} s (AMENDS_QUERY_SECONDS)",
            241: f"{self.mb:,} MB of memory (AMENDS_QUERY_MB)",
            396: f"{bounds.SQL_ROWS:,} rows or {bounds.SQL_BYTES // bounds.MB} MB in an answer",
        }.get(code or 0)


class Database:
    """One database, reached through one pool of threads. Each thread connects on first use.

    `open` yields the workers' pool, which runs one statement at a time. The pools for built-in
    queries and for analysts' SQL run several, and raise BadQuery when one exceeds its quota. Any
    method may raise Unavailable, after which an insert may or may not have been stored.
    """

    maintenance: "Database"  # The same database through each of the other pools.
    queries: "Database"
    analysts: "Database"

    def __init__(
        self, connections: Connections, threads: int, tag: str = "", quota: QueryQuota | None = None
    ) -> None:
        self.connections, self._quota, self.name = connections, quota, _SYSTEM_DATABASE
        self._settings: dict[str, Any] = {"log_comment": tag}
        if quota:
            self._settings["max_execution_time"] = quota.seconds
            self._settings["max_memory_usage"] = quota.mb * bounds.MB
        self._threads = ThreadPoolExecutor(threads, "clickhouse")
        self.pending_jobs: set[Future[Any]] = set()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, location: Path | Server, prefix: str, quota: QueryQuota
    ) -> AsyncIterator["Database"]:
        """Open the ledger's current database. `location` is a folder for chDB, or a server."""
        connections, tag = Connections(location), f"amends {secrets.token_hex(8)}"
        workers, maintenance = cls(connections, 1), cls(connections, 2, tag)
        questions = cls(connections, bounds.QUERIES_AT_ONCE, tag, quota)
        analysts = cls(connections, bounds.SQL_AT_ONCE, tag, quota)
        pools = workers, maintenance, questions, analysts
        for pool in pools:
            pool.maintenance, pool.queries, pool.analysts = pools[1:]
        sharing = asyncio.create_task(workers._release_lock_when_wanted())
        try:
            yield workers.with_name(await workers.run_job(partial(migrate_current, prefix=prefix)))
        finally:
            sharing.cancel()
            for pool in pools[1:]:
                pool._threads.shutdown(wait=False, cancel_futures=True)
            if connections.clients_in_use:  # Nobody awaits those queries any more.
                with suppress(Unavailable):
                    await workers.rows(f"KILL QUERY WHERE Settings['log_comment'] = '{tag}'")
            for pool in pools:
                await asyncio.to_thread(pool._threads.shutdown)
            connections.close()

    def __str__(self) -> str:
        return str(self.connections)

    def with_name(self, name: str) -> "Database":
        """Return a handle on another database that uses the same pools."""
        originals = (self, self.maintenance, self.queries, self.analysts)
        pools = [copy.copy(pool) for pool in originals]
        for pool in pools:
            pool.name, pool.maintenance, pool.queries, pool.analysts = name, *pools[1:]
        return pools[0]

    @property
    def system(self) -> "Database":
        """A handle for statements that must work even if this database does not exist."""
        return self.with_name(_SYSTEM_DATABASE)

    @property
    def lock_session(self) -> int:
        return self.connections.lock_session

    async def rows(self, sql: str, /, **parameters: Any) -> Sequence[Sequence[Any]]:
        return await self.run_job(lambda client: client.query(sql, parameters).result_rows)

    async def records(self, sql: str, /, **parameters: Any) -> list[dict[str, Any]]:
        return await self.run_job(
            lambda client: list(client.query(sql, parameters).named_results())
        )

    def json_lines(self, sql: str, /, **parameters: Any) -> Awaitable[list[bytes]]:
        """Start the query now. Each row comes as a JSON array, which is much faster to parse."""
        return self.run_job(
            lambda client: client.raw_query(sql, parameters, fmt=FORMAT).splitlines()
        )

    async def insert(self, *blocks: Block) -> None:
        """Store rows durably, one block after the other, and stop at the first that fails."""
        non_empty = [(block, bytes(block.data)) for block in blocks if block.data]

        def run(client: Client) -> None:
            for block, data in non_empty:
                client.raw_insert(block.table, block.columns, data, fmt=FORMAT)

        if non_empty:
            await self.run_job(run)

    async def command(self, sql: str, /, **parameters: Any) -> None:
        await self.run_job(lambda client: client.command(sql, parameters))

    async def read_only(
        self, sql: str, read: Callable[[QueryResult], T], settings: Mapping[str, str] = {}
    ) -> T:
        """Run a statement on a connection that can change nothing."""
        maximums = {"max_result_rows": bounds.SQL_ROWS, "max_result_bytes": bounds.SQL_BYTES}
        final = {**self._settings, **maximums, **settings, "readonly": 1}  # `readonly` goes last.

        loop, began = asyncio.get_running_loop(), asyncio.Event()

        def run(_: Client) -> T:
            loop.call_soon_threadsafe(began.set)
            with closing(self.connections.connect(final, self.name)) as client:
                return read(client.query(sql))

        answer = self.run_job(run)
        answer.add_done_callback(lambda _: began.set())
        await began.wait()
        try:  # ClickHouse does not check its time limit while it evaluates a constant.
            return await asyncio.wait_for(answer, self._quota and self._quota.seconds + _GRACE)
        except TimeoutError:
            raise BadQuery(
                f"The query was abandoned after {self._quota and self._quota.exceeded(159)}."
            ) from None

    def run_job(self, job: Callable[[Client], T]) -> "asyncio.Future[T]":
        yields = self._threads is self.analysts._threads

        def run() -> T:
            try:
                with self.connections.client_for(self.name, self._settings, yields) as client:
                    return job(client)
            except QueryError as error:
                if bound := self._quota and self._quota.exceeded(error.code):
                    raise BadQuery(f"The query was stopped at {bound}. Narrow it.") from None
                raise

        self.pending_jobs.add(running := self._threads.submit(run))
        running.add_done_callback(self.pending_jobs.discard)
        return asyncio.wrap_future(running)

    async def _release_lock_when_wanted(self) -> None:
        while self.connections.is_embedded:
            await asyncio.sleep(WAITER_POLL_SECONDS)
            await asyncio.wrap_future(self._threads.submit(self.connections.release_if_wanted))
