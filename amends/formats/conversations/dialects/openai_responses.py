"""The items of OpenAI's Responses API, also in the camel case of JavaScript frameworks."""

from collections.abc import Iterator

from amends.formats.conversations.dialects.dialect import Dialect, first, first_id, flagged_outcome
from amends.formats.conversations.steps import Aside, Json, ToolCall, ToolResult, ToolStep

# Each of these is answered by an item of the type `..._output`.
_ANSWERED_CALLS = (
    "function_call", "custom_tool_call", "computer_call", "shell_call", "local_shell_call",
    "apply_patch_call", "clock_call", "video_read_call", "video_metadata_call",
)  # fmt: skip
# OpenAI runs these tools, and the item contains its own result.
_HOSTED_CALLS = (
    "mcp_call", "web_search_call", "file_search_call", "code_interpreter_call",
    "image_generation_call",
)  # fmt: skip
_OUTPUTS = tuple(f"{kind}_output" for kind in _ANSWERED_CALLS)
# These run no tool. An approved MCP call, and each call that a program makes, has its own item.
_ASIDES = (
    "reasoning", "item_reference", "compaction", "compaction_trigger", "configuration_update",
    "additional_tools", "tool_search_call", "tool_search_output", "program", "program_output",
    "mcp_list_tools", "mcp_approval_request", "mcp_approval_response",
)  # fmt: skip
_ITEMS = (*_ANSWERED_CALLS, *_HOSTED_CALLS, *_OUTPUTS, *_ASIDES)
_IDS = ("call_id", "callId", "id")
_ARGS = ("arguments", "args", "input", "action", "actions", "operation", "code", "queries")


def _message(item: Json) -> Json | None:
    if item.get("type") not in _ITEMS:
        return None
    # An item's `call_id` names a tool call, so it must not be taken for the conversation's.
    return {"item_id": first_id(item, *_IDS), "call_id": "", "callId": ""}


def _tools(item: Json) -> Iterator[ToolStep]:
    kind, id_ = item.get("type"), first_id(item, "item_id")
    if kind in _OUTPUTS:
        result = ToolResult(item, id_, item.get("output"), flagged_outcome(item))
        if item.get("status") in ("incomplete", "in_progress") and result.status == "committed":
            result.outcome = "unknown"
        yield result
    elif kind in _ANSWERED_CALLS or kind in _HOSTED_CALLS:
        # A built-in tool is named after its type. A function with no name is rejected later.
        is_named = kind in ("function_call", "custom_tool_call", "mcp_call")
        tool = item.get("name") if is_named else str(kind).removesuffix("_call")
        own_result = _hosted_result(item) if kind in _HOSTED_CALLS else None
        yield ToolCall(item, id_, tool, first(item, *_ARGS), own_result)
    elif kind in _ASIDES:
        yield Aside(item, id_)


def _hosted_result(item: Json) -> ToolResult | None:
    content = first(item, "error", "output", "outputs", "results", "result")
    outcome = "error" if item.get("error") else flagged_outcome(item)
    has_ended = outcome == "error" or content is not None or item.get("status") == "completed"
    return ToolResult(None, "", content, outcome) if has_ended else None


DIALECT = Dialect("OpenAI Responses", read_message=_message, read_tools=_tools)
