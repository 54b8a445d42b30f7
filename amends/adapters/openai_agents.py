"""Records the function tools and custom tools of the OpenAI Agents SDK."""

import copy
import inspect
import re
from collections.abc import Callable
from functools import partial
from traceback import walk_tb
from typing import Any

from agents import Agent, CustomTool, FunctionTool, ItemHelpers, ToolOutputText, get_current_trace
from agents.tool import (
    _DEFAULT_FAILURE_HANDLED_ATTR,
    _FailureHandlingFunctionToolInvoker,
    default_tool_error_function,
    maybe_invoke_function_tool_failure_error_function,
    resolve_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from amends.adapters.openai_coverage import ORIGINAL, Coverage, OnRun
from amends.adapters.replays import cannot_rebuild, rebuild_result, return_type
from amends.adapters.tool_calls import ErrorResult, ToolCall, refuse_if_decorated, why_not_run
from amends.domain.errors import Blocked, Replayed
from amends.domain.events.tool_results import parse_result
from amends.domain.undo.compensation import Failed
from amends.sdk.client import Ledger
from amends.sdk.recording.running_action import RunningAction

__all__ = ["record_tools", "why_not_run"]

Invoke = Callable[[ToolContext[Any], str], Any]

# The Responses API's item ids. Other providers count from 0 in each run, or send a constant.
_UNIQUE_ITEM_ID = re.compile(r"fc_[0-9a-f]{32,}")


def record_tools(ledger: Ledger, *agents: Agent[Any]) -> None:
    """Record and gate the function and custom tools of these agents and of all that they reach.

    By default the model is told of a blocked write. A warning is logged for any other kind of tool.
    """
    Coverage(partial(_recording_copy, ledger)).cover(agents)


def _recording_copy(
    ledger: Ledger, tool: FunctionTool | CustomTool, on_run: OnRun
) -> FunctionTool | CustomTool:
    """Return a copy that records itself, because other agents may share the original."""
    refuse_if_decorated(tool.name, getattr(tool, "__wrapped__", None), tool.on_invoke_tool)
    tool = copy.copy(tool)
    invoker = tool.on_invoke_tool
    if isinstance(invoker, _FailureHandlingFunctionToolInvoker):
        # Wrap inside the invoker: it turns exceptions into text, and approvals look for it here.
        inner = invoker._invoke_tool_impl
        invoker._invoke_tool_impl = _wrap_invoke(ledger, tool, inner, on_run)
        vars(invoker._invoke_tool_impl).update(getattr(inner, "__dict__", {}))
    else:
        tool.on_invoke_tool = _wrap_invoke(ledger, tool, invoker, on_run)
    return tool


def _wrap_invoke(
    ledger: Ledger, tool: FunctionTool | CustomTool, invoke: Invoke, on_run: OnRun
) -> Invoke:
    if hasattr(invoke, ORIGINAL) and hasattr(invoke, "__wrapped__"):
        return invoke  # It records already, beneath a wrapper of the user's.
    invoke = getattr(invoke, ORIGINAL, invoke)

    # No `wraps`, because the runner passes the ids only if the signature asks for a ToolContext.
    async def recorded(context: ToolContext[Any], arguments: str) -> Any:
        on_run(context.agent)
        name = f"{space}.{tool.name}" if (space := context.tool_namespace) else tool.name
        args = parse_result(arguments if isinstance(tool, CustomTool) else arguments or "{}")
        call = ToolCall(ledger, name, args, **_origin_of(context))
        has_begun = False
        try:
            async with call.action() as action:
                has_begun = True
                return await _run(action, invoke, context, arguments)
        except Blocked as error:
            if has_begun:  # A nested write was blocked, and this tool did run.
                raise
            blocked = error
        if isinstance(tool, CustomTool):  # Raising would show the model the exception's text.
            return why_not_run(blocked, name)
        if isinstance(blocked, Replayed):
            typed = tool._output_type_adapter
            returns = typed or return_type(getattr(tool, "__wrapped__", None))
            is_content = ItemHelpers._convert_tool_output_as_structured
            output = rebuild_result(blocked.result, returns, is_content)
            if not (typed and isinstance(output, str)):
                return output
            blocked = cannot_rebuild(blocked, "its output type")
        return await _handle_block(blocked, name, tool, context, arguments)

    setattr(recorded, ORIGINAL, invoke)
    return recorded


async def _run(
    action: RunningAction, invoke: Invoke, context: ToolContext[Any], arguments: str
) -> Any:
    try:
        output = invoke(context, arguments)
        output = await output if inspect.isawaitable(output) else output
    except Exception as error:
        if _is_from_parsing(error):
            action.error = Failed("invalid arguments")
        raise
    if getattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, False):
        action.error = ErrorResult()
    else:
        action.result = parse_result(output.text if isinstance(output, ToolOutputText) else output)
    return output


async def _handle_block(
    blocked: Blocked, name: str, tool: FunctionTool, context: ToolContext[Any], arguments: str
) -> str | None:
    """Treat the block like any error of the tool, but replace the framework's vague message."""
    invoker = tool.on_invoke_tool
    policy = resolve_function_tool_failure_error_function(tool, context)
    is_default = policy is default_tool_error_function
    if not (is_default and isinstance(invoker, _FailureHandlingFunctionToolInvoker)):
        raise blocked
    message = await maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=context, error=blocked
    )
    invoker._on_handled_error(tool, blocked, arguments, context)
    is_vague = message == default_tool_error_function(context, blocked)
    return why_not_run(blocked, name) if is_vague else message


def _origin_of(context: ToolContext[Any]) -> dict[str, Any]:
    agent, config, trace = context.agent, context.run_config, get_current_trace()
    item_id = getattr(context.tool_call, "id", None) or ""
    trace_id = trace.trace_id if trace and trace.trace_id != "no-op" else None
    model = getattr(config, "model", None) or getattr(agent, "model", None)
    model_name = getattr(model, "model", model)
    return {
        "step": f"{item_id} {context.tool_call_id}" if _UNIQUE_ITEM_ID.fullmatch(item_id) else None,
        "call_id": getattr(config, "group_id", None)
        or getattr(trace, "group_id", None)
        or trace_id,
        "agent_id": agent.name if agent else None,
        "model": model_name if isinstance(model_name, str) else None,
    }


def _is_from_parsing(error: Exception) -> bool:
    """Check the traceback, because an agent that the tool ran may raise an identical error."""
    callees = [frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)][1:3]
    return callees == ["_on_invoke_tool_impl", "_prepare_arguments"]
