"""The spans of MCP clients and servers. Some name the tool only in the span's name."""

import re

from amends.formats.spans.shapes import Dialect, Span, ToolCall

_METHOD = "tools/call"
_NAME = re.compile(rf"(?:MCP send )?{_METHOD} (.+)")


def _tool(span: Span) -> str | None:
    named = _NAME.fullmatch(span.name)
    if not (named or span.attributes.text("mcp.method.name") == _METHOD):
        return None
    return span.attributes.text("gen_ai.tool.name", "mcp.tool.name") or (named and named[1])


def _read(span: Span) -> ToolCall:
    is_error = span.attributes.get("mcp.tool.result.is_error") is True
    return ToolCall(error="" if is_error else None, is_mcp=True)


DIALECT = Dialect(tool=_tool, read=_read)
