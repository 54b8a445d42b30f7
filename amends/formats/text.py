"""Opens a file as text, however it was saved: gzipped, with a BOM, as UTF-16 or Windows-1252."""

import codecs
import io
from collections.abc import Iterator
from typing import IO, cast

from amends.formats.unpacking import Tally, Unpacked
from amends.ledger import limits

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    error = cast(UnicodeDecodeError, error)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("amends-cp1252", _as_windows_1252)


def open_text(stream: io.BufferedReader, tally: Tally | None = None) -> IO[str]:
    if stream.peek(2).startswith(b"\x1f\x8b"):
        stream = io.BufferedReader(Unpacked(stream, tally or Tally()))
    head = stream.peek(4)[:4]
    encoding = next((name for bom, name in _BOMS.items() if head.startswith(bom)), None)
    if not encoding and head.count(0) == 2:
        encoding = "utf-16-be" if head[0] == 0 else "utf-16-le"
    errors = "replace" if encoding else "amends-cp1252"
    return io.TextIOWrapper(stream, encoding or "utf-8-sig", errors)


class Source:
    """A text whose beginning can be looked at before it is read, with bounded lines."""

    def __init__(self, text: IO[str]) -> None:
        self.head = text.read(limits.PIECE_CHARS)
        self._unread, self._rest = io.StringIO(self.head), text
        self._is_within_line = False

    def pieces(self) -> Iterator[str]:
        while piece := self._unread.read() or self._rest.read(limits.PIECE_CHARS):
            yield piece

    def lines(self) -> Iterator[str]:
        """Of a line past the limit, only one character more than the limit comes."""
        while line := self._readline(limits.RECORD_CHARS + 1):
            yield line
            while self._is_within_line:
                self._readline(limits.PIECE_CHARS)

    def rest_of_line(self) -> Iterator[str]:
        """What `lines` would pass over, in pieces."""
        while self._is_within_line:
            yield self._readline(limits.PIECE_CHARS)

    def _readline(self, size: int) -> str:
        line = self._unread.readline(size)
        if not line.endswith("\n"):
            line += self._rest.readline(size - len(line))
        self._is_within_line = len(line) == size and not line.endswith("\n")
        return line
