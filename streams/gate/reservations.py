"""Computes reservations from the holds topic. In log order, a hold is granted if it fits.

The result depends on that topic alone, so every reader gives the same answers. The processes of one
machine cache it in a shared file, so that none has to read the topic from its start. A missing file
is filled again.
"""

import asyncio
import logging
import sqlite3
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from amends.domain.actions.action import Key
from amends.domain.errors import Unreadable
from amends.domain.gate import reservations
from amends.domain.gate.controls import Budget
from amends.domain.gate.holds import Grant, Hold, HoldFinished, HoldsForgotten, read_hold
from amends.domain.gate.reservations import Reservation
from amends.domain.offsets import HOLDS, Span
from amends.streams.gate import reservation_tables
from amends.streams.gate.reservation_tables import ReservationTables
from amends.streams.log.protocol import Batch, Log, Record, split_batch
from amends.streams.log.sqlite_files import SqliteFile, rewrite

T = TypeVar("T")

_FOLDED_AT_ONCE = 500  # Records per transaction, during which other processes wait.

logger = logging.getLogger(__name__)


class _Progress(NamedTuple):
    position: int = 0
    clock: int = 0  # The latest record time so far, in epoch milliseconds.
    last_offset: int = -1
    last_crc: int = 0


class Reservations:
    """Answers are as of the last `follow` by any process that shares the file."""

    def __init__(self, log: Log, file: SqliteFile) -> None:
        self._log, self._file = log, file
        self._tables: ReservationTables | None = None
        self._is_checked, self._reached, self._following = False, 0, asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, log: Log, folder: Path, prefix: str, lock_seconds: float
    ) -> AsyncIterator["Reservations"]:
        """The file is opened when it is first needed."""
        path = folder / f"{prefix}.{log.id}.book-{reservation_tables.FORMAT}"
        remedy = "Stop what uses it, and delete it: it is filled again from the log."
        instance = cls(log, SqliteFile("cache of the holds", path, lock_seconds, remedy))
        with instance._file.thread:
            try:
                yield instance
            finally:
                if instance._tables:
                    await instance._file.run(instance._tables.db.close)

    async def follow(self, end: int) -> None:
        if self._is_checked and end <= self._reached:
            return
        async with self._following:
            if not self._is_checked:
                await self._check_same_log()
            position = (await self._run(_progress)).position
            async for batch in self._log.read(Span(HOLDS, position, end)):
                for part in split_batch(batch, _FOLDED_AT_ONCE):
                    await self._run(partial(_fold_batch, batch=part))
            self._reached = max(self._reached, end)

    async def dry_run(self, holds: Sequence[Hold]) -> list[Grant]:
        """Return the answer that each hold would get if it were next. This waits for no writer."""

        def evaluate(tables: ReservationTables) -> list[Grant]:
            with tables.db:
                tables.db.execute("BEGIN")
                now = _now(tables)
                used = cache(partial(tables.used, now=now, keep=False))
                return [_evaluate(tables, hold, used, 0, now)[0] for hold in holds]

        return await self._run(evaluate)

    async def answers(self, span: Span, holds: Sequence[Hold]) -> list[Grant]:
        """Return the answers to holds that were appended within `span`."""

        def find(tables: ReservationTables) -> list[Grant]:
            # A retried append may have stored a hold twice. The first copy counts.
            first = {n: body for _, n, body in reversed(tables.grants(span.start, span.end))}
            grants = []
            for hold in holds:
                grant = Grant.model_validate_json(first[hold.nonce])
                reservation = tables.resolve(hold.key) if grant.outcome == "replayed" else None
                grants.append(grant.replace(result=reservation.result) if reservation else grant)
            return grants

        await self.follow(span.end)
        return await self._run(find)

    async def grants(self, span: Span) -> dict[int, Grant]:
        """Return the answer to each hold in the span, by offset."""
        await self.follow(span.end)
        rows = await self._run(lambda tables: tables.grants(span.start, span.end))
        return {offset: Grant.model_validate_json(body) for offset, _, body in rows}

    async def for_actions(self, keys: Iterable[Key]) -> dict[Key, Reservation]:
        stored = await self._run(lambda tables: [tables.reservation(key) for key in keys])
        return {reservation.key: reservation for reservation in stored if reservation}

    async def used(self, budgets: Sequence[Budget]) -> list[Decimal]:
        def add_up(tables: ReservationTables) -> list[Decimal]:
            with _writing(tables):
                now = _now(tables)
                return [tables.used(budget, now) for budget in budgets]

        return await self._run(add_up)

    async def would_forget(self, entry: HoldsForgotten) -> bool:
        """Return whether the entry would change anything, if it were next."""

        def try_out(tables: ReservationTables) -> bool:
            with _writing(tables):
                before = tables.db.total_changes
                tables.forget(entry, _now(tables))
                tables.db.rollback()
                return tables.db.total_changes > before

        return await self._run(try_out)

    async def purge(self) -> bool:
        """Remove replaced results from the file. Return whether that is done."""
        return await self._run(lambda tables: rewrite(tables.db))

    async def _check_same_log(self) -> None:
        """Empty the cache if the log was deleted or restored, which can leave its id the same."""
        seen, crcs = await self._run(_progress), list[int]()
        if 0 <= seen.last_offset < await self._log.end(HOLDS):
            async for batch in self._log.read(Span(HOLDS, seen.last_offset, seen.last_offset + 1)):
                crcs += map(_crc, batch.records)

        def empty_tables(tables: ReservationTables) -> None:
            with _writing(tables):
                if _progress(tables) == seen:
                    tables.empty()

        if seen.position and crcs != [seen.last_crc]:
            await self._run(empty_tables)
        self._is_checked = True

    async def _run(self, job: Callable[[ReservationTables], T]) -> T:
        def with_tables() -> T:
            self._tables = self._tables or ReservationTables(self._connect())
            return job(self._tables)

        return await self._file.run(with_tables)

    def _connect(self) -> sqlite3.Connection:
        try:
            self._file.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            db = self._file.connect(reservation_tables.create)
            db.execute("PRAGMA synchronous = NORMAL")  # A crash loses only the last writes.
            db.execute("PRAGMA secure_delete = ON")
            for older in range(reservation_tables.FORMAT):  # They have results too.
                for path in self._file.path.parent.glob(f"{self._file.path.stem}.book-{older}*"):
                    path.unlink(missing_ok=True)
        except (OSError, sqlite3.DatabaseError) as error:
            # The file is damaged, or a container has no writable folder.
            logger.warning(
                "amends: using a temporary file instead of %s: %s", self._file.path, error
            )
            db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            reservation_tables.create(db)
        return db


@contextmanager
def _writing(tables: ReservationTables) -> Iterator[None]:
    with tables.db:
        tables.db.execute("BEGIN IMMEDIATE")
        yield


def _progress(tables: ReservationTables) -> _Progress:
    row = tables.db.execute("SELECT * FROM progress").fetchone()
    return _Progress(*row[1:]) if row else _Progress()


def _now(tables: ReservationTables) -> int:
    return max(_progress(tables).clock, time.time_ns() // 1_000_000)


def _fold_batch(tables: ReservationTables, batch: Batch) -> None:
    if _progress(tables).position >= batch.end:
        return  # There is no need to wait for the lock.
    with _writing(tables):
        position, clock, *last = _progress(tables)
        if not batch.start <= position < batch.end:  # Another process got here first.
            return
        for record in batch.records:
            if record.offset >= position:
                clock, last = max(clock, record.timestamp), [record.offset, _crc(record)]
                with suppress(Unreadable):  # The projector stores the record as a reject.
                    _fold(tables, record, clock)
        row = (batch.end, clock, *last)
        tables.db.execute("INSERT OR REPLACE INTO progress VALUES (1, ?, ?, ?, ?)", row)


def _fold(tables: ReservationTables, record: Record, now: int) -> None:
    entry, payload = read_hold(record.value or b"")
    if isinstance(entry, Hold):
        tables.put_grant(record.offset, entry.nonce, _admit(tables, entry, record.offset, now))
    elif isinstance(entry, HoldsForgotten):
        tables.forget(entry, now)
    elif before := tables.reservation(entry.key):
        result = payload.decode(errors="replace") or None
        if isinstance(entry, HoldFinished):
            tables.put(reservations.apply_finished(before, entry, result), before)
        else:
            tables.put(reservations.apply_settled(before, entry, result, now), before)


def _evaluate(
    tables: ReservationTables, hold: Hold, used: Callable[[Budget], Decimal], offset: int, now: int
) -> tuple[Grant, Reservation | None, Reservation | None]:
    """Return the answer to a hold, the reservation that it changes, and its id's earlier one."""
    existing = tables.resolve(hold.key)
    matching = tables.matching_unused(hold) if hold.needs_approval else None
    return *reservations.admit(hold, existing, matching, used, offset, now), existing


def _admit(tables: ReservationTables, hold: Hold, offset: int, now: int) -> Grant:
    grant, reservation, before = _evaluate(tables, hold, partial(tables.used, now=now), offset, now)
    if reservation:
        # `before` is not the matching request, but that used no budget.
        tables.put(reservation, before)
        if reservation.key != hold.key:
            tables.alias(hold.key, reservation.action_id)
    return grant


def _crc(record: Record) -> int:
    """Leave out the payload, which an erasure replaces."""
    return zlib.crc32(b"%d %b" % (record.timestamp, (record.value or b"").partition(b"\n")[0]))
