"""Unpacks gzip streams, and stops at a decompression bomb.

A real export can compress as well as a bomb, so the ratio alone proves nothing. A file counts as a
bomb only if it also contains almost no events.
"""

import errno
import io
import zlib
from dataclasses import dataclass
from typing import Any

from amends.domain import bounds

READ_ERRORS = (OSError, EOFError, zlib.error)  # What reading a damaged file may raise.
_GZIP = 16 + zlib.MAX_WBITS


@dataclass
class ReadCounts:
    """Running totals for one file. The consumer of the file's items updates the last three."""

    packed: int = 0
    unpacked: int = 0
    records: int = 0  # An upper estimate, which counts each line end and opening brace.
    accepted: int = 0
    accepted_bytes: int = 0
    rejected: int = 0

    def is_bomb(self) -> bool:
        return self.unpacked > bounds.GZIP_RATIO * self.packed and (
            self.unpacked > bounds.GZIP_SPARE_BYTES + 10 * self.accepted_bytes
            or self.records > bounds.GZIP_SPARE_RECORDS + self.accepted_bytes
            or self.rejected > bounds.GZIP_SPARE_REJECTS + self.accepted
        )


def unpacked(file: io.BufferedReader, counts: ReadCounts) -> io.BufferedReader:
    is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
    return io.BufferedReader(_GzipReader(file, counts)) if is_gzipped else file


class _GzipReader(io.RawIOBase):
    """Raises OSError once the counts show a bomb. `gzip` reads ahead, so it cannot give them."""

    def __init__(self, file: io.BufferedReader, counts: ReadCounts) -> None:
        self._file, self._counts = file, counts
        self._member = zlib.decompressobj(_GZIP)
        self._input = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._counts.is_bomb():
            raise OSError(
                errno.EFBIG,
                f"it unpacks to over {bounds.GZIP_RATIO} times its size and has few events or "
                "none, as a gzip bomb does. To load it all the same, unpack it first",
            )
        data = self._unpack(len(buffer))
        buffer[: len(data)] = data
        self._counts.unpacked += len(data)
        self._counts.records += sum(map(data.count, (b"\n", b"\r", b"{")))
        return len(data)

    def _unpack(self, max_bytes: int) -> bytes:
        while True:
            packed = self._input or self._file.read1(bounds.PIECE_CHARS)
            if self._member.eof:  # Another gzip member may follow, or padding zeros.
                if not packed:
                    return b""
                if not (packed := packed.lstrip(b"\0")):
                    self._input = b""
                    continue
                self._member = zlib.decompressobj(_GZIP)
            data = self._member.decompress(packed, max_bytes)
            self._input = (
                self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            )
            self._counts.packed += len(packed) - len(self._input)
            if data:
                return data
            if not packed and not self._member.eof:
                raise EOFError("the archive was cut short")
