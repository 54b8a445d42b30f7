"""Opens a file as text, however it was saved: gzipped, with a BOM, as UTF-16 or Windows-1252."""

import codecs
import gzip
import io
from collections.abc import Iterator
from typing import IO, cast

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


def open_text(file: io.BufferedReader) -> IO[str]:
    stream: io.BufferedReader | gzip.GzipFile = file
    if file.peek(2).startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=file)
    head = stream.peek(4)[:4]
    encoding = next((name for bom, name in _BOMS.items() if head.startswith(bom)), None)
    if not encoding and head.count(0) == 2:
        encoding = "utf-16-be" if head[0] == 0 else "utf-16-le"
    errors = "replace" if encoding else "amends-cp1252"
    return io.TextIOWrapper(cast(IO[bytes], stream), encoding or "utf-8-sig", errors)


class Source:
    """A text whose beginning can be looked at before it is read, with bounded lines."""

    def __init__(self, text: IO[str]) -> None:
        self.head = text.read(64 * 1024)
        self._unread, self._rest = io.StringIO(self.head), text

    def read(self, size: int) -> str:
        return self._unread.read(size) or self._rest.read(size)

    def lines(self) -> Iterator[str]:
        """Of a line past the limit, only one character more than the limit comes."""
        most = limits.RECORD_CHARS + 1
        while line := self._readline(most):
            tail = line
            while len(tail) == most and not tail.endswith("\n"):
                tail = self._readline(most)
            yield line

    def _readline(self, size: int) -> str:
        line = self._unread.readline(size)
        return line if line.endswith("\n") else line + self._rest.readline(size - len(line))
