"""What the record keeps of a LangChain tool's output, and what a replay makes of it."""

import re
from typing import Any, get_args

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.tools.base import _normalize_message_content
from langgraph.types import Command

from amends.adapters.replays import as_returned, beyond_the_record, return_type
from amends.adapters.tool_calls import error_result
from amends.domain.errors import Replayed
from amends.domain.events import tool_results
from amends.sdk.recording.running_action import RunningAction

# In a result: it came in a Command. A replay is handed the result and nothing else.
_COMMAND = "amends_command"


def keep(action: RunningAction, output: object, tool: BaseTool, is_replayable: bool) -> None:
    """The result is what the tool says to the model: no artifact, and no update of the state."""
    match output:
        case (content, _) if tool.response_format == "content_and_artifact":
            output = content
    match _answer_in(output):
        case ToolMessage(status="error", content=content):
            action.error = error_result(content)
            return
        case ToolMessage(content=content) | content:
            result = tool_results.parsed(_without_block(content))
    if is_replayable and _steers(output) and not _is_declared_to_steer(tool):
        if (ending := tool_results.ending_of(result)) != "committed":
            action.status = ending  # Beneath the mark, an error's text would not be read.
        result = (result if isinstance(result, dict) else {"answer": result}) | {_COMMAND: True}
    action.result = result


def replay(replayed: Replayed, action: RunningAction, tool: BaseTool) -> object:
    """What the tool's body returns in place of running. Raises Blocked for a `Command`."""
    if replayed.action_id != action.action_id:  # It comes from a block inside the tool.
        raise replayed
    result, returns = replayed.result, _returns(tool)
    if _is_declared_to_steer(tool) or (isinstance(result, dict) and _COMMAND in result):
        raise beyond_the_record(replayed, "a Command") from None
    if tool.response_format == "content_and_artifact":
        content_type, *_ = get_args(returns) or [Any]
        return as_returned(result, content_type, _is_content), None
    return as_returned(result, returns, _is_content)


def _returns(tool: BaseTool) -> Any:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    return return_type(function or tool._run)


def _is_declared_to_steer(tool: BaseTool) -> bool:
    """By its text, which also finds it in a union, a list, or an annotation that is only text."""
    return bool(re.search(r"(?<![\w.])(langgraph\.types\.)?Command\b", str(_returns(tool))))


def _steers(output: object) -> bool:
    parts = output if isinstance(output, list) else [output]
    return any(isinstance(each, Command) for each in parts)


def _is_content(value: object) -> bool:
    return _normalize_message_content(value) is not None


def _answer_in(output: object) -> object:
    """A tool that steers the graph puts its answer among the messages of a `Command`."""
    match output:
        case Command(update=dict(update)):
            parts = [each for value in update.values() if type(value) is list for each in value]
        case Command(update=list(parts)):
            pass
        case Command():
            return None
        case [Command() | ToolMessage(), *_]:
            parts = [_answer_in(each) for each in output]
        case _:
            return output
    return next((each for each in reversed(parts) if isinstance(each, ToolMessage)), None)


def _without_block(content: object) -> object:
    match content:
        case [{"type": "text", "text": text}]:
            return text
    return content
