"""Reads tool calls and results from OpenAI chat, OpenAI Responses and Anthropic messages.

The three formats do not overlap, so each message is read as all three, with no detection.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from amends.domain.errors import Unreadable, quoted
from amends.domain.events import tool_results
from amends.domain.events.truncation import parse_if_json

Message = dict[str, Any]

# The application runs these tools, and answers each with an item of the type `..._output`.
_CLIENT_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "shell_call",
    "local_shell_call",
    "apply_patch_call",
)
# OpenAI runs these tools, and the item contains its own result.
_HOSTED_CALLS = (
    "mcp_call",
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
)
_OUTPUTS = tuple(f"{kind}_output" for kind in _CLIENT_CALLS)
_OTHER_ITEMS = (
    "reasoning",
    "item_reference",
    "mcp_list_tools",
    "mcp_approval_request",
    "mcp_approval_response",
)
_TOOL_USES = ("tool_use", "server_tool_use", "mcp_tool_use")
_UNSUPPORTED_BLOCKS = ("toolUse", "functionCall", "tool-call", "tool_call", "toolCall")
_UNSUPPORTED_FIELDS = ("toolInvocations", "functionCall", "toolCall", "tool_call")
_LANGCHAIN_TYPES = ("ai", "AIMessageChunk", "human", "system", "tool", "function")
_CONTENTS = ("content", "tool_calls", "toolCalls", "function_call", "tool_call_id")
_TIMES = ("ts", "timestamp", "created_at", "createdAt")
_NO_RESULT_YET = "IN_PROGRESS"  # Pipecat's placeholder for a result.
_LONG_WORD = re.compile(r"[A-Za-z0-9]{8,}")

# Finds a tool call in JSON text of any shape.
_CALL = r"(tool|function)[_-]?(calls?|use)\\*"
CALL_KEY = re.compile(rf'{_CALL}"\s*:\s*(\[\s*)?\{{|"type\\*"\s*:\s*\\*"\w*{_CALL}"', re.IGNORECASE)


@dataclass(slots=True)
class ToolResult:
    id: str
    content: Any
    is_error: bool

    def __post_init__(self) -> None:
        content = tool_results.join_text_parts(self.content)
        self.content = parse_if_json(content) if isinstance(content, str) else content

    @property
    def status(self) -> tool_results.ResultStatus:
        if self.is_error:
            return tool_results.status_of_error(self.content)
        return tool_results.status_of_result(tool_results.parse_result(self.content))


@dataclass(slots=True)
class ToolCall:
    id: str
    tool: Any
    args: Any
    result: ToolResult | None = None

    def __post_init__(self) -> None:
        if isinstance(self.args, str):
            self.args = parse_if_json(self.args) if self.args.strip() else {}

    @property
    def has_random_id(self) -> bool:
        """True for an id like `call_Zq81kLm0`, and false for a counter like `call_0` or `pay:1`."""
        words = _LONG_WORD.findall(self.id.replace(str(self.tool), " "))
        return any(map(_is_random, words))


class Utterance(NamedTuple):
    """Marks the start of a message. `text` is empty if the message has a tool call or a result."""

    text: str
    role: Any
    ts: str = ""  # The message's own time, which is the same in every request that repeats it.

    @property
    def is_system(self) -> bool:
        return self.role in ("system", "developer")


Step = Utterance | ToolCall | ToolResult


def is_message(data: object) -> bool:
    if not isinstance(data, dict):
        return False
    message = _from_langchain(data)
    has_content = not message.keys().isdisjoint(_CONTENTS)
    is_result = "tool_call_id" in message and "content" in message
    return ("role" in message and has_content) or is_result or is_responses_item(data)


def has_messages(data: object) -> bool:
    return isinstance(data, list) and any(map(is_message, data))


def is_response(message: Message) -> bool:
    """Return whether the message is a whole Anthropic response."""
    return message.get("type") == "message" and "role" in message and "model" in message


def is_responses_item(data: Message) -> bool:
    return data.get("type") in (*_CLIENT_CALLS, *_HOSTED_CALLS, *_OUTPUTS, *_OTHER_ITEMS)


def _from_langchain(message: Message) -> Message:
    """Convert a LangChain message to OpenAI's chat format. Return any other unchanged."""
    if "role" in message:
        return message
    if "lc" in message and isinstance(inner := message.get("kwargs"), dict):
        message = {"type": "ai"} | inner
    if (kind := message.get("type")) not in _LANGCHAIN_TYPES:
        return message
    if isinstance(inner := message.get("data"), dict):
        message = inner
    if not message.get("tool_calls") and isinstance(raw := message.get("additional_kwargs"), dict):
        message = message | {name: raw.get(name) for name in ("tool_calls", "function_call")}
    return message | {"role": kind}


def steps(message: Message) -> Iterator[Step]:
    """Yield a message's text, tool calls and results in order, or raise Unreadable."""
    message = _from_langchain(message)
    _refuse_unknown_calls(message)
    tool_steps = list(_calls_and_results(message))
    if "role" in message:
        utterance = Utterance("" if tool_steps else _text_of(message), message["role"])
        ts = next((message[name] for name in _TIMES if message.get(name)), "")
        # A system prompt's time is left out, because each request writes the prompt again.
        yield utterance if utterance.is_system else utterance._replace(ts=str(ts))
    yield from (s for s in tool_steps if isinstance(s, ToolCall) or s.content != _NO_RESULT_YET)


def _text_of(message: Message) -> str:
    if isinstance(content := message.get("content"), str):
        return content.strip()
    parts = (block.get("text") for block in _blocks(message, "content"))
    return "".join(part for part in parts if isinstance(part, str)).strip()


def _calls_and_results(message: Message) -> Iterator[ToolCall | ToolResult]:
    listed = list(_openai_chat(message))
    yield from listed
    yield from _openai_responses(message)
    # LangChain has an Anthropic tool call twice: in `tool_calls`, and as a content block.
    ids = {step.id for step in listed if isinstance(step, ToolCall) and step.id}
    yield from (s for s in _anthropic(message) if isinstance(s, ToolResult) or s.id not in ids)


def list_of_objects(value: object, name: str) -> list[Message]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise Unreadable(f"{name}: should be a list of objects")
    return value


def _openai_chat(message: Message) -> Iterator[ToolCall | ToolResult]:
    calls = message.get("tool_calls") or message.get("toolCalls") or []
    if not calls and (legacy := message.get("function_call")):
        calls = [{"function": legacy}]
    for call in list_of_objects(calls, "tool_calls"):
        function = call.get("function") or call.get("custom") or call
        if not isinstance(function, dict):
            raise Unreadable("tool_calls: function should be an object")
        args = _first(function, "arguments", "input", "args")
        yield ToolCall(_id(call, "id", "toolCallId"), _first(function, "name", "toolName"), args)
    answered = _id(message, "tool_call_id", "toolCallId")
    if message.get("role") in ("tool", "function") or (answered and not calls):
        yield ToolResult(answered, message.get("content"), _is_flagged_error(message))


def _openai_responses(item: Message) -> Iterator[ToolCall | ToolResult]:
    kind = item.get("type")
    if kind in _OUTPUTS:
        yield ToolResult(_id(item, "call_id", "id"), item.get("output"), _is_flagged_error(item))
    elif kind in _CLIENT_CALLS or kind in _HOSTED_CALLS:
        # A built-in tool is named after its type. A function with no name is rejected later.
        is_named = kind in ("function_call", "custom_tool_call", "mcp_call")
        tool = item.get("name") if is_named else str(kind).removesuffix("_call")
        args = _first(item, "arguments", "input", "action", "operation", "code", "queries")
        result = _hosted_result(item) if kind in _HOSTED_CALLS else None
        yield ToolCall(_id(item, "call_id", "id"), tool, args, result)


def _hosted_result(item: Message) -> ToolResult | None:
    content = _first(item, "error", "output", "outputs", "results", "result")
    failed = _is_flagged_error(item) or bool(item.get("error"))
    has_ended = failed or content is not None or item.get("status") == "completed"
    return ToolResult("", content, failed) if has_ended else None


def _anthropic(message: Message) -> Iterator[ToolCall | ToolResult]:
    for block in _blocks(message, "content"):
        if block.get("type") in _TOOL_USES:
            yield ToolCall(_id(block, "id"), block.get("name"), block.get("input"))
        elif str(block.get("type")).endswith("tool_result"):
            content = block.get("content")
            kind = str(content.get("type")) if isinstance(content, dict) else ""
            failed = _is_flagged_error(block) or kind.endswith("tool_result_error")
            yield ToolResult(_id(block, "tool_use_id"), content, failed)


def _refuse_unknown_calls(message: Message) -> None:
    """Raise Unreadable for a tool call in an unknown format. Skipping it would hide an action."""
    kind = str(message.get("type"))
    is_unknown_call = kind.endswith(("_call", "tool_use")) and not is_responses_item(message)
    names = [kind] if is_unknown_call else []
    names += [name for name in _UNSUPPORTED_FIELDS if message.get(name)]
    for part in (*_blocks(message, "content"), *_blocks(message, "parts")):
        spellings = (*_UNSUPPORTED_BLOCKS, "function_call")
        names += [name for name in spellings if name in part or name == part.get("type")]
    if names:
        raise Unreadable(f"messages: {quoted(names[0])} is a tool call in no format that is read")


def _blocks(message: Message, name: str) -> list[Message]:
    blocks = message.get(name)
    return [b for b in (blocks if isinstance(blocks, list) else [blocks]) if isinstance(b, dict)]


def _is_random(word: str) -> bool:
    """Return whether a word is varied, and is not a name with a counter like `toolCall12`."""
    return len(set(word)) >= 6 and not re.fullmatch(r"([A-Z]?[a-z]{3,}+)++\d{0,6}", word)


def _is_flagged_error(result: Message) -> bool:
    is_error = result.get("is_error") is True or result.get("isError") is True
    return is_error or result.get("status") in ("error", "failed")


def _id(data: Message, *names: str) -> str:
    return str(_first(data, *names) or "")


def _first(data: Message, *names: str) -> Any:
    return next((data[name] for name in names if data.get(name) is not None), None)
