"""Temporary storage for one request, so that a million actions take no more memory than a few."""

import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import count
from typing import Any, Generic, TypeVar

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.errors import AmendsError

V = TypeVar("V")


@contextmanager
def open_scratch() -> Iterator["Scratch"]:
    """SQLite keeps it in memory while it is small, and then in a file that has no name."""
    with closing(sqlite3.connect("", check_same_thread=False)) as connection:
        connection.execute(f"PRAGMA cache_size = -{bounds.SCRATCH_CACHE_BYTES // 1024}")
        try:
            yield Scratch(connection)
        except sqlite3.OperationalError as error:
            raise AmendsError(f"Cannot use a temporary file (see TMPDIR): {error}.") from None


class Scratch:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._names = connection, (f"table{n}" for n in count())

    def new_map(self) -> "DiskMap[Any]":
        return DiskMap(self._connection, next(self._names))

    def new_subjects(
        self, params: Mapping[Key, Any] = {}, for_all: Mapping[str, Any] = {}
    ) -> "Subjects":
        """`for_all` are params that are laid over those of each action."""
        return Subjects(
            self._connection, next(self._names), lambda k: {**params.get(k, {}), **for_all}
        )


class DiskMap(Generic[V]):
    """Values by a pair of texts. Like a dict, it keeps the order in which keys were first set."""

    def __init__(self, connection: sqlite3.Connection, table: str) -> None:
        connection.execute(f"CREATE TABLE {table} (key TEXT UNIQUE, value BLOB)")
        self._run, self._table = connection.execute, table

    def get(self, key: tuple[str, str]) -> V | None:
        row = self._run(f"SELECT value FROM {self._table} WHERE key = ?", [_text(key)]).fetchone()
        return pickle.loads(row[0]) if row else None

    def __contains__(self, key: Any) -> bool:
        return self.get(key) is not None

    def __setitem__(self, key: tuple[str, str], value: V) -> None:
        self._run(
            f"INSERT INTO {self._table} VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2",
            [_text(key), pickle.dumps(value)],
        )

    def __len__(self) -> int:
        return int(self._run(f"SELECT count(*) FROM {self._table}").fetchone()[0])

    def values(self) -> Iterator[V]:
        """The last first. So what was set newest first comes back oldest first."""
        rows = self._run(f"SELECT value FROM {self._table} ORDER BY rowid DESC")
        return (pickle.loads(value) for (value,) in rows)


class Subjects(Mapping[Key, dict[str, Any]]):
    """The actions that a request is about, each with the params that the person gave for it."""

    def __init__(
        self, connection: sqlite3.Connection, table: str, params: Callable[[Key], dict[str, Any]]
    ) -> None:
        self._connection, self._table, self._params = connection, table, params
        connection.execute(
            f"CREATE TABLE {table} (tenant TEXT, id TEXT, ts INTEGER, place TEXT, is_chosen, "
            "PRIMARY KEY (tenant, id)) WITHOUT ROWID"
        )

    def add(self, rows: Iterable[Iterable[Any]], is_chosen: bool = True) -> None:
        """A row has a tenant, an id, a `ts` in microseconds and a place in the log.

        An action that is not chosen is in the slices, and is otherwise not one of the subjects.
        """
        self._connection.executemany(
            f"INSERT OR IGNORE INTO {self._table} VALUES (?, ?, ?, ?, {is_chosen})",
            ((tenant, name, int(ts), f"{place:0>40}") for tenant, name, ts, place in rows),
        )

    def slices(self) -> Iterator[dict[Key, dict[str, Any]]]:
        """Newest first. They do not have what is added once the first has been taken."""
        rows = self._connection.execute(
            f"SELECT tenant, id FROM {self._table} ORDER BY ts DESC, place DESC, tenant, id"
        )
        while part := rows.fetchmany(bounds.SLICE_ACTIONS):
            yield {key: self._params(key) for key in map(Key._make, part)}

    def __getitem__(self, key: Key) -> dict[str, Any]:
        sql = f"SELECT 1 FROM {self._table} WHERE tenant = ? AND id = ? AND is_chosen"
        if not self._connection.execute(sql, key).fetchone():
            raise KeyError(key)
        return self._params(key)

    def __iter__(self) -> Iterator[Key]:
        rows = self._connection.execute(f"SELECT tenant, id FROM {self._table} WHERE is_chosen")
        return map(Key._make, rows)

    def __len__(self) -> int:
        sql = f"SELECT count(*) FROM {self._table} WHERE is_chosen"
        return int(self._connection.execute(sql).fetchone()[0])


def _text(key: tuple[str, str]) -> str:
    return ascii(tuple(key))
