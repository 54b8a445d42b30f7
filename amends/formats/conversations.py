"""A conversation's tool calls as numbered actions, in any of the dialects."""

import hashlib
from collections import deque
from collections.abc import Iterator
from typing import Any

from amends.formats import dialects
from amends.formats.dialects import Call, Message, Result
from amends.formats.items import Item
from amends.ledger import exact_json, gauging, limits
from amends.ledger.errors import Unreadable
from amends.ledger.normalise import ALIASES
from amends.ledger.shortening import embedded_json

# What a conversation may say about all of its actions.
_SHARED = {"tenant_id", "agent_id", "model", "prompt_version", "tool_version", "ts", "url"}
_TEXT_PARTS = ("text", "input_text", "output_text")


def is_message(data: object) -> bool:
    if not isinstance(data, dict):
        return False
    has_content = not data.keys().isdisjoint(("content", "tool_calls", "function_call"))
    return ("role" in data and has_content) or dialects.is_responses_item(data)


def is_conversation(data: object) -> bool:
    """A request, a response, or a bare list of messages."""
    if not isinstance(data, dict):
        return _has_messages(data)
    if "messages" in data or _has_messages(data.get("input")) or _has_messages(data.get("output")):
        return True
    return "model" in data and ("choices" in data or isinstance(data.get("input"), str))


def tool_calls(item: Item) -> Iterator[Item]:
    """Yield an action for each tool call of a conversation, or one problem for all of it."""
    conversation = item.data if isinstance(item.data, dict) else {"messages": item.data}
    try:
        messages = _messages(conversation)
        calls = _paired(messages)
    except Unreadable as error:
        yield Item(item.place, item.text, item.data, str(error))
        return
    call_id = conversation.get("id")
    if call_id is None or call_id == "":
        call_id = hashlib.sha256(exact_json.dumps(messages, sort_keys=True)).hexdigest()[:16]
    shared = {"call_id": call_id} | _shared(conversation)
    for number, call in enumerate(calls, 1):
        action = {"action_id": f"{call_id}:{number:03}"} | shared | _action(call)
        yield Item(f"{item.place}, tool call {number}", data=action)


class LooseMessages:
    """Gathers messages that stand alone in a file. They are one conversation, and one record.

    A run of Anthropic's responses is the exception: each has its own id, and is one by itself.
    """

    def __init__(self) -> None:
        self._items: list[Item] = []
        self._chars = self._values = 0

    def add(self, item: Item) -> Iterator[Item]:
        if self._is_one_response() and _is_response(item.data):
            yield from self.finish()
        text = exact_json.as_text(item.data)
        self._chars += len(text)
        self._values += gauging.most_values(text)
        if self._is_too_large():
            self._items.clear()
        else:
            self._items.append(Item(item.place, data=item.data))

    def finish(self) -> Iterator[Item]:
        if self._is_too_large():
            problem = (
                f"messages: one conversation may have {limits.RECORD_CHARS:,} characters and "
                f'{limits.RECORD_VALUES:,} values. Write one a line, as {{"id", "messages"}}'
            )
            yield Item("messages", "", problem=problem)
        elif self._is_one_response():
            yield from tool_calls(self._items[0])
        elif self._items:
            yield from tool_calls(Item("messages", data=[item.data for item in self._items]))
        self._items, self._chars, self._values = [], 0, 0

    def _is_one_response(self) -> bool:
        return len(self._items) == 1 and _is_response(self._items[0].data)

    def _is_too_large(self) -> bool:
        return self._chars > limits.RECORD_CHARS or self._values > limits.RECORD_VALUES


def _has_messages(data: object) -> bool:
    return isinstance(data, list) and any(map(is_message, data))


def _is_response(message: Message) -> bool:
    return message.get("type") == "message" and "role" in message and "model" in message


def _messages(conversation: dict[str, Any]) -> list[Message]:
    messages = [conversation] if _is_response(conversation) else []
    for name in ("messages", "input", "output"):
        if name == "messages" or isinstance(conversation.get(name), list):
            messages += dialects.objects(conversation.get(name, []), name)
    choices = dialects.objects(conversation.get("choices", []), "choices")
    if len(choices) > 1:
        raise Unreadable("choices: there are several, and nothing says which was carried out")
    return messages + dialects.objects([each.get("message") for each in choices], "choices.message")


def _shared(conversation: dict[str, Any]) -> dict[str, Any]:
    shared = {k: v for k, v in conversation.items() if ALIASES.get(k, k) in _SHARED}
    created = conversation.get("created_at") or conversation.get("created")
    if created and not any(ALIASES.get(name, name) == "ts" for name in shared):
        shared["ts"] = created
    return shared


def _paired(messages: list[Message]) -> list[Call]:
    """Ids are reused and may be empty, so a result answers the first open call with its id in
    the latest turn that used that id. A turn ends with a message or a result."""
    calls = []
    unanswered: dict[str, deque[Call]] = {}
    turn: dict[str, deque[Call]] = {}
    for message in messages:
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
