"""Finds the conversations in a file, and turns their tool calls into actions."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from amends.domain import bounds
from amends.domain.errors import Unreadable
from amends.domain.values import exact_json, json_size
from amends.formats.conversations import transcripts, translation
from amends.formats.conversations.dialects.anthropic import is_response
from amends.formats.conversations.request_logs import SeenToolCalls
from amends.formats.conversations.steps import Json, ToolResult
from amends.formats.items import Item, shared_fields

_IN_GROUP = re.compile(r"messages, messages\[(\d+)\]\.?")


def tool_calls(
    item: Item, wrapper: Json, repeats: SeenToolCalls, is_whole: bool = False
) -> Iterator[Item]:
    """Yield an action for each new tool call of a conversation, and a reject for what is unread."""
    record = item.data if isinstance(item.data, dict) else {"messages": item.data}
    try:
        transcript = transcripts.read_transcript(record, wrapper)
    except Unreadable as error:
        yield Item(item.place, item.text, item.data, str(error))
        return
    if type(transcript.user) in (str, int) and not repeats.catalog.names_subjects:
        transcript.fields["subject"] = transcript.user
    yield from repeats.actions(transcript, item.place, is_whole)
    for place, problem in transcript.problems:
        yield Item(f"{item.place}, {place}", "", problem=problem)
    for leftover in transcript.leftovers:
        yield leftover.reject(item.place)


class LooseMessages:
    """Groups a file's standalone messages into one conversation for each tenant and call.

    Together they must fit the bounds of one record. The exception is a series of Anthropic
    responses with no `call_id`: each has its own id, and is a conversation by itself.
    """

    def __init__(self, repeats: SeenToolCalls) -> None:
        self._repeats = repeats
        self._groups: dict[tuple[str, str], _Group] = {}
        self._latest: tuple[str, str] | None = None
        self._chars = self._values = 0

    def add(self, item: Item, wrapper: Json) -> Iterator[Item]:
        shared = wrapper | _tenant_and_call(item.data)
        key = str(shared.get("tenant_id", "default")), str(shared.get("call_id", ""))
        if key not in self._groups and self._latest and _is_result(item.data):
            key = self._latest  # A result follows its tool call, so it never starts a conversation.
        self._latest = key
        if (group := self._groups.get(key)) and group.is_one_response and is_response(item.data):
            self._count(self._groups.pop(key).items[0], -1)
            yield from group.tool_calls(self._repeats)
        self._count(item, 1)
        if self._is_too_large():
            self._groups.clear()
        else:
            group = self._groups.setdefault(key, _Group(shared, []))
            group.items.append(Item(item.place, data=item.data))

    def finish(self) -> Iterator[Item]:
        if self._is_too_large():
            problem = (
                f"messages: standalone messages may total {bounds.RECORD_CHARS:,} characters and "
                f'{bounds.RECORD_VALUES:,} values. Write one {{"id", "messages"}} a line'
            )
            yield Item("messages", "", problem=problem)
        for group in self._groups.values():
            yield from group.tool_calls(self._repeats)

    def _count(self, item: Item, sign: int) -> None:
        text = exact_json.as_text(item.data)
        self._chars += sign * len(text)
        self._values += sign * json_size.max_values(text)

    def _is_too_large(self) -> bool:
        return self._chars > bounds.RECORD_CHARS or self._values > bounds.RECORD_VALUES


class _Group(NamedTuple):
    shared: Json
    items: list[Item]

    @property
    def is_one_response(self) -> bool:
        is_alone = len(self.items) == 1 and "call_id" not in self.shared
        return is_alone and is_response(self.items[0].data)

    def tool_calls(self, repeats: SeenToolCalls) -> Iterator[Item]:
        if self.is_one_response:
            yield from tool_calls(self.items[0], self.shared, repeats, is_whole=True)
            return
        conversation = self.shared | {"messages": [item.data for item in self.items]}
        for item in tool_calls(Item("messages", data=conversation), {}, repeats, is_whole=True):
            if match := _IN_GROUP.match(item.place):  # Name the message's own place in the file.
                places = self.items[int(match[1])].place, item.place[match.end() :]
                item.place = ", ".join(filter(None, places))
            yield item


def _tenant_and_call(message: Json) -> Json:
    fields = shared_fields(translation.common_message(message) or message)
    return {name: fields[name] for name in ("tenant_id", "call_id") if name in fields}


def _is_result(message: Json) -> bool:
    with suppress(Unreadable):  # The error is reported when the conversation is read.
        return any(isinstance(step, ToolResult) for step in translation.steps(message))
    return False
