"""The embedded log: a durable queue for one machine, with any number of writers."""

import sqlite3
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from amends.ledger import limits
from amends.ledger.errors import Misuse
from amends.ledger.places import Offsets, Partition, Span, Topic
from amends.streams.log import Batch, PositionLost
from amends.streams.sqlite_files import SqliteFile

_FORMAT = 3  # Format 1 had no controls, and format 2 no holds.
_ROW, _ROWS_AT_ONCE = "(?, ?, ?)", 250


class _Record(NamedTuple):
    offset: int
    timestamp: int
    value: bytes


class SqliteLog:
    """A table for each topic, which is its only partition."""

    id: str
    _connection: sqlite3.Connection

    def __init__(self, path: Path, patience: float) -> None:
        self._path, self._file = path, SqliteFile("log", path, patience)
        self._run = self._file.run

    @classmethod
    @asynccontextmanager
    async def open(
        cls, path: Path, patience: float = limits.STALL_SECONDS
    ) -> AsyncIterator["SqliteLog"]:
        """`patience` is how many seconds it waits for another writer."""
        log = cls(path, patience)
        with log._file.thread:
            await log._run(log._connect)
            try:
                yield log
            finally:
                await log._run(log._connection.close)

    def __str__(self) -> str:
        return f"SQLite in {self._path}"

    async def append(self, topic: Topic, values: Sequence[bytes]) -> None:
        def write() -> None:
            with self._connection as db:
                db.execute("BEGIN IMMEDIATE")
                end, latest = self._last(topic)
                now = max(latest, time.time_ns() // 1_000_000)  # The clock may step back.
                # Few statements, since each gives Python's lock up and must wait to get it back.
                for start in range(0, len(values), _ROWS_AT_ONCE):
                    part = values[start : start + _ROWS_AT_ONCE]
                    rows = [x for n, value in enumerate(part, end + start) for x in (n, now, value)]
                    db.execute(f"INSERT INTO {topic} VALUES {', '.join([_ROW] * len(part))}", rows)

        if values:
            await self._run(write)

    async def ends(self) -> Offsets:
        return await self._run(lambda: {Partition(t): self._last(t)[0] for t in Topic})

    async def end(self, partition: Partition) -> int:
        return await self._run(lambda: self._last(partition.topic)[0])

    async def read(self, span: Span) -> AsyncIterator[Batch]:
        while span.start < span.end:
            batch = await self._run(partial(self._fetch, span))
            yield batch
            span = Span(span.partition, batch.end, span.end)

    def _fetch(self, span: Span) -> Batch:
        sql = f"SELECT * FROM {span.partition.topic} WHERE offset >= ? AND offset < ? ORDER BY 1"
        records, size = [], 0
        with closing(self._connection.execute(sql, (span.start, span.end))) as rows:
            for row in rows:
                records.append(_Record(*row))
                size += len(row[2])
                if len(records) >= limits.BATCH_EVENTS or size >= limits.BATCH_BYTES:
                    break
        if not records or records[-1].offset != span.start + len(records) - 1:
            raise PositionLost(span.partition, span.start)
        return Batch(span.partition, span.start, records[-1].offset + 1, records)

    def _last(self, topic: Topic) -> tuple[int, int]:
        sql = f"SELECT offset + 1, received FROM {topic} ORDER BY offset DESC LIMIT 1"
        end, received = self._connection.execute(sql).fetchone() or (0, 0)
        return end, received

    def _connect(self) -> None:
        self._connection = db = self._file.connect(_create)
        db.execute("PRAGMA synchronous = FULL")
        if (found := db.execute("PRAGMA user_version").fetchone()[0]) in (1, 2):
            _add_topics(db)
        elif found != _FORMAT:
            raise Misuse(f"{self._path} has format {found}, and this amends reads {_FORMAT}.")
        (self.id,) = db.execute("SELECT id FROM identity").fetchone()


def _create(db: sqlite3.Connection) -> None:
    _add_topics(db)
    db.execute("CREATE TABLE identity AS SELECT ? AS id", (f"sqlite-{uuid.uuid4().hex[:12]}",))


def _add_topics(db: sqlite3.Connection) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        for topic in Topic:
            db.execute(
                f"CREATE TABLE IF NOT EXISTS {topic} (offset INTEGER PRIMARY KEY, "
                "received INTEGER NOT NULL, value BLOB NOT NULL)"
            )
        db.execute(f"PRAGMA user_version = {_FORMAT}")
