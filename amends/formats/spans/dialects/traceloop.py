"""Traceloop's OpenLLMetry, which wraps payloads differently for each library that it traces."""

from amends.formats.spans.payloads import from_langchain
from amends.formats.spans.shapes import Dialect, Span, ToolCall


def _tool(span: Span) -> str | None:
    is_tool = span.attributes.text("traceloop.span.kind") == "tool"
    return span.attributes.text("gen_ai.tool.name", "traceloop.entity.name") if is_tool else None


def _read(span: Span) -> ToolCall:
    args, is_mcp = span.attributes.json("traceloop.entity.input"), None
    match args:
        case {"input_str": text}:
            args = args.get("inputs") or text
        case {"tool_name": _, "arguments": arguments}:
            args, is_mcp = arguments, True
    match output := span.attributes.json("traceloop.entity.output"):
        case {"output": inner, "kwargs": _}:
            output = inner
    version = span.attributes.text("traceloop.entity.version") or None
    return from_langchain(args, output)._replace(version=version, is_mcp=is_mcp)


DIALECT = Dialect(
    tool=_tool,
    read=_read,
    context={"prompt": ("traceloop.prompt.version",)},
    metadata=("traceloop.association.properties",),
)
