"""Recognises a file's format from its content, and hands the file to that format's reader.

A new kind of file gets a branch in `read_items`. A new kind of JSON record, such as another
vendor's trace, is a `_Kind`. A new way of writing conversations is a dialect.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Literal

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events.parser import canonical_fields
from amends.formats import exports
from amends.formats.conversations import tool_calls, translation
from amends.formats.conversations.request_logs import SeenToolCalls
from amends.formats.conversations.transcripts import is_conversation
from amends.formats.csv.rows import csv_rows, find_header
from amends.formats.gzip_streams import READ_ERRORS
from amends.formats.items import (
    Item,
    UnreadableFile,
    cause_of,
    is_event,
    is_row_without_id,
    shared_fields,
)
from amends.formats.json import layouts
from amends.formats.json.records import json_records
from amends.formats.lookalikes import find_lookalikes
from amends.formats.spans import sources
from amends.formats.spans.buffer import SpanBuffer
from amends.formats.text import TextSource

END_OF_FILE = "end"  # The place of the item that says why a file could not be read to its end.

# The keys under which a wrapper object, such as `amends actions --json`, lists its records.
_WRAPPERS = ("actions", "conversations", "data", "events", "calls", "items", "results")
_UNKNOWN_FORMAT = (
    "unknown format. amends reads rows with an action_id (JSON, CSV with an action_id column, "
    "Parquet), CloudEvents, traces (OTLP, Langfuse, LangSmith) and conversations "
    f"({', '.join(sorted((dialect.name for dialect in translation.DIALECTS), key=str.lower))})"
)
_OPENS_OBJECT = re.compile(r"[\s\[\ufeff]*+\{")  # TOML and many logs start with a bracket too.
_RECORDS_TRIED = 10_000

_Kind = Literal["row", "spans", "message", "conversation"]  # A reject is passed on as a row is.
_Record = tuple[Item, _Kind, dict[str, Any]]  # With the fields that its wrapper shares.


def read_items(
    source: TextSource,
    catalog: Catalog | None = None,
    default_tool: str | None = None,
    repeats: SeenToolCalls | None = None,
) -> Iterator[Item]:
    """Return the file's records, or raise UnreadableFile at once if its format is unknown.

    A damaged file is read up to the damage, which is reported as the last item. `repeats` remembers
    the tool calls of the earlier files of this import.
    """
    if source.head.startswith(exports.HEADER_START):
        raise UnreadableFile("it is an export of a whole log. Load it with `amends restore`")
    if not layouts.starts_with_object(source.head) and (header := find_header(source.head)):
        return _until_damage(csv_rows(source, header, catalog or Catalog(), default_tool))
    if layouts.may_be_json(source.head):
        is_json = bool(_OPENS_OBJECT.match(source.head))
        records = _refuse_if_unknown(_records(source), is_json)
        return _json_items(records, repeats or SeenToolCalls(catalog or Catalog()))
    raise UnreadableFile(_UNKNOWN_FORMAT)


def _until_damage(items: Iterator[Item]) -> Iterator[Item]:
    try:
        yield from items
    except READ_ERRORS as error:
        problem = f"the rest of the file cannot be read: {cause_of(error)}"
        yield Item(END_OF_FILE, "", problem=problem)


def _records(source: TextSource) -> Iterator[_Record]:
    """Yield the records outside and inside wrappers. One of no known kind is a reject."""
    last_around: dict[str, Any] = {}
    for record in _until_damage(json_records(source, _can_split)):
        if record.problem or _is_row(record.data):
            yield record, "row", {}
            continue
        around, items = _unwrap(record)
        if around != last_around:  # The parts of a split wrapper have the same members around them.
            yield from (
                (found.reject(record.place), "row", {}) for found in find_lookalikes(around)
            )
        shared, last_around = shared_fields(around), around
        for item in items:
            if kind := _kind_of(item.data):
                yield item, kind, shared
            else:  # Its content is left out, because the catalog's paths cannot find its secrets.
                yield Item(item.place, "", problem=_UNKNOWN_FORMAT), "row", {}


def _kind_of(data: object) -> _Kind | None:
    if _is_row(data):
        return "row"
    if sources.has_spans(data):  # Before conversations, which a span may hold.
        return "spans"
    if translation.common_message(data):
        return "message"
    return "conversation" if is_conversation(data) else None


def _refuse_if_unknown(records: Iterator[_Record], is_json: bool) -> Iterator[_Record]:
    """Read ahead to the first known record. With none, only a damaged file gives its rejects."""
    held: list[_Record] = []
    size, is_foreign = 0, False
    for record in records:
        held.append(record)
        if not (problem := record[0].problem):
            return chain(held, records)
        is_foreign |= problem == _UNKNOWN_FORMAT or (not is_json and problem.startswith("not JSON"))
        size += len(record[0].text or "")
        if size > bounds.BATCH_BYTES or len(held) >= _RECORDS_TRIED:
            break
    if is_foreign:
        raise UnreadableFile(_UNKNOWN_FORMAT)
    return chain(held, records)


def _json_items(records: Iterator[_Record], repeats: SeenToolCalls) -> Iterator[Item]:
    repeats.begin_file()
    loose, spans = tool_calls.LooseMessages(repeats), SpanBuffer(repeats.catalog, repeats.spans)
    for item, kind, shared in records:
        if kind == "row":
            yield _with_shared_fields(item, shared) if shared else item
        elif kind == "spans":
            spans.add(item.data)
            yield from spans.release_overdue()
        elif kind == "message":
            yield from loose.add(item, shared)
        else:
            yield from tool_calls.tool_calls(item, shared, repeats)
    yield from loose.finish()
    yield from repeats.end_file()
    yield from spans.finish()


def _is_row(data: object) -> bool:
    return is_event(data) or (is_row_without_id(data) and not is_conversation(data))


def _unwrap(record: Item) -> tuple[dict[str, Any], Iterable[Item]]:
    """Split a wrapper or a batch of CloudEvents into its other members and its records."""
    data = record.data
    if sources.has_spans(data) or translation.common_message(data) or is_conversation(data):
        return {}, [record]
    if isinstance(data, list) and data and all(isinstance(item, dict) for item in data):
        return {}, _numbered(record, "item", data)
    if isinstance(data, dict) and (keys := [k for k in _WRAPPERS if type(data.get(k)) is list]):
        around = {name: value for name, value in data.items() if name not in keys}
        return around, (item for k in keys for item in _numbered(record, k, data[k]))
    return {}, [record]


def _with_shared_fields(item: Item, shared: dict[str, Any]) -> Item:
    try:
        return Item(item.place, data=shared | canonical_fields(item.data))
    except Unreadable as error:
        return Item(item.place, data=item.data, problem=str(error))


def _numbered(record: Item, name: str, records: list[Any]) -> Iterator[Item]:
    for number, data in enumerate(records, 1):
        # Each part of a split record has one item, and is numbered already.
        place = record.place if len(records) == 1 else f"{record.place}, {name} {number}"
        yield Item(place, data=data)


def _can_split(path: tuple[str, ...], before: dict[str, Any]) -> bool:
    is_wrapper = len(path) == 1 and path[0] in _WRAPPERS
    if _is_row(before) or is_conversation(before):
        return False
    return is_wrapper or sources.can_split(path, before)
