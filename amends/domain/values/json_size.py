"""Measures JSON without parsing it, since parsing can take twenty times the text in memory.

It looks only at brackets, commas and quotes, and leaves every loop over characters to C.
"""

import re
from array import array
from collections.abc import Iterator
from itertools import accumulate, islice

from amends.domain import bounds

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # As signed bytes, 1 and -1.
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_BRACKET = re.compile(r"[][{}]")
_MARK = re.compile(r"[][{},]")
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_MEMBER = re.compile(rf'\s*+[{{,]\s*+({_STRING})\s*+:\s*+({_STRING}|[^][{{}},"]++)?', re.DOTALL)


class JsonSize:
    """Measures one value that arrives in pieces. `depth` brackets are open already."""

    def __init__(self, depth: int = 0) -> None:
        self.deepest = self._depth = depth
        self.length = self.values = 0
        self.closed = False
        self._carried = ""  # An open quote or backslash from the previous piece.

    def follow(self, text: str, at: int = 0) -> int:
        """Return where the value ends, or the end of the text if the value continues."""
        size = 256
        while at < len(text) and not self.closed:
            at += self._feed(text[at : at + size])
            size = min(2 * size, bounds.PIECE_CHARS)
        return at

    def why_too_large(self, nesting: int = bounds.NESTING) -> str | None:
        if self.deepest > nesting:
            return f"nested more than {nesting} levels deep"
        if self.values > bounds.RECORD_VALUES:
            return f"the record has more than {bounds.RECORD_VALUES:,} values"
        return None

    def _feed(self, piece: str) -> int:
        blanked = self._blank_out_strings(piece)
        is_container = self._depth or (not self.length and blanked[0] in "[{")
        end = self._end_of_brackets(blanked) if is_container else self._end_of_scalar(blanked)
        self.closed = end is not None
        self.values += max_values(blanked := blanked[:end])
        self.length += len(blanked)
        return len(blanked)

    def _blank_out_strings(self, piece: str) -> str:
        carried = self._carried
        parts = (carried + piece).replace("\\\\", "__").replace('\\"', "__").split('"')
        self._carried = '"' * (len(parts) % 2 == 0) + "\\" * parts[-1].endswith("\\")
        parts[1::2] = [" " * len(part) for part in parts[1::2]]
        return '"'.join(parts)[len(carried) :]

    def _end_of_brackets(self, blanked: str) -> int | None:
        steps = array("b", blanked.encode("ascii", "ignore").translate(_STEPS, _NOT_BRACKETS))
        depths = list(accumulate(steps, initial=self._depth))
        try:
            del depths[depths.index(0, 1) + 1 :]
        except ValueError:
            end = None
        else:
            end = next(islice(_BRACKET.finditer(blanked), len(depths) - 2, None)).end()
        self._depth, self.deepest = depths[-1], max(self.deepest, max(depths))
        return end

    def _end_of_scalar(self, blanked: str) -> int | None:
        mark = _MARK.search(blanked, 0 if self.length else 1)
        return mark.start() if mark else None


def max_values(text: str) -> int:
    """Return an upper bound, since commas and brackets inside strings are counted too."""
    return text.count(",") + text.count("[") + text.count("{")


def why_too_large(text: str, nesting: int = bounds.NESTING) -> str | None:
    """Return why a whole text is too large to parse, or None. A quick count clears most texts."""
    if len(text) <= bounds.RECORD_VALUES and text.count("{") + text.count("[") <= nesting:
        return None
    size = JsonSize()
    size.follow(text.lstrip())
    return size.why_too_large(nesting)


def containers_in(text: str) -> Iterator[tuple[str, int, JsonSize]]:
    """Yield the name, start and size of each member of an object that is an array or object.

    Stop where the text no longer looks like an object, or after `bounds.MEMBERS_SEARCHED` members.
    """
    at = 0
    for _ in range(bounds.MEMBERS_SEARCHED):
        if not (member := _MEMBER.match(text, at)):
            return
        start = at = member.end()
        if not member[2]:
            at = (size := JsonSize()).follow(text, start)
            yield member[1][1:-1], start, size
