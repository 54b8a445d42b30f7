"""Tells a file's format from its content, and yields its events."""

import zlib
from collections.abc import Iterator
from typing import Any

from amends.formats import conversations, otlp
from amends.formats.csv_files import csv_rows
from amends.formats.items import Item, is_event
from amends.formats.json_files import is_json, json_records
from amends.formats.text import Source

DAMAGE = (OSError, EOFError, zlib.error)
END = "end"

# The names under which an export, or `amends actions --json`, has its records.
_WRAPPERS = ("actions", "conversations", "data", "events")


def read_items(source: Source) -> Iterator[Item]:
    """Raises NotReadable, before it returns, for a file in no known format.

    What comes before any damage in the file is read, and the damage is the last item.
    """
    return _json_events(source) if is_json(source.head) else _until_damage(csv_rows(source))


def why(error: Exception) -> object:
    return getattr(error, "strerror", None) or error


def _until_damage(items: Iterator[Item]) -> Iterator[Item]:
    try:
        yield from items
    except DAMAGE as error:
        yield Item(END, "", problem=f"the rest of the file cannot be read: {why(error)}")


def _json_events(source: Source) -> Iterator[Item]:
    loose, spans = conversations.LooseMessages(), otlp.Spans()
    for record in _until_damage(json_records(source, _can_split)):
        if record.problem or is_event(record.data):
            yield record
            continue
        for item in _unwrapped(record):
            if is_event(item.data):
                yield item
            elif conversations.is_message(item.data):
                yield from loose.add(item)
            elif conversations.is_conversation(item.data):
                yield from conversations.tool_calls(item)
            elif otlp.is_request(item.data):
                spans.add(item.data)
                yield from spans.overdue()
            else:
                yield item
    yield from loose.finish()
    yield from spans.finish()


def _unwrapped(record: Item) -> Iterator[Item]:
    """The records in a wrapper or in a batch of CloudEvents, or else the record itself."""
    data = record.data
    if conversations.is_message(data) or conversations.is_conversation(data):
        yield record
    elif isinstance(data, list) and data and all(isinstance(each, dict) for each in data):
        yield from _each(record, "item", data)
    elif isinstance(data, dict) and (names := [n for n in _WRAPPERS if type(data.get(n)) is list]):
        for name in names:
            yield from _each(record, name, data[name])
    else:
        yield record


def _each(record: Item, name: str, records: list[Any]) -> Iterator[Item]:
    if len(records) == 1:  # As is each part of a record that was split, which has its number.
        yield Item(record.place, data=records[0])
    else:
        for number, data in enumerate(records, 1):
            yield Item(f"{record.place}, {name} {number}", data=data)


def _can_split(path: tuple[str, ...], before: dict[str, Any]) -> bool:
    is_wrapper = len(path) == 1 and path[0] in _WRAPPERS
    if is_event(before) or conversations.is_conversation(before):
        return False
    return is_wrapper or otlp.can_split(path, before)
