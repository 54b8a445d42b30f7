"""Converts a LangChain tool's output into a recorded result, and back again for a replay."""

import re
from typing import Any, get_args

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.tools.base import _normalize_message_content
from langgraph.types import Command

from amends.adapters.replays import cannot_rebuild, rebuild_result, return_type
from amends.adapters.tool_calls import error_result
from amends.domain.errors import Replayed
from amends.domain.events import tool_results
from amends.sdk.recording.running_action import RunningAction

# Marks a result that came in a Command. It is inside the result, since a replay gets nothing else.
_COMMAND = "amends_command"


def set_outcome(action: RunningAction, output: object, tool: BaseTool, is_replayable: bool) -> None:
    """Record only what the model sees, without any artifact or update of the graph's state."""
    match output:
        case (content, _) if tool.response_format == "content_and_artifact":
            output = content
    match _answer_in(output):
        case ToolMessage(status="error", content=content):
            action.error = error_result(content)
            return
        case ToolMessage(content=content) | content:
            result = tool_results.parse_result(_unwrap_text_block(content))
    if is_replayable and _has_command(output) and not _declares_command(tool):
        if (ending := tool_results.status_of_result(result)) != "committed":
            action.status = ending  # Once wrapped below, an error would not be recognised.
        result = (result if isinstance(result, dict) else {"answer": result}) | {_COMMAND: True}
    action.result = result


def replay(replayed: Replayed, action: RunningAction, tool: BaseTool) -> object:
    """Return the output for a tool that is not run again. Raises Blocked for a `Command`."""
    if replayed.action_id != action.action_id:  # A nested action raised it.
        raise replayed
    result, returns = replayed.result, _return_type(tool)
    if _declares_command(tool) or (isinstance(result, dict) and _COMMAND in result):
        raise cannot_rebuild(replayed, "a Command") from None
    if tool.response_format == "content_and_artifact":
        content_type, *_ = get_args(returns) or [Any]
        return rebuild_result(result, content_type, _is_content), None
    return rebuild_result(result, returns, _is_content)


def _return_type(tool: BaseTool) -> Any:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    return return_type(function or tool._run)


def _declares_command(tool: BaseTool) -> bool:
    """Search the annotation's text, which also covers unions, lists and string annotations."""
    return bool(re.search(r"(?<![\w.])(langgraph\.types\.)?Command\b", str(_return_type(tool))))


def _has_command(output: object) -> bool:
    parts = output if isinstance(output, list) else [output]
    return any(isinstance(part, Command) for part in parts)


def _is_content(value: object) -> bool:
    return _normalize_message_content(value) is not None


def _answer_in(output: object) -> object:
    """Find the tool's answer, which may be among the messages of a `Command`."""
    match output:
        case Command(update=dict(update)):
            parts = [item for value in update.values() if type(value) is list for item in value]
        case Command(update=list(parts)):
            pass
        case Command():
            return None
        case [Command() | ToolMessage(), *_]:
            parts = [_answer_in(part) for part in output]
        case _:
            return output
    return next((part for part in reversed(parts) if isinstance(part, ToolMessage)), None)


def _unwrap_text_block(content: object) -> object:
    match content:
        case [{"type": "text", "text": text}]:
            return text
    return content
