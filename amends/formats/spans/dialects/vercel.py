"""The Vercel AI SDK's own conventions. From version 7 it may follow the GenAI conventions."""

from amends.formats.spans.model_outputs import requests_in
from amends.formats.spans.shapes import Dialect, Span, ToolCall

_OPERATION = "ai.toolCall"


def _tool(span: Span) -> str | None:
    tool = span.attributes.text("ai.toolCall.name")
    is_tool = tool or _OPERATION in (span.name, span.attributes.get("ai.operationId"))
    return tool if is_tool else None


def _read(span: Span) -> ToolCall:
    return ToolCall(
        args=span.attributes.json("ai.toolCall.args", "ai.toolCall.input"),
        result=span.attributes.json("ai.toolCall.result", "ai.toolCall.output"),
        id=span.attributes.text("ai.toolCall.id") or None,
    )


DIALECT = Dialect(
    tool=_tool,
    read=_read,
    requests=lambda span: requests_in(
        span.attributes.text("ai.response.toolCalls", "ai.result.toolCalls"), is_marked=True
    ),
    context={"agent": ("ai.telemetry.functionId",), "model": ("ai.model.id",)},
    metadata=("ai.telemetry.metadata", "ai.settings.context"),
)
