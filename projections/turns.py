"""Lets processes take turns at an embedded database, which only one can have open."""

import fcntl
import time
from pathlib import Path
from typing import IO

from amends.ledger import limits
from amends.ledger.errors import Unavailable

_POLL_SECONDS = 0.02


class Turns:
    """Two lock files: one for who has the database, and one that those who wait hold shared.

    The system drops both when a process dies.
    """

    def __init__(self, database: Path) -> None:
        self._database = database
        self._turn: IO[bytes] | None = None

    def take(self) -> None:
        turn = self._open("lock")
        deadline = time.monotonic() + limits.LOCK_SECONDS
        with self._open("wanted") as wanted:
            fcntl.flock(wanted, fcntl.LOCK_SH)
            while not _try_lock(turn):
                if time.monotonic() > deadline:
                    turn.close()
                    raise Unavailable(f"Another process keeps {self._database} busy.")
                time.sleep(_POLL_SECONDS)
        self._turn = turn

    def wanted(self) -> bool:
        with self._open("wanted") as wanted:
            return not _try_lock(wanted)

    def give_up(self) -> None:
        if self._turn:
            self._turn.close()
            self._turn = None

    def pass_on(self) -> None:
        """Give the turn up, and leave one who waits the time to take it."""
        self.give_up()
        time.sleep(5 * _POLL_SECONDS)

    def _open(self, suffix: str) -> IO[bytes]:
        return self._database.with_name(f"{self._database.name}.{suffix}").open("ab")


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
