"""A SQLite file that many processes share, used from a thread of its own."""

import asyncio
import sqlite3
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from amends.domain.errors import Unavailable
from amends.projections.clickhouse.disk_space import low_space_message

T = TypeVar("T")


class SqliteFile:
    """`lock_seconds` is how long to wait for another writer."""

    def __init__(self, what: str, path: Path, lock_seconds: float, if_damaged: str = "") -> None:
        self._what, self.path, self._lock_seconds = what, path, lock_seconds
        self._if_damaged = if_damaged
        self.thread = ThreadPoolExecutor(1, "sqlite")

    def connect(self, fill: Callable[[sqlite3.Connection], None]) -> sqlite3.Connection:
        """Open the file. If it is missing, first create it and let `fill` add its tables."""
        if not self.path.exists():
            self._create(fill)
        return sqlite3.connect(
            self.path, timeout=self._lock_seconds, isolation_level=None, check_same_thread=False
        )

    async def run(self, job: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self.thread, job)
        except (sqlite3.Error, OSError) as error:
            remedy = self._if_damaged if type(error) is sqlite3.DatabaseError else ""
            # SQLite often calls a full disk an I/O error.
            remedy = low_space_message(self.path.parent) or remedy
            problem = f"The {self._what} {self.path} cannot be used: {error}. {remedy}"
            raise Unavailable(problem.rstrip()) from None

    def _create(self, fill: Callable[[sqlite3.Connection], None]) -> None:
        """Build the file under another name and link it in, so that no racer sees it half built."""
        draft = self.path.with_name(f"{uuid.uuid4().hex}.draft")
        try:
            with closing(sqlite3.connect(draft, isolation_level=None)) as db:
                fill(db)
                db.execute("PRAGMA journal_mode = WAL")
            with suppress(FileExistsError):
                self.path.hardlink_to(draft)
        finally:
            draft.unlink(missing_ok=True)


def empty_journal(db: sqlite3.Connection) -> bool:
    """Return False if a reader kept the write-ahead log in use."""
    is_busy, *_ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not is_busy


def rewrite(db: sqlite3.Connection) -> bool:
    """Leave no old copies of rows in the file, as moving them between pages can."""
    db.execute("VACUUM")
    return empty_journal(db)
