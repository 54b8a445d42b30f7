"""The embedded log: a durable queue for one machine, with any number of writers."""

import sqlite3
import time
import uuid
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from amends.domain import bounds
from amends.domain.erasure import placeholders
from amends.domain.errors import Misuse, TooNew, Unavailable
from amends.domain.offsets import LEDGER_TOPICS, Offsets, Partition, Span, Topic
from amends.projections.clickhouse.disk_space import low_space_message
from amends.streams.log.protocol import (
    FILLER,
    Batch,
    LastAppend,
    NotEmpty,
    PlainRecord,
    PositionLost,
    Put,
    as_placeholder,
    read_at,
    split_batch,
    unchanged,
)
from amends.streams.log.sqlite_files import SqliteFile, empty_journal, rewrite

_FORMAT = 5  # Format 1 had no controls, 2 no holds, 3 no second partition, and 4 no erasures.
_ROW, _ROWS_AT_ONCE = "(?, ?, ?)", 250
_PROBE_MS = 2000  # How long `check_writable` waits for another writer. Reads queue behind it.


class SqliteLog:
    """Each partition is a table. A topic has one partition, unless it was restored from Kafka."""

    id: str
    preparer = staticmethod(unchanged)
    _connection: sqlite3.Connection

    def __init__(self, path: Path, lock_seconds: float) -> None:
        self._path, self._file = path, SqliteFile("log", path, lock_seconds)
        self._run, self._lock_seconds = self._file.run, lock_seconds
        self._last_append = LastAppend()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, path: Path, lock_seconds: float = bounds.STALL_SECONDS
    ) -> AsyncIterator["SqliteLog"]:
        log = cls(path, lock_seconds)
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
                end, latest = self._last(Partition(topic))
                now = max(latest, time.time_ns() // 1_000_000)  # The clock may step back.
                self._insert(Partition(topic), [(n, now, v) for n, v in enumerate(values, end)])

        if values:
            with self._last_append.watched():
                await self._run(write)

    async def check_writable(self) -> None:
        def rewrite_header() -> None:
            """Make a real commit that leaves the log as it was."""
            if lack := low_space_message(self._path.parent):
                raise Unavailable(f"The log {self._path} cannot grow. {lack}")
            if not self._path.exists():
                raise Unavailable(f"The log {self._path} has been deleted or moved.")
            self._connection.execute(f"PRAGMA busy_timeout = {_PROBE_MS}")
            try:
                with self._connection as db:
                    db.execute("BEGIN IMMEDIATE")
                    db.execute(f"PRAGMA user_version = {_format_of(db)}")
            finally:
                self._connection.execute(f"PRAGMA busy_timeout = {int(1000 * self._lock_seconds)}")

        self._last_append.check()
        await self.ends()
        await self._run(rewrite_header)

    @asynccontextmanager
    async def restoring(
        self, ends: Offsets, digest: str, disposable: Offsets
    ) -> AsyncIterator[Put]:
        """Restore in one transaction, so that no reader sees a partial restore."""
        db = self._connection

        def begin() -> None:
            db.execute("BEGIN IMMEDIATE")
            filled = {p: end for p in self._partitions() if (end := self._last(p)[0])}
            if filled and filled != disposable:
                raise NotEmpty(self)
            for partition in filled:
                db.execute(f"DELETE FROM {_table(partition)}")
            for partition in filter(ends.get, ends):
                _add_table(db, partition)

        try:
            await self._run(begin)
            yield lambda partition, records: self._run(partial(self._insert, partition, records))
            await self._run(db.commit)
        finally:
            await self._run(db.rollback)

    async def starts(self) -> Offsets:
        def first(partition: Partition) -> int:
            sql = f"SELECT min(offset) FROM {_table(partition)}"
            return self._connection.execute(sql).fetchone()[0] or 0

        return await self._run(lambda: {p: first(p) for p in self._partitions()})

    async def ends(self) -> Offsets:
        def in_one_snapshot() -> Offsets:
            with self._connection as db:
                db.execute("BEGIN")
                return {p: self._last(p)[0] for p in self._partitions()}

        return await self._run(in_one_snapshot)

    async def acknowledged(self) -> Offsets:
        return await self.ends()

    async def end(self, partition: Partition) -> int:
        return await self._run(lambda: self._last(partition)[0])

    async def read(self, span: Span) -> AsyncIterator[Batch]:
        while span.start < span.end:
            batch = await self._run(partial(self._fetch, span))
            yield batch
            span = Span(span.partition, batch.end, span.end)

    async def read_placeholders(self, span: Span) -> AsyncIterator[Batch]:
        async for batch in self.read(span):
            for part in split_batch(batch, bounds.LEAF_SLICE_RECORDS):
                yield replace(
                    part, records=[as_placeholder(r, span.partition) for r in part.records]
                )

    async def erase(self, partition: Partition, offsets: Collection[int]) -> list[int]:
        def overwrite(rows: Sequence[tuple[bytes, int]]) -> None:
            with self._connection as db:
                db.execute("BEGIN IMMEDIATE")
                db.executemany(f"UPDATE {_table(partition)} SET value = ? WHERE offset = ?", rows)

        async for batch in read_at(self.read, partition, offsets):
            split = [
                (placeholders.split(partition.topic, r.value or b""), r) for r in batch.records
            ]
            if rows := [(parts.placeholder, r.offset) for parts, r in split if parts.personal]:
                await self._run(partial(overwrite, rows))
        await self._run(partial(empty_journal, self._connection))
        return []

    async def drop(self, span: Span) -> None:
        """Later records use the pages again, so the file does not shrink, but stops growing."""
        partition = span.partition

        def drop_from(start: int) -> None:
            part = start, min(span.end, start + bounds.RETENTION_RECORDS)
            rows = f"FROM {_table(partition)} WHERE offset >= ? AND offset < ?"
            with self._connection as db:
                db.execute("BEGIN IMMEDIATE")
                last = self._last(partition)[0] - 1  # This row stays, because it has the end.
                times = db.execute(f"SELECT offset, received {rows}", part).fetchall()
                db.execute(f"DELETE {rows}", part)  # A row that only shrinks would free no page.
                fillers = [(n, at, FILLER) for n, at in times if span.start or n == last]
                self._insert(partition, fillers)

        first = max(span.start, (await self.starts())[partition])
        for start in range(first, span.end, bounds.RETENTION_RECORDS):
            await self._run(partial(drop_from, start))

    async def purge(self) -> bool:
        return await self._run(partial(rewrite, self._connection))

    async def retention(self, topic: Topic) -> None:
        return None

    async def give_up_lost_keys(self) -> bool:
        return False  # It encrypts nothing.

    async def search(self, partition: Partition, condition: str, *values: object) -> Batch:
        """Scan a whole partition for records that meet an SQL condition on `received`, `value`."""
        sql = f"SELECT * FROM {_table(partition)} WHERE {condition} ORDER BY 1"
        rows = await self._run(lambda: self._connection.execute(sql, values).fetchall())
        start, end = (rows[0][0], rows[-1][0] + 1) if rows else (0, 0)
        return Batch(partition, start, end, [PlainRecord(*row) for row in rows])

    def _partitions(self) -> list[Partition]:
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB '*_[0-9]*'"
        extra = (name.split("_") for (name,) in self._connection.execute(sql))
        return [
            *map(Partition, LEDGER_TOPICS),
            *(Partition(Topic(topic), int(n)) for topic, n in extra),
        ]

    def _insert(self, partition: Partition, rows: Sequence[tuple[int, int, bytes]]) -> None:
        # Use few statements, because each releases the GIL and must wait to get it back.
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE]
            sql = f"INSERT INTO {_table(partition)} VALUES {', '.join([_ROW] * len(part))}"
            self._connection.execute(sql, [value for row in part for value in row])

    def _fetch(self, span: Span) -> Batch:
        sql = f"SELECT * FROM {_table(span.partition)} WHERE offset >= ? AND offset < ? ORDER BY 1"
        records, size = [], 0
        with closing(self._connection.execute(sql, (span.start, span.end))) as rows:
            for row in rows:
                records.append(PlainRecord(*row))
                size += len(row[2])
                if len(records) >= bounds.BATCH_EVENTS or size >= bounds.BATCH_BYTES:
                    break
        if not records or records[-1].offset != span.start + len(records) - 1:
            raise PositionLost(span.partition, span.start)
        return Batch(span.partition, span.start, records[-1].offset + 1, records)

    def _last(self, partition: Partition) -> tuple[int, int]:
        sql = f"SELECT offset + 1, received FROM {_table(partition)} ORDER BY offset DESC LIMIT 1"
        end, received = self._connection.execute(sql).fetchone() or (0, 0)
        return end, received

    def _connect(self) -> None:
        self._connection = db = self._file.connect(_create)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA secure_delete = ON")
        if (file_format := _format_of(db)) in range(1, _FORMAT):
            _add_topics(db)
        elif file_format > _FORMAT:
            raise TooNew(str(self._path), "format", file_format, _FORMAT)
        elif file_format != _FORMAT:
            raise Misuse(f"{self._path} is not a log of amends.")
        # A dropped table is added again, and the checksums then tell whether it had records.
        _add_table(db, Partition(Topic.CONTROLS))
        _add_table(db, Partition(Topic.CHECKSUMS))
        (self.id,) = db.execute("SELECT id FROM identity").fetchone()


def _format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _create(db: sqlite3.Connection) -> None:
    _add_topics(db)
    db.execute("CREATE TABLE identity AS SELECT ? AS id", (f"sqlite-{uuid.uuid4().hex[:12]}",))


def _add_topics(db: sqlite3.Connection) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        for topic in LEDGER_TOPICS:
            _add_table(db, Partition(topic))
        db.execute(f"PRAGMA user_version = {_FORMAT}")


def _add_table(db: sqlite3.Connection, partition: Partition) -> None:
    db.execute(
        f"CREATE TABLE IF NOT EXISTS {_table(partition)} (offset INTEGER PRIMARY KEY, "
        "received INTEGER NOT NULL, value BLOB NOT NULL)"
    )


def _table(partition: Partition) -> str:
    return f"{partition.topic}_{partition.number}" if partition.number else partition.topic
