"""Tells a file's format from its content, and yields its events."""

import re
from collections.abc import Iterable, Iterator

from amends.formats import openai_chat
from amends.formats.csv_files import csv_rows
from amends.formats.items import Item
from amends.formats.json_files import json_document, json_lines
from amends.formats.text import Source
from amends.ledger.errors import Unreadable

_OBJECT_LINE = re.compile(r"^\{.*\}[ \t]*$", re.MULTILINE)
_PRETTY_OBJECT = re.compile(r".*([{[][ \t]*\n|,[ \t]*\n\s*\")")
_TWO_RECORD_LINES = re.compile(r"^[{[].*[]}][ \t]*\n\s*^[{[].", re.MULTILINE)


def read_items(source: Source) -> Iterator[Item]:
    """Raises NotReadable, before it returns, for a file in no known format."""
    head = source.head.lstrip()
    if _TWO_RECORD_LINES.search(head):
        items = json_lines(source)
    elif head.startswith("["):
        items = json_document(source)
    elif head.startswith("{"):
        items = json_document(source) if _PRETTY_OBJECT.match(head) else json_lines(source)
    elif not head or _OBJECT_LINE.search(head):
        items = json_lines(source)
    else:
        return csv_rows(source)
    return _with_traces_unfolded(items)


def _with_traces_unfolded(items: Iterable[Item]) -> Iterator[Item]:
    loose_messages = []  # A file may be one conversation's messages and nothing else.
    for item in items:
        data = item.data
        if isinstance(data, list) and data and all(map(openai_chat.is_message, data)):
            item.data = data = {"messages": data}
        if openai_chat.is_message(data):
            loose_messages.append(data)
        elif openai_chat.is_conversation(data):
            yield from _unfold(item)
        else:
            yield item
    if loose_messages:
        yield from _unfold(Item("messages", data={"messages": loose_messages}))


def _unfold(item: Item) -> Iterator[Item]:
    try:
        for number, action in enumerate(openai_chat.tool_calls(item.data), 1):
            yield Item(f"{item.place}, tool call {number}", data=action)
    except Unreadable as error:
        yield Item(item.place, item.text, item.data, str(error))
