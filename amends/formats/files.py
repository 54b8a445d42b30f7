"""Tells a file's format from its content, and yields its events."""

from collections.abc import Iterable, Iterator
from typing import Any

from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events.parser import canonical
from amends.formats import exports
from amends.formats.conversations import dialects, tool_calls
from amends.formats.conversations.request_logs import Repeats
from amends.formats.csv.rows import csv_rows, find_header
from amends.formats.gzip_streams import DAMAGE
from amends.formats.items import Item, NotReadable, cause_of, is_event, shared_fields
from amends.formats.json import layouts
from amends.formats.json.records import json_records
from amends.formats.otlp import spans as otlp_spans
from amends.formats.text import Source

END = "end"

# The names under which an export, or `amends actions --json`, has its records.
_WRAPPERS = ("actions", "conversations", "data", "events")


def read_items(
    source: Source,
    catalog: Catalog | None = None,
    default_tool: str | None = None,
    repeats: Repeats | None = None,
) -> Iterator[Item]:
    """Raises NotReadable, before it returns, for a file in no known format.

    What comes before any damage in the file is read, and the damage is the last item.
    `repeats` knows the tool calls of the files before it.
    """
    if source.head.startswith(exports.HEADER_START):
        raise NotReadable("it is a whole log, which is for `amends restore`")
    if not layouts.starts_with_object(source.head) and (header := find_header(source.head)):
        return _until_damage(csv_rows(source, header, catalog or Catalog(), default_tool))
    if layouts.may_be_json(source.head):
        return _json_items(source, repeats or Repeats(catalog or Catalog()))
    raise NotReadable("it is neither JSON nor CSV with an action_id column")


def _until_damage(items: Iterator[Item]) -> Iterator[Item]:
    try:
        yield from items
    except DAMAGE as error:
        yield Item(END, "", problem=f"the rest of the file cannot be read: {cause_of(error)}")


def _json_items(source: Source, repeats: Repeats) -> Iterator[Item]:
    repeats.begin_file()
    loose, spans = tool_calls.LooseMessages(repeats), otlp_spans.Spans(repeats.catalog)
    for record in _until_damage(json_records(source, _can_split)):
        if record.problem or is_event(record.data):
            yield record
            continue
        shared, items = _unwrap(record)
        for item in items:
            if is_event(item.data):
                yield _with_shared_fields(item, shared) if shared else item
            elif dialects.is_message(item.data):
                yield from loose.add(item, shared)
            elif tool_calls.is_conversation(item.data):
                yield from tool_calls.tool_calls(item, shared, repeats)
            elif otlp_spans.is_otlp_request(item.data):
                spans.add(item.data)
                yield from spans.release_overdue()
            else:
                yield item
    yield from loose.finish()
    yield from repeats.end_file()
    yield from spans.finish()


def _unwrap(record: Item) -> tuple[dict[str, Any], Iterable[Item]]:
    """A wrapper's shared fields and its records, a batch of CloudEvents, or the record itself."""
    data = record.data
    if dialects.is_message(data) or tool_calls.is_conversation(data):
        return {}, [record]
    if isinstance(data, list) and data and all(isinstance(item, dict) for item in data):
        return {}, _numbered(record, "item", data)
    if isinstance(data, dict) and (keys := [k for k in _WRAPPERS if type(data.get(k)) is list]):
        return shared_fields(data), (item for k in keys for item in _numbered(record, k, data[k]))
    return {}, [record]


def _with_shared_fields(item: Item, shared: dict[str, Any]) -> Item:
    try:
        return Item(item.place, data=shared | canonical(item.data))
    except Unreadable as error:
        return Item(item.place, data=item.data, problem=str(error))


def _numbered(record: Item, name: str, records: list[Any]) -> Iterator[Item]:
    if len(records) == 1:  # As is each part of a record that was split, which has its number.
        yield Item(record.place, data=records[0])
    else:
        for number, data in enumerate(records, 1):
            yield Item(f"{record.place}, {name} {number}", data=data)


def _can_split(path: tuple[str, ...], before: dict[str, Any]) -> bool:
    is_wrapper = len(path) == 1 and path[0] in _WRAPPERS
    if is_event(before) or tool_calls.is_conversation(before):
        return False
    return is_wrapper or otlp_spans.can_split(path, before)
