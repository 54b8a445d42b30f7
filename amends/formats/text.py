"""Opens a stream as text. It may be gzipped, and in UTF-8, UTF-16 or Windows-1252."""

import codecs
import io
import json
import math
import re
from collections.abc import Iterator
from typing import IO, cast

from amends.domain import bounds
from amends.formats.gzip_streams import ReadCounts, unpacked

# A line from its first non-ASCII byte on. A long one is cut where a UTF-8 character would end.
_SAMPLE = re.compile(rb"[\x80-\xff].{0,1000}[\x80-\xbf]{0,3}")
# A UTF-8 character, unless Windows-1252 has it as a letter and closing punctuation, as in `Fuß“`.
_UTF_8_CHARACTER = re.compile(
    rb"(?![\xc6-\xe9][\x85\x92-\x94\xa0\xab\xae\xbb]++(?![\x80-\xff]))"
    rb"(?:[\xc2-\xdf]|[\xe0-\xf4][\x80-\xbf])[\x80-\xbf]"
)
_UNDECODABLE = re.compile("[\udc80-\udcff]")

# `surrogateescape` cannot escape the bytes of broken UTF-16.
codecs.register_error("amends-mark", lambda error: ("\udcff", cast(UnicodeDecodeError, error).end))


def open_text(stream: io.BufferedReader, counts: ReadCounts | None = None) -> io.TextIOWrapper:
    return decoded(unpacked(stream, counts or ReadCounts()))


def decoded(stream: io.BufferedReader) -> io.TextIOWrapper:
    """Undecodable bytes become lone surrogates. Check each record with `decoding_problem`."""
    # This goes by a BOM or by zero bytes. charset-normalizer takes some Western text for UTF-16.
    encoding = json.detect_encoding(stream.peek(4)[:4])
    unicode = _UnicodeStream(stream, None if encoding == "utf-8" else encoding)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "amends-mark"
    return io.TextIOWrapper(cast(IO[bytes], unicode), encoding, errors)


def decoding_problem(text: str) -> str | None:
    if text.isascii() or not _UNDECODABLE.search(text):
        return None
    return "the text has bytes of another encoding, or damaged ones. Save all of it as UTF-8"


class _UnicodeStream(io.BufferedIOBase):
    """Converts Windows-1252 to UTF-8. Closing it leaves the caller's stream open."""

    def __init__(self, stream: io.BufferedReader, encoding: str | None) -> None:
        self._stream, self._encoding = stream, encoding

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        return b"".join(iter(self.read1, b""))  # TextIOWrapper calls this only to read to the end.

    def read1(self, size: int = -1) -> bytes:
        block = self._stream.read1(size)
        if block.isascii() or self._encoding not in (None, "cp1252"):
            return block
        block += self._stream.readline(bounds.PIECE_CHARS)
        self._encoding = self._encoding or _detect_encoding(_SAMPLE.findall(block)[0])
        if self._encoding != "cp1252":
            return block
        # Windows-1252 would garble a UTF-8 character, so put a byte that it lacks in its place.
        block = _UTF_8_CHARACTER.sub(b"\x81", block.replace(codecs.BOM_UTF8, b""))
        return block.decode("cp1252", "surrogateescape").encode(errors="surrogateescape")


def _detect_encoding(sample: bytes) -> str | None:
    from charset_normalizer import from_bytes  # It is slow to import, and most files are ASCII.

    # Ids and JSON are not prose, and the library's own ranking reads `€5` in UTF-8 as Windows-1252.
    names = ["utf_8", "cp1252"]
    matches = from_bytes(sample, threshold=math.inf, cp_isolation=names, preemptive_behaviour=False)
    return min((match.encoding for match in matches), key=names.index, default=None)


class TextSource:
    """A text stream whose `head` can be inspected before it is read."""

    def __init__(self, text: IO[str]) -> None:
        self.head = text.read(bounds.PIECE_CHARS)
        self._unread, self._rest = io.StringIO(self.head), text
        self._buffered = self.head  # The whole text of `_unread`.
        self._is_within_line = False

    def pieces(self) -> Iterator[str]:
        while piece := self._unread.read() or self._rest.read(bounds.PIECE_CHARS):
            yield piece

    def lines(self) -> Iterator[str]:
        """Yield each line. An overlong line is cut one character past RECORD_CHARS."""
        while line := self._readline(bounds.RECORD_CHARS + 1):
            yield line
            while self._is_within_line:
                self._readline(bounds.PIECE_CHARS)

    def skip_lines(self, blank: re.Pattern[str]) -> int:
        """Skip the next lines that `blank` matches, and return their number."""
        count = 0
        while not self._is_within_line:
            start = self._unread.tell()
            stop = run.end() if (run := blank.match(self._buffered, start)) else start
            end = max(start, self._buffered.rfind("\n", start, stop) + 1)
            count += self._buffered.count("\n", start, end)
            self._unread.seek(end)
            if stop < len(self._buffered) or stop - end > bounds.PIECE_CHARS:
                break
            if not (more := self._rest.read(io.DEFAULT_BUFFER_SIZE)):
                break
            self._buffered = self._buffered[end:] + more
            self._unread = io.StringIO(self._buffered)
        return count

    def rest_of_line(self) -> Iterator[str]:
        """Yield, in pieces, the part of an overlong line that `lines` has cut off."""
        while self._is_within_line:
            yield self._readline(bounds.PIECE_CHARS)

    def _readline(self, size: int) -> str:
        line = self._unread.readline(size)
        if not line.endswith("\n"):
            line += self._rest.readline(size - len(line))
        self._is_within_line = len(line) == size and not line.endswith("\n")
        return line
