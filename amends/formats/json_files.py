"""JSON Lines, JSON arrays and pretty-printed objects, one record at a time."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from amends.formats.cursor import Cursor
from amends.formats.items import Item
from amends.formats.text import Source
from amends.ledger import gauging, limits
from amends.ledger.errors import Unreadable
from amends.ledger.gauging import Gauge
from amends.ledger.normalise import parse
from amends.ledger.shortening import without_deep_members

# Whether an object may be cut up along one of its lists. It is given the names of the lists that
# lead there, and the object's members that come before the list.
CanSplit = Callable[[tuple[str, ...], dict[str, Any]], bool]

_OBJECT_LINE = re.compile(r"^\{.*\}[ \t\r]*$", re.MULTILINE)
_PRETTY_OBJECT = re.compile(r"\{(.*([{[:][ \t\r]*\n|\n\s*[\"},])|[ \t\r]*\n)")
_TWO_RECORD_LINES = re.compile(r"^[{[].*[]}][ \t\r]*\n\s*^[{[][^\r\n]", re.MULTILINE)
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
_TOO_LONG = f"the record is longer than {limits.RECORD_CHARS:,} characters"


def is_json(head: str) -> bool:
    """Going by a file's beginning, whose first line may be broken."""
    return head.lstrip()[:1] in "[{" or bool(_OBJECT_LINE.search(head))


def json_records(source: Source, can_split: CanSplit | None = None) -> Iterator[Item]:
    """Yield each line, each item of an array, or the one object. No text makes it raise.

    A record that cannot be read whole, and that `can_split`, comes as one copy for each item of
    its list, with that item alone in the list.
    """
    head, reader = source.head.removeprefix("\ufeff").lstrip(), _Reader(can_split)
    is_document = head.startswith("[") or _PRETTY_OBJECT.match(head)
    if is_document and not _TWO_RECORD_LINES.search(head):
        return reader.document(Cursor(source.pieces()))
    return reader.lines(source)


def json_lines(source: Source) -> Iterator[Item]:
    """For text that is known to be lines, however broken its first ones are."""
    return _Reader(None).lines(source)


@dataclass(frozen=True)
class _Reader:
    can_split: CanSplit | None
    path: tuple[str, ...] = ()

    def lines(self, source: Source) -> Iterator[Item]:
        for number, line in enumerate(source.lines(), 1):
            # Files that were joined end to end have a BOM in the middle.
            text = line if len(line) > limits.RECORD_CHARS else line.removeprefix("\ufeff").strip()
            if not text:
                continue
            item = _item(f"line {number}", text)
            if item.problem and (found := self._list_in(text)):
                cursor = Cursor(source.rest_of_line())
                yield from self._split(cursor, item.place, text, *found)
                if cursor.peek():
                    yield Item(item.place, "", problem="not JSON: the line goes on past its end")
            else:
                yield item

    def document(self, cursor: Cursor) -> Iterator[Item]:
        places = (f"item {number}" for number in count(1))
        while mark := cursor.peek():
            if mark == "[":
                yield from self._array(cursor, places)
            else:
                yield from self._record(cursor, next(places))

    def _array(self, cursor: Cursor, places: Iterator[str]) -> Iterator[Item]:
        cursor.step()
        while (mark := cursor.peek()) not in ("]", ""):
            if parsed := cursor.take_parsed():
                yield Item(next(places), *parsed)
            else:
                yield from self._record(cursor, next(places))
        if mark:
            cursor.step()
        elif not self.path:
            yield Item("end", "", problem="the array is not closed, so the file was cut short")

    def _record(self, cursor: Cursor, place: str) -> Iterator[Item]:
        text = cursor.take(gauge := Gauge())
        item = _item(place, text)
        if item.problem and (found := self._list_in(text)):
            yield from self._split(cursor, place, text, *found)
            return
        cursor.drop(gauge)
        if item.problem and not gauge.closed:
            item.problem += ". It is not closed, so it runs to the end"
        yield item

    def _list_in(self, text: str) -> tuple[str, int, dict[str, Any]] | None:
        """The name and start of a list to split along, and the members before it."""
        if not self.can_split:
            return None
        for name, start, _ in gauging.containers_in(text[: limits.PIECE_CHARS]):
            if _LIST_OF_OBJECTS.match(text, start):
                before = _item("", text[:start] + "[]}").data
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

        after = cursor.take(gauge := Gauge(depth=1))
        cursor.drop(gauge)
        if not gauge.closed:
            yield Item(place, "", problem=f"{name}: is not closed, so the file was cut short")
        elif other := self._list_in("{" + after.lstrip().removeprefix(",")):
            yield Item(place, "", problem=f"{other[0]}: was not read, since {name} came first")


def _item(place: str, text: str) -> Item:
    if len(text) > limits.RECORD_CHARS:
        return Item(place, text[: limits.EVENT_BYTES], problem=_TOO_LONG)
    try:
        return Item(place, text, parse(without_deep_members(text)))
    except Unreadable as error:
        return Item(place, text[: limits.EVENT_BYTES], problem=str(error))
