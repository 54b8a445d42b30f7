"""Anthropic's Messages API, with its server and MCP tools."""

from collections.abc import Iterator

from amends.formats.conversations.dialects.dialect import (
    Dialect,
    first_id,
    flagged_outcome,
    member,
    objects,
)
from amends.formats.conversations.steps import Json, ToolCall, ToolResult, ToolStep


def is_response(message: Json) -> bool:
    """Return whether the message is a whole response."""
    return message.get("type") == "message" and "role" in message and "model" in message


def _tools(message: Json) -> Iterator[ToolStep]:
    for block in objects(message, "content"):
        if block.get("type") in ("tool_use", "server_tool_use", "mcp_tool_use"):
            yield ToolCall(block, first_id(block, "id"), block.get("name"), block.get("input"))
        elif str(block.get("type")).endswith("tool_result"):
            is_error = str(member(block, "content").get("type")).endswith("tool_result_error")
            outcome = "error" if is_error else flagged_outcome(block)
            yield ToolResult(block, first_id(block, "tool_use_id"), block.get("content"), outcome)


DIALECT = Dialect("Anthropic", read_tools=_tools)
