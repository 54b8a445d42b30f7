"""Logfire's spans for the OpenAI Agents SDK."""

from amends.formats.spans.shapes import Dialect, Span, ToolCall


def _tool(span: Span) -> str | None:
    is_tool = span.attributes.text("logfire.msg_template").startswith("Function: {name}")
    return span.attributes.text("name") if is_tool else None


def _read(span: Span) -> ToolCall:
    error = span.attributes.text("error") if span.attributes.json("error") else None
    return ToolCall(span.attributes.json("input"), span.attributes.json("output"), error=error)


DIALECT = Dialect(tool=_tool, read=_read)
