"""How often a step has made each tool call before, which is part of an action's id."""

import fcntl
import os
import tempfile
import threading
import weakref
from collections import Counter, defaultdict
from contextlib import suppress

DIGEST_BYTES = 16


class Tally:
    """Hands out 1, 2, 3 for each digest, across threads, and across processes once shared."""

    def __init__(self) -> None:
        self._counts: Counter[bytes] = Counter()
        self._unused: defaultdict[bytes, list[int]] = defaultdict(list)
        self._lock = threading.RLock()
        self._file: int | None = None
        self._read, self._maker = 0, os.getpid()

    @property
    def is_stray(self) -> bool:
        """In a forked child, and not shared: what other processes have taken is not known."""
        return self._file is None and self._maker != os.getpid()

    def take(self, digest: bytes) -> int:
        with self._lock:
            if unused := self._unused.get(digest):
                return unused.pop()
            if self._file is not None:
                with suppress(OSError):
                    self._exchange(self._file, digest)
            self._counts[digest] += 1
            return self._counts[digest]

    def give_back(self, digest: bytes, number: int) -> None:
        """For a write that was not let run. A replay that is not stopped has the same ids."""
        with self._lock:
            self._unused[digest].append(number)

    def before_fork(self) -> None:
        """Count through a file from now on, or two children would give two writes one id."""
        self._lock.acquire()
        if self._file is None and not self.is_stray:
            with suppress(OSError), tempfile.TemporaryFile() as file:
                self._file = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._file)

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._unused.clear()
        self._lock.release()

    def _exchange(self, file: int, digest: bytes) -> None:
        """Count what the other processes have taken, and tell them of this one."""
        fcntl.lockf(file, fcntl.LOCK_EX)
        try:
            end = os.fstat(file).st_size
            theirs = os.pread(file, end - self._read, self._read)
            os.pwrite(file, digest, end)
        finally:
            fcntl.lockf(file, fcntl.LOCK_UN)
        self._read = end + DIGEST_BYTES
        self._counts.update(
            theirs[at : at + DIGEST_BYTES] for at in range(0, len(theirs), DIGEST_BYTES)
        )
