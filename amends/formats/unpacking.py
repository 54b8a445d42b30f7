"""Unpacks gzip, and stops at a bomb.

A real export can be packed as tightly as a bomb is, so the ratio alone proves nothing. What marks
a bomb is that next to nothing in it is an event.
"""

import errno
import gzip
import io
from dataclasses import dataclass
from typing import IO, Any, cast

from amends.ledger import limits

_READ_AHEAD = 8192  # This much of the file may have been read and not yet unpacked.


@dataclass
class Tally:
    """What has come of one file so far. Whoever takes its items counts the last three."""

    packed: int = 0
    unpacked: int = 0
    records: int = 0  # At most: each line end and brace is counted.
    accepted: int = 0
    accepted_bytes: int = 0
    rejected: int = 0

    def is_bomb(self) -> bool:
        return self.unpacked > limits.GZIP_RATIO * (self.packed - _READ_AHEAD) and (
            self.unpacked > limits.GZIP_SPARE_BYTES + 10 * self.accepted_bytes
            or self.records > limits.GZIP_SPARE_RECORDS + self.accepted_bytes
            or self.rejected > limits.GZIP_SPARE_REJECTS + self.accepted
        )


class Unpacked(io.RawIOBase):
    """Raises OSError once the tally is a bomb's."""

    def __init__(self, file: io.BufferedReader, tally: Tally) -> None:
        self._gzip = gzip.GzipFile(fileobj=cast(IO[bytes], _Counted(file, tally)), mode="rb")
        self._tally = tally

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._tally.is_bomb():
            raise OSError(
                errno.EFBIG,
                f"it unpacks to over {limits.GZIP_RATIO} times its size and holds few events or "
                "none, as a gzip bomb does. To load it all the same, unpack it first",
            )
        data = self._gzip.read1(len(buffer))
        buffer[: len(data)] = data
        self._tally.unpacked += len(data)
        self._tally.records += sum(map(data.count, (b"\n", b"\r", b"{")))
        return len(data)


@dataclass
class _Counted:
    """A pipe cannot tell how far it has been read."""

    file: io.BufferedReader
    tally: Tally

    def read(self, size: int) -> bytes:
        data = self.file.read(min(size, _READ_AHEAD))
        self.tally.packed += len(data)
        return data
