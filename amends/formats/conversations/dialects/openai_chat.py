"""OpenAI's chat completions, which most frameworks and gateways write too."""

from collections.abc import Iterator

from amends.domain.errors import Unreadable
from amends.domain.events.tool_results import error_in
from amends.formats.conversations.dialects.dialect import Dialect, first, first_id, flagged_outcome
from amends.formats.conversations.steps import Json, ToolCall, ToolResult, ToolStep

_CONTENTS = ("content", "tool_calls", "toolCalls", "function_call", "tool_call_id")


def _message(message: Json) -> Json | None:
    is_result = "tool_call_id" in message and "content" in message
    has_content = not message.keys().isdisjoint(_CONTENTS)
    return {} if is_result or ("role" in message and has_content) else None


def _tools(message: Json) -> Iterator[ToolStep]:
    calls = message.get("tool_calls") or message.get("toolCalls") or []
    if not calls and (legacy := message.get("function_call")):
        calls = [legacy]
    if not isinstance(calls, list):
        raise Unreadable("tool_calls: should be a list of objects")
    yield from map(_call, calls)
    answered = first_id(message, "tool_call_id", "toolCallId")
    if message.get("role") in ("tool", "function") or (answered and not calls):
        content = first(message, "content", "result", "output")
        if not content and (error := message.get("error")):
            yield ToolResult(message, answered, error, "error")
        elif error_in({"error": message.get("error")}):  # The two may contradict each other.
            result = ToolResult(message, answered, content, flagged_outcome(message))
            if result.status == "committed":
                result.outcome = "unknown"
            yield result
        else:
            yield ToolResult(message, answered, content, flagged_outcome(message))


def _call(call: object) -> ToolCall:
    """A malformed call keeps its number, and is rejected for having no tool."""
    if not isinstance(call, dict):
        return ToolCall(None, "", None, None)
    function = call.get("function") or call.get("custom") or call
    function = function if isinstance(function, dict) else {}
    tool, args = first(function, "name", "toolName"), first(function, "arguments", "input", "args")
    return ToolCall(call, first_id(call, "id", "toolCallId"), tool, args)


DIALECT = Dialect("OpenAI chat", read_message=_message, read_tools=_tools)
