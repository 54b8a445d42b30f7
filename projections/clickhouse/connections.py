"""Blocking connections to ClickHouse, which is either a server or the embedded chDB."""

import logging
import re
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, DatabaseError, OperationalError

from amends.domain import bounds
from amends.domain.errors import Unavailable
from amends.projections.clickhouse.embedded_lock import EmbeddedLock

_JSON_KINDS = ("objects", "arrays", "numbers", "bools")
_SETTINGS = {
    "session_timezone": "UTC",
    "join_use_nulls": 0,
    # Inserts are already batched, and must be on disk when they return.
    "async_insert": 0,
    "max_partitions_per_insert_block": 0,
    "input_format_null_as_default": 1,
    **{f"input_format_json_read_{kind}_as_strings": 1 for kind in _JSON_KINDS},
    "input_format_parallel_parsing": 0,
    "date_time_input_format": "best_effort",
    "max_query_size": 8 * bounds.MB,
    # Compiling a query to machine code takes longer than these queries run.
    "compile_expressions": 0,
    "compile_aggregate_expressions": 0,
    "compile_sort_description": 0,
}
# Passing a small read to another thread takes longer than the read itself.
_EMBEDDED_SETTINGS = {"local_filesystem_read_method": "pread"}
# By default chDB measures its memory 20 times a second, which is a tenth of an idle server's CPU.
_CHDB_OPTIONS = {"memory_worker_period_ms": 1000}
_MIN_LOCK_SECONDS = 1.5
# UNKNOWN_USER, WRONG_PASSWORD, REQUIRED_PASSWORD and AUTHENTICATION_FAILED.
_LOGIN_REFUSED = (192, 193, 194, 516)
_UNKNOWN_DATABASE = 81

# The client raises its failures. Its log lines would only repeat them, and would show the URL.
logging.getLogger("clickhouse_connect").setLevel(logging.CRITICAL)


class QueryError(Unavailable):
    """ClickHouse answered with an error."""

    code: int | None = None
    gist = ""


class DatabaseDamaged(QueryError):
    def __init__(self, database: object) -> None:
        super().__init__(
            f"{database} is damaged, as a full disk can leave it. The log has everything: run "
            "`amends rebuild`."
        )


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


class Connections:
    """Keeps one client for each thread and, for chDB, the embedded lock."""

    def __init__(self, location: Path | Server) -> None:
        self._location = location
        self._embedded_lock = EmbeddedLock(location) if isinstance(location, Path) else None
        self._keep_lock_until, self._times_locked = 0.0, 0
        self._clients: dict[int, Client] = {}
        self._mutex, self.clients_in_use = threading.Lock(), 0
        self._nobody_waits = threading.Event()
        self._nobody_waits.set()

    def __str__(self) -> str:
        if isinstance(self._location, Path):
            return f"chDB in {self._location}"
        return f"ClickHouse at {self._location}"

    @property
    def is_embedded(self) -> bool:
        return self._embedded_lock is not None

    @property
    def lock_session(self) -> int:
        """While this number stays the same, no other process has written. 0 promises nothing."""
        return self._times_locked if self._clients else 0

    @property
    def switch_stamp(self) -> int:
        """This number changes whenever a rebuild may have switched databases.

        For chDB it comes from a file, because a query would need the embedded lock.
        """
        if not isinstance(self._location, Path):
            return time.monotonic_ns()
        try:
            return Path(f"{self._location}.switched").stat().st_mtime_ns
        except FileNotFoundError:
            return 0

    def announce_switch(self) -> None:
        if isinstance(self._location, Path):
            Path(f"{self._location}.switched").touch()

    @contextmanager
    def client_for(
        self, database: str, settings: Mapping[str, Any], yields: bool
    ) -> Iterator[Client]:
        """Yield this thread's client. Only the `settings` of the thread's first call apply.

        With `yields`, a process that waits for the embedded lock gets the lock first.
        """
        if yields:
            self._nobody_waits.wait(bounds.STALL_SECONDS)
        try:
            with self._mutex:
                if (thread := threading.get_ident()) not in self._clients:
                    self._clients[thread] = self._open_client(settings)
                self.clients_in_use += 1
            try:
                self._clients[thread].database = database
                yield self._clients[thread]
            finally:
                with self._mutex:
                    self.clients_in_use -= 1
        except ClickHouseError as error:
            raise self._explain(error, database) from None
        except OSError as error:  # chDB's client passes an insert through a temporary file.
            raise Unavailable(f"{self} cannot be used: {error}.") from None

    def release_if_wanted(self) -> None:
        """Close chDB and release its lock if another process waits and no query is running."""
        with self._mutex:
            is_due = self._clients and time.monotonic() > self._keep_lock_until
            if not (is_due and self._embedded_lock and self._embedded_lock.has_waiter()):
                self._nobody_waits.set()
            elif self.clients_in_use:
                self._nobody_waits.clear()
            else:
                self.close()
                self._embedded_lock.hand_over()

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()
        if self._embedded_lock:
            self._embedded_lock.release()
        self._nobody_waits.set()

    def _open_client(self, settings: Mapping[str, Any]) -> Client:
        if self._clients:
            return self.connect(settings)
        if self._embedded_lock:
            self._embedded_lock.acquire()
            self._times_locked += 1
        began = time.monotonic()
        try:
            client = self.connect(settings)
        except BaseException:
            self.close()
            raise
        now = time.monotonic()
        self._keep_lock_until = now + _MIN_LOCK_SECONDS + 2 * (now - began)
        return client

    def connect(self, settings: Mapping[str, Any], database: str | None = None) -> Client:
        """From outside, call this only within `client_for`, which keeps the embedded lock."""
        common: dict[str, Any] = {"settings": {**_SETTINGS, **settings}, "tz_mode": "aware"}
        if database:
            common["database"] = database
        if isinstance(self._location, Path):
            common["settings"] = _EMBEDDED_SETTINGS | common["settings"]
            return clickhouse_connect.get_client(
                interface="chdb", path=str(self._location), chdb_options=_CHDB_OPTIONS, **common
            )
        return clickhouse_connect.get_client(
            dsn=self._location.url,
            # The client ignores a URL's scheme, and would use TLS only on ports 443 and 8443.
            interface=urlsplit(self._location.url).scheme,
            username=self._location.user,
            password=self._location.password or "",
            ca_cert=self._location.ca_file and str(self._location.ca_file),
            autogenerate_session_id=False,
            connect_timeout=bounds.CONNECT_SECONDS,
            **common,
        )

    def _explain(self, error: ClickHouseError, database: str) -> Unavailable:
        code = error.code if isinstance(error, DatabaseError) else None
        if code in _LOGIN_REFUSED:
            return Unavailable(
                f"{self} refused the login. Check AMENDS_CLICKHOUSE_USER and "
                "AMENDS_CLICKHOUSE_PASSWORD, or the user and password in AMENDS_CLICKHOUSE."
            )
        if isinstance(error, OperationalError):
            return Unavailable(f"{self} {_why_unreachable(error)}")
        if self.is_embedded and "Cannot parse definition from metadata file" in str(error):
            return Unavailable(
                f"{self} is damaged, as a full disk can leave it. Delete that folder: "
                "the next command fills it again from the log."
            )
        if self.is_embedded and _is_broken_part(code, str(error)):
            return DatabaseDamaged(self)
        problem = f"answered: {_first_sentence(error)}"
        if code == _UNKNOWN_DATABASE and database in problem:
            problem = f"no longer has {database}. A rebuild may have replaced it, so try again."
        query_error = QueryError(f"{self} {problem}")
        query_error.code, query_error.gist = code, _first_sentence(error)
        return query_error


def _is_broken_part(code: int | None, text: str) -> bool:
    """chDB can treat a data part as written although the disk was too full for its files."""
    is_cut_short = code in (32, 33) and "while reading from part" in text
    # CHECKSUM_DOESNT_MATCH, BAD_SIZE_OF_FILE_IN_DATA_PART and CORRUPTED_DATA.
    return is_cut_short or code in (40, 228, 246)


def _why_unreachable(error: BaseException | None) -> str:
    """Explain the socket's error, which the client and urllib3 have wrapped in their own."""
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


def _first_sentence(error: ClickHouseError) -> str:
    """Return the server's message without the URL, the version or the query."""
    text = str(error).rpartition("DB::Exception: ")[2]
    return re.split(r"\n| \(version | \(for url |[.:]? In scope |\. Expected one of", text)[0][:500]
