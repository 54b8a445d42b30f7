"""Temporary SQLite tables for one request, so that memory does not grow with its actions."""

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
    """Open a database that stays in memory while small, and then spills to an unnamed file."""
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

    def new_action_set(
        self, params: Mapping[Key, Any] = {}, shared_params: Mapping[str, Any] = {}
    ) -> "ActionSet":
        """`shared_params` apply to every action, and override its entry in `params`."""
        return ActionSet(
            self._connection, next(self._names), lambda k: {**params.get(k, {}), **shared_params}
        )


class DiskMap(Generic[V]):
    """A map from pairs of strings to picklable values, which remembers the insertion order."""

    def __init__(self, connection: sqlite3.Connection, table: str) -> None:
        connection.execute(f"CREATE TABLE {table} (key TEXT UNIQUE, value BLOB)")
        self._run, self._table = connection.execute, table

    def get(self, key: tuple[str, str]) -> V | None:
        row = self._run(f"SELECT value FROM {self._table} WHERE key = ?", [_encode(key)]).fetchone()
        return pickle.loads(row[0]) if row else None

    def __contains__(self, key: Any) -> bool:
        return self.get(key) is not None

    def __setitem__(self, key: tuple[str, str], value: V) -> None:
        self._run(
            f"INSERT INTO {self._table} VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2",
            [_encode(key), pickle.dumps(value)],
        )

    def __len__(self) -> int:
        return int(self._run(f"SELECT count(*) FROM {self._table}").fetchone()[0])

    def values(self) -> Iterator[V]:
        """Iterate in reverse insertion order, which for a plan's actions is oldest first."""
        rows = self._run(f"SELECT value FROM {self._table} ORDER BY rowid DESC")
        return (pickle.loads(value) for (value,) in rows)


class ActionSet(Mapping[Key, dict[str, Any]]):
    """Maps each action that a request selected to the compensator params that were given for it."""

    def __init__(
        self, connection: sqlite3.Connection, table: str, params: Callable[[Key], dict[str, Any]]
    ) -> None:
        self._connection, self._table, self._params = connection, table, params
        connection.execute(
            f"CREATE TABLE {table} (tenant TEXT, id TEXT, ts INTEGER, place TEXT, is_selected, "
            "PRIMARY KEY (tenant, id)) WITHOUT ROWID"
        )

    def add(self, rows: Iterable[Iterable[Any]], is_selected: bool = True) -> None:
        """Add rows of tenant, action id, `ts` in microseconds, and place (rank in the whole log).

        Unselected actions, such as duplicates, appear in `slices()` but not in the mapping.
        """
        self._connection.executemany(
            f"INSERT OR IGNORE INTO {self._table} VALUES (?, ?, ?, ?, {is_selected})",
            ((tenant, action, int(ts), f"{place:0>40}") for tenant, action, ts, place in rows),
        )

    def slices(self) -> Iterator[dict[Key, dict[str, Any]]]:
        """Yield slices, newest first. Actions added after the first slice was read are left out."""
        rows = self._connection.execute(
            f"SELECT tenant, id FROM {self._table} ORDER BY ts DESC, place DESC, tenant, id"
        )
        while batch := rows.fetchmany(bounds.SLICE_ACTIONS):
            yield {key: self._params(key) for key in map(Key._make, batch)}

    def __getitem__(self, key: Key) -> dict[str, Any]:
        sql = f"SELECT 1 FROM {self._table} WHERE tenant = ? AND id = ? AND is_selected"
        if not self._connection.execute(sql, key).fetchone():
            raise KeyError(key)
        return self._params(key)

    def __iter__(self) -> Iterator[Key]:
        sql = f"SELECT tenant, id FROM {self._table} WHERE is_selected"
        return map(Key._make, self._connection.execute(sql))

    def __len__(self) -> int:
        sql = f"SELECT count(*) FROM {self._table} WHERE is_selected"
        return int(self._connection.execute(sql).fetchone()[0])


def _encode(key: tuple[str, str]) -> str:
    return ascii(tuple(key))
