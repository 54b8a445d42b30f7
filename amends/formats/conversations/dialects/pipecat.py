"""Pipecat's contexts. They are in a model's dialect, with placeholders where a result is missing.

`COMPLETED` stands for a tool that returned nothing, and so is read as any other result.
"""

import re
from collections.abc import Iterator

from amends.formats.conversations.dialects.dialect import Dialect, decoded, first, first_id
from amends.formats.conversations.steps import Aside, Json, ToolResult, ToolStep

_MAY_HAVE_ACTED = re.compile(r"CANCELLED(\Z|: this tool call)|The function `[^`]*` failed and")


def _tools(message: Json) -> Iterator[ToolStep]:
    """A tool that runs in the background reports in messages of JSON text."""
    content = message.get("content")
    if message.get("role") not in ("tool", "developer") or "async_tool" not in str(content)[:100]:
        return
    if isinstance(report := decoded(content), dict) and report.get("type") == "async_tool":
        id_ = first_id(report, "tool_call_id")
        if report.get("status") == "finished":
            yield ToolResult(message, id_, report.get("result"))
        else:
            yield Aside(message, id_)


def _revise(result: ToolResult) -> ToolResult | Aside:
    text = result.content
    if isinstance(text, dict) and len(text) == 1:  # Gemini takes only an object.
        text = first(text, "value", "response")
    if text == "IN_PROGRESS":
        return Aside(result.source, result.id)
    if isinstance(text, str) and _MAY_HAVE_ACTED.match(text):
        result.outcome = "unknown"
    return result


DIALECT = Dialect("Pipecat", read_tools=_tools, revise_result=_revise)
