"""A conversation's tool calls as numbered actions, in any of the dialects."""

import hashlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from amends.formats import dialects
from amends.formats.dialects import Call, Message, Result
from amends.formats.items import Item, shared_fields
from amends.ledger import exact_json, gauging, limits
from amends.ledger.errors import Unreadable
from amends.ledger.shortening import embedded_json

_Fields = dict[str, Any]

_CONTENTS = ("content", "tool_calls", "toolCalls", "function_call", "tool_call_id")
_TEXT_PARTS = ("text", "input_text", "output_text")


def is_message(data: object) -> bool:
    if not isinstance(data, dict):
        return False
    message = dialects.plain(data)
    has_content = not message.keys().isdisjoint(_CONTENTS)
    is_result = "tool_call_id" in message and "content" in message
    return ("role" in message and has_content) or is_result or dialects.is_responses_item(data)


def is_conversation(data: object) -> bool:
    """A request, a response, or a bare list of messages."""
    if not isinstance(data, dict):
        return _has_messages(data)
    if "messages" in data or _has_messages(data.get("input")) or _has_messages(data.get("output")):
        return True
    return "model" in data and ("choices" in data or isinstance(data.get("input"), str))


def tool_calls(item: Item, wrapper: _Fields) -> Iterator[Item]:
    """Yield an action for each tool call of a conversation, or one problem for all of it."""
    conversation = item.data if isinstance(item.data, dict) else {"messages": item.data}
    try:
        messages = _messages(conversation)
        calls = _paired(messages)
    except Unreadable as error:
        yield Item(item.place, item.text, item.data, str(error))
        return
    shared = wrapper | _shared(conversation)
    if (name := conversation.get("id")) not in (None, ""):
        shared["call_id"] = name
    else:
        name = hashlib.sha256(exact_json.dumps(messages, sort_keys=True)).hexdigest()[:16]
        if "call_id" in shared:  # It may cover several conversations, so it cannot number them.
            name = f"{shared['call_id']}:{name}"
        shared.setdefault("call_id", name)
    for number, call in enumerate(calls, 1):
        action = {"action_id": f"{name}:{number:03}"} | shared | _action(call)
        yield Item(f"{item.place}, tool call {number}", data=action)


class LooseMessages:
    """Gathers messages that stand alone in a file. Each tenant's call is one conversation.

    Together they are one record. A run of Anthropic's responses that name no call is the
    exception: each has its own id, and is one by itself.
    """

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], _Group] = {}
        self._latest: tuple[str, str] | None = None
        self._chars = self._values = 0

    def add(self, item: Item, wrapper: _Fields) -> Iterator[Item]:
        shared = wrapper | _ids(item.data)
        key = str(shared.get("tenant_id", "default")), str(shared.get("call_id", ""))
        if key not in self._groups and self._latest and _is_result(item.data):
            key = self._latest  # A result is about a call, and so never begins a conversation.
        self._latest = key
        if (group := self._groups.get(key)) and group.is_one_response and _is_response(item.data):
            self._count(self._groups.pop(key).items[0], -1)
            yield from group.tool_calls()
        self._count(item, 1)
        if self._is_too_large():
            self._groups.clear()
        else:
            group = self._groups.setdefault(key, _Group(shared, []))
            group.items.append(Item(item.place, data=item.data))

    def finish(self) -> Iterator[Item]:
        if self._is_too_large():
            problem = (
                f"messages: those that stand alone may have {limits.RECORD_CHARS:,} characters and "
                f'{limits.RECORD_VALUES:,} values. Write one a line, as {{"id", "messages"}}'
            )
            yield Item("messages", "", problem=problem)
        for group in self._groups.values():
            yield from group.tool_calls()

    def _count(self, item: Item, sign: int) -> None:
        text = exact_json.as_text(item.data)
        self._chars += sign * len(text)
        self._values += sign * gauging.most_values(text)

    def _is_too_large(self) -> bool:
        return self._chars > limits.RECORD_CHARS or self._values > limits.RECORD_VALUES


class _Group(NamedTuple):
    shared: _Fields
    items: list[Item]

    @property
    def is_one_response(self) -> bool:
        is_alone = len(self.items) == 1 and "call_id" not in self.shared
        return is_alone and _is_response(self.items[0].data)

    def tool_calls(self) -> Iterator[Item]:
        if self.is_one_response:
            return tool_calls(self.items[0], self.shared)
        conversation = self.shared | {"messages": [item.data for item in self.items]}
        return tool_calls(Item("messages", data=conversation), {})


def _ids(message: Message) -> _Fields:
    if dialects.is_responses_item(message):  # Its `call_id` is the tool call's.
        message = message | {"call_id": None}
    return {k: v for k, v in shared_fields(message).items() if k in ("tenant_id", "call_id")}


def _is_result(message: Message) -> bool:
    with suppress(Unreadable):  # It is said when the conversation is read.
        return any(isinstance(step, Result) for step in dialects.steps(dialects.plain(message)))
    return False


def _has_messages(data: object) -> bool:
    return isinstance(data, list) and any(map(is_message, data))


def _is_response(message: Message) -> bool:
    return message.get("type") == "message" and "role" in message and "model" in message


def _messages(conversation: _Fields) -> list[Message]:
    asked, answered = _listed(conversation), _in_response(conversation.get("response"))
    # An application's own log has the response in its messages already.
    calls = _calls_in(answered)
    has_it = calls and calls == _calls_in(asked)[-len(calls) :]
    return asked if has_it else asked + answered


def _calls_in(messages: list[Message]) -> list[object]:
    """With no id, a repeat cannot be told from a second call, so it equals no other."""
    return [(call.id or object(), call.tool, call.args) for call in _paired(messages)]


def _in_response(response: object) -> list[Message]:
    """A proxy logs the response beside the request's messages."""
    if isinstance(response, str):
        response = embedded_json(response)
    if isinstance(response, dict):
        if messages := [response] if is_message(response) else _listed(response):
            return messages
    elif _has_messages(response):
        return dialects.objects(response, "response")
    if response and dialects.CALL_KEY.search(exact_json.as_text(response)):
        raise Unreadable("response: has a tool call in no format that is read")
    return []


def _listed(conversation: _Fields) -> list[Message]:
    messages = [conversation] if _is_response(conversation) else []
    for name in ("messages", "input", "output"):
        listed = conversation.get(name)
        if name == "messages" or (type(listed) is list and not all(type(x) is str for x in listed)):
            messages += dialects.objects(conversation.get(name, []), name)
    choices = dialects.objects(conversation.get("choices", []), "choices")
    if len(choices) > 1:
        raise Unreadable("choices: there are several, and nothing says which was carried out")
    return messages + dialects.objects([each.get("message") for each in choices], "choices.message")


def _shared(conversation: dict[str, Any]) -> dict[str, Any]:
    shared = shared_fields(conversation)
    created = conversation.get("created_at") or conversation.get("created")
    if created and "ts" not in shared:
        shared["ts"] = created
    return shared


def _paired(messages: list[Message]) -> list[Call]:
    """Ids are reused and may be empty, so a result answers the first open call with its id in
    the latest turn that used that id. A turn ends with a message or a result."""
    calls = []
    unanswered: dict[str, deque[Call]] = {}
    turn: dict[str, deque[Call]] = {}
    for message in map(dialects.plain, messages):
        if "role" in message:
            turn = {}
        for step in dialects.steps(message):
            if isinstance(step, Result):
                turn = {}
                if waiting := unanswered.get(step.id):
                    waiting.popleft().result = step
                continue
            calls.append(step)
            if not step.result:
                unanswered[step.id] = turn.setdefault(step.id, deque())
                unanswered[step.id].append(step)
    return calls


def _action(call: Call) -> dict[str, Any]:
    args = call.args
    if isinstance(args, str):
        args = embedded_json(args) if args.strip() else {}
    if not call.result:
        return {"tool": call.tool, "args": args, "status": "started"}

    result, failed = call.result.content, call.result.is_error
    if isinstance(result, list) and result and all(map(_is_text_part, result)):
        result = "".join(part["text"] for part in result)
    if isinstance(result, str):
        failed = failed or result.lstrip().startswith("Error")
        result = embedded_json(result)
    status = "failed" if failed else "committed"
    return {"tool": call.tool, "args": args, "status": status, "result": result}


def _is_text_part(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    return part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)
