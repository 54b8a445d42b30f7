"""The tool calls of a conversation in OpenAI's chat format."""

import hashlib
from collections.abc import Iterator
from typing import Any

from amends.ledger import exact_json
from amends.ledger.errors import Unreadable
from amends.ledger.shortening import embedded_json

# What a conversation may say about all of its actions.
_SHARED = ("tenant_id", "agent_id", "model", "prompt_version", "tool_version", "ts", "url")
_OTHER_FORMATS_CALLS = ("tool_use", "function_call")


def is_conversation(data: object) -> bool:
    return isinstance(data, dict) and "messages" in data and not _names_an_action(data)


def is_message(data: object) -> bool:
    if not isinstance(data, dict) or "role" not in data or _names_an_action(data):
        return False
    return not data.keys().isdisjoint(("content", "tool_calls", "function_call"))


def tool_calls(conversation: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield an action for each tool call. Raises Unreadable before the first, or not at all."""
    messages = conversation["messages"]
    if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
        raise Unreadable("messages: should be a list of objects")
    call_id = conversation.get("id")
    if call_id is None or call_id == "":
        call_id = hashlib.sha256(exact_json.dumps(messages, sort_keys=True)).hexdigest()[:16]
    shared = {name: conversation[name] for name in _SHARED if name in conversation}
    for number, action in enumerate(_paired(messages), 1):
        yield {"action_id": f"{call_id}:{number:03}", "call_id": call_id} | shared | action


def _paired(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Ids are reused and may be empty, so a result answers the first open call with its id in
    the latest message that made calls."""
    actions = []
    unanswered: list[tuple[object, dict[str, Any]]] = []
    for message in messages:
        _refuse_other_formats(message)
        if calls := _calls(message):
            unanswered = calls
            actions += [action for _, action in calls]
        elif message.get("role") in ("tool", "function"):
            wanted = message.get("tool_call_id") or None
            found = next((n for n, (id_, _) in enumerate(unanswered) if id_ == wanted), None)
            if found is not None:
                unanswered.pop(found)[1].update(_outcome(message))
    return actions


def _calls(message: dict[str, Any]) -> list[tuple[object, dict[str, Any]]]:
    calls = message.get("tool_calls") or []
    if legacy := message.get("function_call"):
        calls = [{"function": legacy}]
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise Unreadable("tool_calls: should be a list of objects")
    return [(call.get("id") or None, _action(call)) for call in calls]


def _action(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function") or call.get("custom") or call
    if not isinstance(function, dict):
        raise Unreadable("tool_calls: function should be an object")
    args = function.get("arguments", function.get("input"))
    if isinstance(args, str):
        args = embedded_json(args) if args.strip() else {}
    return {"tool": function.get("name"), "args": args, "status": "started"}


def _outcome(message: dict[str, Any]) -> dict[str, Any]:
    result = message.get("content")
    if isinstance(result, list) and result and all(map(_is_text_part, result)):
        result = "".join(part["text"] for part in result)
    failed = message.get("is_error") is True or message.get("status") == "error"
    if isinstance(result, str):
        failed = failed or result.lstrip().startswith("Error")
        result = embedded_json(result)
    return {"result": result, "status": "failed" if failed else "committed"}


def _is_text_part(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str


def _refuse_other_formats(message: dict[str, Any]) -> None:
    """Read as chat, such a trace would seem to have made no calls."""
    content = message.get("content")
    for part in (message, *(content if isinstance(content, list) else ())):
        if isinstance(part, dict) and part.get("type") in _OTHER_FORMATS_CALLS:
            raise Unreadable(f"messages: {part['type']} is not OpenAI's chat format")


def _names_an_action(data: dict[str, Any]) -> bool:
    return not data.keys().isdisjoint(("action_id", "decision_id", "effect_id", "tool", "action"))
