"""Counts how often a step has made each tool call. The count is part of an action's id."""

import os
import tempfile
import threading
import weakref
from collections import Counter, defaultdict
from contextlib import suppress

DIGEST_BYTES = 16


class RepeatCounter:
    """Hands out 1, 2, 3 for each digest, across threads and forked processes."""

    def __init__(self) -> None:
        self._counts: Counter[bytes] = Counter()
        self._released: defaultdict[bytes, list[int]] = defaultdict(list)
        self._lock = threading.RLock()
        self._file: int | None = None
        self._bytes_read, self._creator_pid = 0, os.getpid()

    @property
    def is_unshared_copy(self) -> bool:
        """Whether this is a forked copy that cannot see the numbers that other processes take."""
        return self._file is None and self._creator_pid != os.getpid()

    def take(self, digest: bytes) -> int:
        with self._lock:
            if released := self._released.get(digest):
                return released.pop()
            if self._file is not None:
                with suppress(OSError):
                    self._sync_through_file(self._file, digest)
            self._counts[digest] += 1
            return self._counts[digest]

    def release(self, digest: bytes, number: int) -> None:
        """Make a blocked write's number the next one that is taken."""
        with self._lock:
            self._released[digest].append(number)

    def before_fork(self) -> None:
        """Count through a shared file from here on, or two children could use the same id."""
        self._lock.acquire()
        if self._file is None and not self.is_unshared_copy:
            with suppress(OSError), tempfile.TemporaryFile() as file:
                self._file = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._file)

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._released.clear()
        self._lock.release()

    def _sync_through_file(self, file: int, digest: bytes) -> None:
        """Count the digests that other processes have appended to the file, and append this one."""
        import fcntl  # POSIX only, as is a fork. `os.lockf` would stop waiting at any signal.

        fcntl.lockf(file, fcntl.LOCK_EX)
        try:
            end = os.fstat(file).st_size
            theirs = os.pread(file, end - self._bytes_read, self._bytes_read)
            os.pwrite(file, digest, end)
        finally:
            fcntl.lockf(file, fcntl.LOCK_UN)
        self._bytes_read = end + DIGEST_BYTES
        for start in range(0, len(theirs), DIGEST_BYTES):
            self._counts[theirs[start : start + DIGEST_BYTES]] += 1
