"""Opens a file as text, however it was saved: gzipped, with a BOM, as UTF-16 or Windows-1252."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import IO, cast

from amends.domain import bounds
from amends.formats.gzip_streams import Tally, Unpacked

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


# By code point: what `surrogateescape` makes of a byte becomes that byte in Windows-1252.
_UNESCAPED = "".join(map(chr, range(0xDC80))) + bytes(range(128, 256)).decode("cp1252", "replace")


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Decodes all that is left of the piece, since a call for each byte is slow."""
    error = cast(UnicodeDecodeError, error)
    text, used = codecs.utf_8_decode(error.object[error.start :], "surrogateescape", False)
    if not used:  # The file ends within what could have been a character.
        return error.object[error.start : error.end].decode("cp1252", "replace"), error.end
    return text.translate(_UNESCAPED), error.start + used


codecs.register_error("amends-cp1252", _as_windows_1252)


def open_text(stream: io.BufferedReader, tally: Tally | None = None) -> io.TextIOWrapper:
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
        self.head = text.read(bounds.PIECE_CHARS)
        self._unread, self._rest = io.StringIO(self.head), text
        self._ahead = self.head  # The text of `_unread`.
        self._is_within_line = False

    def pieces(self) -> Iterator[str]:
        while piece := self._unread.read() or self._rest.read(bounds.PIECE_CHARS):
            yield piece

    def lines(self) -> Iterator[str]:
        """Of a line past the limit, only one character more than the limit comes."""
        while line := self._readline(bounds.RECORD_CHARS + 1):
            yield line
            while self._is_within_line:
                self._readline(bounds.PIECE_CHARS)

    def skip_lines(self, blank: re.Pattern[str]) -> int:
        """Pass over the next lines that are a run of `blank`, and count them."""
        count = 0
        while not self._is_within_line:
            start = self._unread.tell()
            stop = run.end() if (run := blank.match(self._ahead, start)) else start
            end = max(start, self._ahead.rfind("\n", start, stop) + 1)
            count += self._ahead.count("\n", start, end)
            self._unread.seek(end)
            if stop < len(self._ahead) or stop - end > bounds.PIECE_CHARS:
                break
            if not (more := self._rest.read(io.DEFAULT_BUFFER_SIZE)):
                break
            self._ahead = self._ahead[end:] + more
            self._unread = io.StringIO(self._ahead)
        return count

    def rest_of_line(self) -> Iterator[str]:
        """What `lines` would pass over, in pieces."""
        while self._is_within_line:
            yield self._readline(bounds.PIECE_CHARS)

    def _readline(self, size: int) -> str:
        line = self._unread.readline(size)
        if not line.endswith("\n"):
            line += self._rest.readline(size - len(line))
        self._is_within_line = len(line) == size and not line.endswith("\n")
        return line
