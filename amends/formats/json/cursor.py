"""A cursor over JSON text that arrives in pieces. It keeps at most one value in memory."""

import re
from collections.abc import Iterator
from typing import Any

from amends.domain import bounds
from amends.domain.values import exact_json, json_size
from amends.domain.values.json_size import JsonSize
from amends.formats.text import decoding_problem

# Concatenated files have a BOM in the middle.
_NOT_A_SEPARATOR = re.compile(r"[^,\s\ufeff]")


class Cursor:
    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._put_back: list[str] = []  # A stack: the last piece is read first.
        self._text, self._at = "", 0
        self.commas = 0  # How many commas `peek` has skipped.

    def peek(self) -> str:
        """Skip commas and whitespace, and return the next character, or "" at the end."""
        while not (match := _NOT_A_SEPARATOR.search(self._text, self._at)):
            self.commas += self._text.count(",", self._at)
            if not self._next_piece():
                return ""
        self.commas += self._text.count(",", self._at, match.start())
        self._at = match.start()
        return match[0]

    def step(self) -> None:
        self._at += 1

    def take_parsed(self) -> tuple[str, dict[str, Any]] | None:
        """The fast path: parse the next value if it is a valid object that ends in this piece."""
        try:
            data, end = exact_json.scan(self._text, self._at)
        except (ValueError, RecursionError):
            return None
        text = self._text[self._at : end]
        if type(data) is not dict or json_size.why_too_large(text) or decoding_problem(text):
            return None
        self._at = end
        return text, data

    def take(self, size: JsonSize) -> str:
        """Return the next value's text. An overlong value is cut a little past RECORD_CHARS."""
        parts = []
        for piece in self._value_pieces(size):
            parts.append(piece)
            if size.length > bounds.RECORD_CHARS:
                break
        return "".join(parts)

    def take_lines(self, size: JsonSize, count: int) -> str:
        parts = []
        while count and size.length <= bounds.RECORD_CHARS and self._has_more(size):
            line = self._text[self._at : self._text.find("\n", self._at) + 1 or None]
            parts.append(line[: size.follow(line)])
            self._at += len(parts[-1])
            count -= line.endswith("\n")
        return "".join(parts)

    def skip_rest(self, size: JsonSize) -> None:
        for _ in self._value_pieces(size):
            pass

    def put_back(self, text: str) -> None:
        step = bounds.PIECE_CHARS
        self._put_back += filter(None, [self._text[self._at :]])
        self._put_back += (text[at : at + step] for at in reversed(range(0, len(text), step)))
        self._text, self._at = "", 0

    def _value_pieces(self, size: JsonSize) -> Iterator[str]:
        while self._has_more(size):
            start, self._at = self._at, size.follow(self._text, self._at)
            yield self._text[start : self._at]

    def _has_more(self, size: JsonSize) -> bool:
        return not size.closed and (self._at < len(self._text) or self._next_piece())

    def _next_piece(self) -> bool:
        self._text = self._put_back.pop() if self._put_back else next(self._pieces, "")
        self._at = 0
        return bool(self._text)
