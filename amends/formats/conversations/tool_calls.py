"""Finds the conversations in a file, and turns their tool calls into actions."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from amends.domain import bounds
from amends.domain.errors import Unreadable
from amends.domain.values import exact_json, json_size
from amends.formats.conversations import dialects, transcripts
from amends.formats.conversations.dialects import Message, ToolResult, has_messages, is_response
from amends.formats.conversations.request_logs import SeenToolCalls
from amends.formats.items import Item, shared_fields

_Fields = dict[str, Any]


def is_conversation(data: object) -> bool:
    """Return whether `data` is a model request, a response, or a bare list of messages."""
    if not isinstance(data, dict):
        return has_messages(data)
    if "messages" in data or has_messages(data.get("input")) or has_messages(data.get("output")):
        return True
    return "model" in data and ("choices" in data or isinstance(data.get("input"), str))


def tool_calls(
    item: Item, wrapper: _Fields, repeats: SeenToolCalls, is_whole: bool = False
) -> Iterator[Item]:
    """Yield an action for each new tool call of a conversation, or one problem for all of it."""
    record = item.data if isinstance(item.data, dict) else {"messages": item.data}
    try:
        transcript = transcripts.read_transcript(record, wrapper)
    except Unreadable as error:
        yield Item(item.place, item.text, item.data, str(error))
    else:
        yield from repeats.actions(transcript, item.place, is_whole)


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

    def add(self, item: Item, wrapper: _Fields) -> Iterator[Item]:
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
    shared: _Fields
    items: list[Item]

    @property
    def is_one_response(self) -> bool:
        is_alone = len(self.items) == 1 and "call_id" not in self.shared
        return is_alone and is_response(self.items[0].data)

    def tool_calls(self, repeats: SeenToolCalls) -> Iterator[Item]:
        if self.is_one_response:
            return tool_calls(self.items[0], self.shared, repeats, is_whole=True)
        conversation = self.shared | {"messages": [item.data for item in self.items]}
        return tool_calls(Item("messages", data=conversation), {}, repeats, is_whole=True)


def _tenant_and_call(message: Message) -> _Fields:
    if dialects.is_responses_item(message):  # Its `call_id` is the tool call's.
        message = message | {"call_id": None}
    return {k: v for k, v in shared_fields(message).items() if k in ("tenant_id", "call_id")}


def _is_result(message: Message) -> bool:
    with suppress(Unreadable):  # The error is reported when the conversation is read.
        return any(isinstance(step, ToolResult) for step in dialects.steps(message))
    return False
