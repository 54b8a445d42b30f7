"""One connection to ClickHouse, a server or the embedded chDB, for asyncio."""

import asyncio
import logging
import re
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import clickhouse_connect
import orjson
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, DatabaseError, OperationalError
from clickhouse_connect.driver.query import QueryResult

from amends.ledger import limits
from amends.ledger.errors import Unavailable
from amends.projections.blocks import FORMAT, Block
from amends.projections.migrations import migrate
from amends.projections.turns import Turns

T = TypeVar("T")

_JSON_KINDS = ("objects", "arrays", "numbers", "bools")
_SETTINGS = {
    "session_timezone": "UTC",
    "join_use_nulls": 0,
    # Inserts are batches already, and must be on disk when they return.
    "async_insert": 0,
    "max_partitions_per_insert_block": 0,
    "input_format_null_as_default": 1,
    **{f"input_format_json_read_{kind}_as_strings": 1 for kind in _JSON_KINDS},
    "input_format_parallel_parsing": 0,
    "date_time_input_format": "best_effort",
    "max_query_size": 8 * limits.MB,
}
_READ_ONLY = {
    "max_execution_time": limits.SQL_SECONDS,
    "max_result_rows": limits.SQL_ROWS,
    "readonly": 1,  # Last, since nothing can be set after it.
}
_SHORTEST_TURN_SECONDS = 1.5
# UNKNOWN_USER, WRONG_PASSWORD, REQUIRED_PASSWORD and AUTHENTICATION_FAILED.
_LOGIN_REFUSED = (192, 193, 194, 516)

# Its failures are raised, so its own log lines would only repeat them, with the URL.
logging.getLogger("clickhouse_connect").setLevel(logging.CRITICAL)


class QueryError(Unavailable):
    """ClickHouse answered with an error."""


@dataclass(frozen=True)
class Server:
    """A ClickHouse server. The user and the password may each be in the URL instead."""

    url: str = field(repr=False)
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None

    def __str__(self) -> str:
        url = urlsplit(self.url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"

    def options(self) -> dict[str, Any]:
        return {
            "dsn": self.url,
            # The client ignores a URL's scheme, and would use TLS only on ports 443 and 8443.
            "interface": urlsplit(self.url).scheme,
            "username": self.user,
            "password": self.password or "",
            "ca_cert": self.ca_file and str(self.ca_file),
        }


class Database:
    """Runs one statement at a time on a thread of its own, and connects when it first must.

    Any method may raise Unavailable, after which an insert may or may not have been stored.
    """

    def __init__(self, location: Path | Server, name: str) -> None:
        self._location, self._name = location, name
        self._turns = Turns(location) if isinstance(location, Path) else None
        self._turn_ends = 0.0
        self._thread = ThreadPoolExecutor(1, "clickhouse")
        self._client: Client | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, location: Path | Server, name: str) -> AsyncIterator["Database"]:
        """`location` is a folder for chDB, or a server."""
        database = cls(location, name)
        sharing = asyncio.create_task(database._share())
        try:
            await database._use(lambda client: None)
            yield database
        finally:
            sharing.cancel()
            await asyncio.wrap_future(database._thread.submit(database._disconnect))
            database._thread.shutdown()

    def __str__(self) -> str:
        if isinstance(self._location, Path):
            return f"chDB in {self._location}"
        return f"ClickHouse at {self._location}"

    async def rows(self, sql: str, /, **parameters: Any) -> Sequence[Sequence[Any]]:
        return await self._use(lambda client: client.query(sql, parameters).result_rows)

    async def records(self, sql: str, /, **parameters: Any) -> list[dict[str, Any]]:
        return await self._use(lambda client: list(client.query(sql, parameters).named_results()))

    def plain_rows(self, sql: str, /, **parameters: Any) -> Awaitable[Iterator[list[Any]]]:
        """Rows of text and small numbers, which are read several times faster as JSON.

        The query starts at once, and the rows are parsed as they are taken.
        """
        return self._use(
            lambda client: map(
                orjson.loads, client.raw_query(sql, parameters, fmt=FORMAT).splitlines()
            )
        )

    async def insert(self, *blocks: Block) -> None:
        """Store rows durably, one block after the other, and stop at the first that fails."""
        filled = [(block, bytes(block.data)) for block in blocks if block.data]

        def run(client: Client) -> None:
            for block, data in filled:
                client.raw_insert(block.table, block.columns, data, fmt=FORMAT)

        if filled:
            await self._use(run)

    async def read_only(self, sql: str) -> QueryResult:
        """Run a statement on a connection that can change nothing, for a limited time."""

        def run(_: Client) -> QueryResult:
            with closing(self._connect(_READ_ONLY, self._name)) as client:
                result = client.query(sql)
                result.result_rows  # noqa: B018 - read before the connection closes
                return result

        return await self._use(run)

    def _use(self, job: Callable[[Client], T]) -> Awaitable[T]:
        def run() -> T:
            try:
                return job(self._client or self._start())
            except ClickHouseError as error:
                raise self._explain(error) from None

        return asyncio.wrap_future(self._thread.submit(run))

    def _explain(self, error: ClickHouseError) -> Unavailable:
        if isinstance(error, DatabaseError) and error.code in _LOGIN_REFUSED:
            return Unavailable(
                f"{self} refused the login. Check AMENDS_CLICKHOUSE_USER and "
                "AMENDS_CLICKHOUSE_PASSWORD, or the user and password in AMENDS_CLICKHOUSE."
            )
        if isinstance(error, OperationalError):
            return Unavailable(f"{self} {_why_unreachable(error)}")
        return QueryError(f"{self} answered: {_gist(error)}")

    def _start(self) -> Client:
        if self._turns:
            self._turns.take()
        began = time.monotonic()
        try:
            self._client = self._connect({})
            migrate(self._client, self._name)
        except BaseException:
            self._disconnect()
            raise
        now = time.monotonic()
        self._turn_ends = now + _SHORTEST_TURN_SECONDS + 2 * (now - began)
        return self._client

    def _connect(self, settings: Mapping[str, Any], database: str | None = None) -> Client:
        common: dict[str, Any] = {"settings": {**_SETTINGS, **settings}, "tz_mode": "aware"}
        if database:
            common["database"] = database
        if isinstance(self._location, Path):
            return clickhouse_connect.get_client(
                interface="chdb", path=str(self._location), **common
            )
        return clickhouse_connect.get_client(
            **self._location.options(),
            autogenerate_session_id=False,
            connect_timeout=limits.CONNECT_SECONDS,
            **common,
        )

    def _disconnect(self) -> None:
        if self._client:
            self._client.close()
            self._client = None
        if self._turns:
            self._turns.give_up()

    async def _share(self) -> None:
        """Close an embedded database for a while when another process wants it."""

        def lend(turns: Turns) -> None:
            if self._client and time.monotonic() > self._turn_ends and turns.wanted():
                self._disconnect()
                turns.pass_on()

        while self._turns:
            await asyncio.sleep(0.1)
            await asyncio.wrap_future(self._thread.submit(lend, self._turns))


def _why_unreachable(error: BaseException | None) -> str:
    """The socket's own error lies under the client's and urllib3's."""
    while error and not isinstance(error, OSError):
        error = error.__context__
    match error:
        case ssl.SSLCertVerificationError():
            return (
                f"has a certificate that is not trusted ({error.verify_message.rstrip('.')}). "
                "Check AMENDS_CLICKHOUSE_CA_FILE and the host name in AMENDS_CLICKHOUSE."
            )
        case ssl.SSLError():
            return "failed at TLS, so that port may need http://. Check AMENDS_CLICKHOUSE."
        case ConnectionResetError():
            return (
                "does not answer: it closed the connection, as a TLS port does to http://. "
                "Check AMENDS_CLICKHOUSE."
            )
    return "does not answer. Check AMENDS_CLICKHOUSE."


def _gist(error: ClickHouseError) -> str:
    """The server's own sentence, without the URL, the version or the query."""
    text = str(error).rpartition("DB::Exception: ")[2]
    return re.split(r"\n| \(version | \(for url |[.:]? In scope |\. Expected one of", text)[0][:500]
