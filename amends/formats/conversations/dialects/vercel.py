"""The Vercel AI SDK's UI messages and model messages, from version 4 on."""

from collections.abc import Iterator
from typing import Any

from amends.formats.conversations.dialects.dialect import (
    Dialect,
    first,
    first_id,
    flagged_outcome,
    member,
    objects,
)
from amends.formats.conversations.steps import Aside, Json, Outcome, ToolCall, ToolResult, ToolStep

_OUTPUT_TYPES: dict[str, Outcome] = {
    **dict.fromkeys(["text", "json", "content"], "returned"),
    **dict.fromkeys(["error-text", "error-json"], "error"),
    "execution-denied": "never ran",
}
_UNANSWERED = (
    "partial-call", "call", "input-streaming", "input-available", "approval-requested",
    "approval-responded",
)  # fmt: skip
_MASKED_ERROR = "An error occurred."  # What a UI stream says for any error, even a timeout.


def _message(message: Json) -> Json | None:
    if "role" not in message or message.keys().isdisjoint(("parts", "toolInvocations")):
        return None
    metadata = member(message, "metadata")
    return {
        "conversation_id": message.get("chatId"),
        "model": metadata.get("model"),
        "ts": first(message, "createdAt") or metadata.get("createdAt"),
    }


def _tools(message: Json) -> Iterator[ToolStep]:
    parts = [*objects(message, "parts"), *objects(message, "content")]
    for part in parts:
        kind, id_ = str(part.get("type")), first_id(part, "toolCallId")
        if kind == "tool-invocation" and (invocation := member(part, "toolInvocation")):
            yield from _invocation(invocation, invocation.get("toolName"))
        elif kind == "dynamic-tool" or (kind.startswith("tool-") and "state" in part):
            is_dynamic = kind == "dynamic-tool"
            yield from _invocation(part, part.get("toolName") if is_dynamic else kind[5:])
        elif kind == "tool-call":
            yield ToolCall(part, id_, part.get("toolName"), first(part, "input", "args"))
        elif kind == "tool-result":
            yield ToolResult(part, id_, *_output(part))
        elif kind in ("tool-approval-request", "tool-approval-response"):
            yield Aside(part)
    if not any(part.get("type") == "tool-invocation" for part in parts):  # Version 4 has both.
        for invocation in objects(message, "toolInvocations"):
            yield from _invocation(invocation, invocation.get("toolName"))


def _invocation(part: Json, tool: Any) -> Iterator[ToolCall]:
    """Read a call together with its outcome. One in an unknown state is left to be rejected."""
    state, approval = part.get("state"), member(part, "approval")
    if state == "output-denied" or approval.get("approved") is False:
        result = ToolResult(None, "", approval.get("reason"), "never ran")
    elif state == "output-error":
        error = part.get("errorText")
        result = ToolResult(None, "", error, "unknown" if error == _MASKED_ERROR else "error")
    elif state in _UNANSWERED or part.get("preliminary"):
        result = None
    elif state in ("output-available", "result") or "result" in part:
        result = ToolResult(None, "", first(part, "output", "result"))
    else:
        return
    args = first(part, "input", "args", "rawInput")
    yield ToolCall(part, first_id(part, "toolCallId"), tool, args, result)


def _output(part: Json) -> tuple[Any, Outcome]:
    output = member(part, "output")
    outcome = _OUTPUT_TYPES.get(str(output.get("type")))
    if outcome and output.keys() <= {"type", "value", "reason", "providerOptions"}:
        content = first(output, "value", "reason")
        return content, "unknown" if content == _MASKED_ERROR else outcome
    return first(part, "output", "result"), flagged_outcome(part)


DIALECT = Dialect("Vercel AI SDK", read_message=_message, read_tools=_tools)
