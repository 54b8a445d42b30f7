"""JSON Lines, JSON arrays and pretty-printed objects, one record at a time."""

from collections.abc import Iterator

from amends.formats.items import Item
from amends.formats.text import Source
from amends.ledger import exact_json, limits
from amends.ledger.errors import Unreadable
from amends.ledger.normalise import parse
from amends.ledger.shortening import without_deep_members

_TOO_LONG = f"the record is longer than {limits.RECORD_CHARS} characters"


def json_lines(source: Source) -> Iterator[Item]:
    for number, line in enumerate(source.lines(), 1):
        if len(line) > limits.RECORD_CHARS:
            yield Item(f"line {number}", line[: limits.EVENT_BYTES], problem=_TOO_LONG)
        # Files that were joined end to end have a BOM in the middle.
        elif text := line.strip().removeprefix("\ufeff"):
            yield _item(f"line {number}", text)


def json_document(source: Source) -> Iterator[Item]:
    """The items of each top-level array, and each top-level object."""
    text, at, number, in_array = "", 0, 0, False
    while True:
        at = _skip_separators(text, at)
        if at < len(text) and text[at] == ("]" if in_array else "["):
            in_array, at = not in_array, at + 1
        elif end := _end_of_value(text, at):
            number += 1
            yield _item(f"item {number}", text[at:end].strip())
            at = end
        elif len(text) - at > limits.RECORD_CHARS:
            problem = f"{_TOO_LONG}, or is not closed. Nothing after it was read"
            yield Item(f"item {number + 1}", text[at : at + limits.EVENT_BYTES], problem=problem)
            return
        elif more := source.read(max(limits.MB, len(text) - at)):
            text, at = text[at:] + more, 0
        else:
            if at < len(text):
                yield _item(f"item {number + 1}", text[at:])
            elif in_array:
                yield Item("end", "", problem="the array is not closed, so the file was cut short")
            return


def _skip_separators(text: str, at: int) -> int:
    while at < len(text) and text[at] in ", \t\r\n":
        at += 1
    return at


def _end_of_value(text: str, start: int) -> int | None:
    """Where the value at `start` ends, going by its brackets alone, if the text reaches there."""
    for token, depth in exact_json.structure(text, start):
        mark = text[token.start()]
        if depth < 0 or (depth == 0 and mark == ","):
            return max(token.start(), start + 1)
        if depth == 0 and mark in "]}":
            return token.end()
    return None


def _item(place: str, text: str) -> Item:
    try:
        return Item(place, text, parse(without_deep_members(text)))
    except Unreadable as error:
        return Item(place, text, problem=str(error))
