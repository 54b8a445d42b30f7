"""The lock by which processes share an embedded database or store, which only one can open."""

import fcntl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from filelock import lock_descriptor

from amends.domain import bounds
from amends.domain.errors import Unavailable
from amends.projections.clickhouse.disk_space import low_space_message

_POLL_SECONDS = 0.02
WAITER_POLL_SECONDS = 0.2  # How often the lock's owner checks for a waiting process.


class EmbeddedLock:
    """The owner locks `NAME.lock`. Waiters share a lock on `NAME.wanted`, which the owner polls.

    The operating system releases both when a process dies.
    """

    def __init__(self, database: Path) -> None:
        self._database = database
        self._locked_file: IO[bytes] | None = None

    def acquire(self) -> None:
        for pause in self.acquire_stepwise():
            time.sleep(pause)

    def acquire_stepwise(self) -> Iterator[float]:
        """Acquire the lock. Yield the seconds that the caller should sleep before each retry."""
        # On a full disk chDB leaves an empty table file, and then never opens again.
        if problem := low_space_message(self._database.parent):
            raise Unavailable(f"{self._database} cannot be opened. {problem}")
        deadline = time.monotonic() + bounds.LOCK_SECONDS
        with self._open("wanted") as wanted:
            # filelock has no shared flock. Its ReadWriteLock would need a SQLite database.
            fcntl.flock(wanted, fcntl.LOCK_SH)
            while not self.try_acquire():
                if time.monotonic() > deadline:
                    raise Unavailable(f"Another process keeps {self._database} busy.")
                yield _POLL_SECONDS

    def try_acquire(self) -> bool:
        file = self._open("lock")
        if lock_descriptor(file.fileno(), blocking=False):
            self._locked_file = file
        else:
            file.close()
        return self._locked_file is not None

    def has_waiter(self) -> bool:
        with self._open("wanted") as wanted:
            return not lock_descriptor(wanted.fileno(), blocking=False)

    def release(self) -> None:
        if self._locked_file:
            self._locked_file.close()
            self._locked_file = None

    def hand_over(self) -> None:
        """Release the lock, and sleep long enough for a waiting process to acquire it."""
        self.release()
        time.sleep(5 * _POLL_SECONDS)

    def _open(self, suffix: str) -> IO[bytes]:
        path = self._database.with_name(f"{self._database.name}.{suffix}")
        try:
            return path.open("ab")
        except OSError as error:
            raise Unavailable(f"{path} cannot be used: {error.strerror}.") from None
