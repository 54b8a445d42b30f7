"""Reads JSON Lines, JSON arrays and pretty-printed objects, one record at a time."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from amends.domain import bounds
from amends.domain.errors import Misuse, Unreadable
from amends.domain.events.parser import parse
from amends.domain.events.truncation import without_deep_members
from amends.domain.values import json_size
from amends.domain.values.json_size import JsonSize
from amends.formats.items import Item, shared_fields
from amends.formats.json.cursor import Cursor
from amends.formats.json.layouts import is_document
from amends.formats.lookalikes import find_lookalikes
from amends.formats.text import TextSource, decoding_problem

# Says whether an object may be split along one of its lists. Its arguments are the keys that lead
# to the list, and the object's members that come before the list.
CanSplit = Callable[[tuple[str, ...], dict[str, Any]], bool]

_BLANK = re.compile(r"[\s\ufeff]+")
_NEXT_ITEM = re.compile(r"\n[ \t]*+(?=\{|\]\s*+\Z)")
_OPENING_LINE = re.compile(r"[{[][ \t\r]*+\n")
_BETWEEN_OBJECTS = re.compile(r"\}[\s,]*+\{")
_LOOKAHEAD_LINES = 3  # A line cut off after a colon takes the next line as its value.
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
_TOO_LONG = f"the record is longer than {bounds.RECORD_CHARS:,} characters"


def json_records(source: TextSource, can_split: CanSplit | None = None) -> Iterator[Item]:
    """Yield each line, each item of an array, or the single object. Bad text never raises.

    A record that cannot be read whole is split if `can_split` allows it: it is yielded once for
    each item of its list, with only that item in the list.
    """
    reader = _Reader(can_split)
    if is_document(source.head):
        return reader.document(Cursor(source.pieces()))
    return reader.lines(source)


def indexed_records(source: TextSource) -> Iterator[Item]:
    """Yield records for a reply that lists rejects by index. Raise Misuse if indexes are unsure."""
    if not is_document(source.head):
        yield from json_lines(source)
        return
    cursor = Cursor(source.pieces())
    if is_array := cursor.peek() == "[":
        cursor.step()
    for index in count():
        cursor.commas = 0
        if (character := cursor.peek()) in ("]", ""):
            break
        if is_array and cursor.commas != min(index, 1):
            raise _broken_at(index, "items should be separated by exactly one comma")
        yield _indexed_item(cursor, index)
    if is_array:
        if not character:
            raise _broken_at(index, "the array is not closed")
        cursor.step()
    if cursor.peek():
        raise _broken_at(index, "the text goes on past its end")


def _indexed_item(cursor: Cursor, index: int) -> Item:
    place = f"item {index + 1}"
    if parsed := cursor.take_parsed():
        return Item(place, *parsed)
    item = _parse_item(place, text := cursor.take(size := JsonSize()))
    if item.problem and not size.closed:
        raise _broken_at(index, "a quote or a bracket is not closed")
    # Two stray quotes merge everything between them into one item.
    if (item.problem or "").startswith("not JSON") and (
        not text.startswith("{") or _BETWEEN_OBJECTS.search(text)
    ):
        raise _broken_at(index, "it is not JSON, and its end cannot be found")
    return item


def _broken_at(index: int, cause: str) -> Misuse:
    return Misuse(
        f"The body is broken at index {index}: {cause}. Nothing was stored. "
        "Send valid JSON, or JSON Lines, where a broken line does not affect the others."
    )


def json_lines(source: TextSource) -> Iterator[Item]:
    return _Reader(None).lines(source)


@dataclass(frozen=True)
class _Reader:
    can_split: CanSplit | None
    path: tuple[str, ...] = ()

    def lines(self, source: TextSource) -> Iterator[Item]:
        number = 0
        for line in source.lines():
            number += 1
            # Concatenated files have a BOM in the middle.
            text = line if len(line) > bounds.RECORD_CHARS else line.removeprefix("\ufeff").strip()
            if not text:
                number += source.skip_lines(_BLANK)
                continue
            item = _parse_item(f"line {number}", text)
            if item.problem and (splittable := self._find_splittable_list(text)):
                cursor = Cursor(source.rest_of_line())
                yield from self._split(cursor, item.place, text, *splittable)
                if cursor.peek():
                    yield Item(item.place, "", problem="not JSON: the line goes on past its end")
            else:
                yield item

    def document(self, cursor: Cursor) -> Iterator[Item]:
        places = (f"item {number}" for number in count(1))
        while character := cursor.peek():
            if character == "[":
                yield from self._array(cursor, places)
            else:
                yield from self._record(cursor, next(places))

    def _array(self, cursor: Cursor, places: Iterator[str]) -> Iterator[Item]:
        cursor.step()
        while (character := cursor.peek()) not in ("]", ""):
            if parsed := cursor.take_parsed():
                yield Item(next(places), *parsed)
            else:
                yield from self._record(cursor, next(places))
        if character:
            cursor.step()
        elif not self.path:
            yield Item("end", "", problem="the array is not closed, so the file was cut short")

    def _record(self, cursor: Cursor, place: str) -> Iterator[Item]:
        text = cursor.take_lines(size := JsonSize(), _LOOKAHEAD_LINES)
        if end := _end_of_broken_line(text):
            cursor.put_back(text[end:])
            yield _parse_item(place, text[:end].rstrip())
            return
        if size.length <= bounds.RECORD_CHARS:
            text += cursor.take(size)
        item = _parse_item(place, text)
        if item.problem and (splittable := self._find_splittable_list(text)):
            yield from self._split(cursor, place, text, *splittable)
            return
        cursor.skip_rest(size)
        if item.problem and not size.closed:
            item.problem += ". It is not closed, so it runs to the end"
        yield item

    def _find_splittable_list(self, text: str) -> tuple[str, int, dict[str, Any]] | None:
        """Return the key and start of a list to split along, and the members before it."""
        if not self.can_split:
            return None
        for name, start, _ in json_size.containers_in(text[: bounds.PIECE_CHARS]):
            if _LIST_OF_OBJECTS.match(text, start):
                before = _parse_item("", text[:start] + "[]}").data
                if before and self.can_split((*self.path, name), before):
                    return name, start, before
        return None

    def _split(
        self, cursor: Cursor, place: str, text: str, name: str, start: int, before: dict[str, Any]
    ) -> Iterator[Item]:
        cursor.put_back(text[start:])
        cursor.peek()
        places = (f"{place}, {name} {number}" for number in count(1))
        for item in replace(self, path=(*self.path, name))._array(cursor, places):
            if not item.problem:
                item.data = before | {name: [item.data]}
            yield item

        after = cursor.take(size := JsonSize(depth=1))
        cursor.skip_rest(size)
        rest = "{" + after.lstrip().removeprefix(",")
        if not size.closed:
            yield Item(place, "", problem=f"{name}: is not closed, so the file was cut short")
        elif other := self._find_splittable_list(rest):
            yield Item(place, "", problem=f"{other[0]}: was not read, since {name} came first")
        elif problem := decoding_problem(rest):
            yield Item(place, "", problem=f"what follows {name} was not read: {problem}")
        elif members := _parse_item(place, rest).data:
            if late := shared_fields(members):
                problem = f"{', '.join(late)}: was not applied, since {name} came first"
                yield Item(place, "", problem=problem)
            yield from (found.reject(place) for found in find_lookalikes(members))


def _end_of_broken_line(text: str) -> int | None:
    """If the text starts with a broken one-line item, return where the next item starts."""
    following = _NEXT_ITEM.search(text)
    if (
        not following
        or _OPENING_LINE.search(text, 0, following.end())
        or json_size.why_too_large(text)
    ):
        return None
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        # An error at the very end means only that the item has more lines.
        return following.end() if error.pos < len(text.rstrip()) else None
    except RecursionError:
        pass
    return None


def _parse_item(place: str, text: str) -> Item:
    try:
        if len(text) > bounds.RECORD_CHARS:
            raise Unreadable(_TOO_LONG)
        data = parse(without_deep_members(text))
        if problem := decoding_problem(text):
            raise Unreadable(problem)
        return Item(place, text, data)
    except Unreadable as error:
        return Item(place, text[: bounds.EVENT_BYTES], problem=str(error))
