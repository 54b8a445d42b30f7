"""Records the function tools of the OpenAI Agents SDK."""

import copy
import re
from collections.abc import Awaitable, Callable
from traceback import walk_tb
from typing import Any

from agents import Agent, FunctionTool, ToolOutputText, get_current_trace
from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR, _FailureHandlingFunctionToolInvoker
from agents.tool_context import ToolContext

from amends.adapters.tool_calls import ErrorResult, ToolCall, as_value, refuse_if_decorated
from amends.ledger.compensation import Failed
from amends.sdk.client import Ledger

__all__ = ["record_tools"]

Invoke = Callable[[ToolContext[Any], str], Awaitable[Any]]

# As the Responses API names an item. Other providers count from 0 in each run, or send a constant.
_UNIQUE_ITEM_ID = re.compile(r"fc_[0-9a-f]{32,}")
_MARK = "_amends_records_it"


def record_tools(ledger: Ledger, *agents: Agent[Any]) -> None:
    """Record the function tools that these agents have now. Name those behind handoffs too."""
    for agent in agents:
        agent.tools = [
            _recorded_tool(ledger, tool) if isinstance(tool, FunctionTool) else tool
            for tool in agent.tools
        ]


def _recorded_tool(ledger: Ledger, tool: FunctionTool) -> FunctionTool:
    """A copy, since other agents may have the tool too."""
    refuse_if_decorated(tool.name, getattr(tool, "__wrapped__", None))
    tool = copy.copy(tool)
    invoker = tool.on_invoke_tool
    if isinstance(invoker, _FailureHandlingFunctionToolInvoker):
        # Outside it an exception is only text, and approvals need to find it in its place.
        inner = invoker._invoke_tool_impl
        invoker._invoke_tool_impl = _recorded(ledger, tool.name, inner)
        vars(invoker._invoke_tool_impl).update(getattr(inner, "__dict__", {}))
    else:
        tool.on_invoke_tool = _recorded(ledger, tool.name, invoker)
    return tool


def _recorded(ledger: Ledger, name: str, invoke: Invoke) -> Invoke:
    if hasattr(invoke, _MARK):
        return invoke

    # Not `wraps`: the runner reads the signature, and gives the ids only to a ToolContext.
    async def recorded(context: ToolContext[Any], arguments: str) -> Any:
        tool = f"{space}.{name}" if (space := context.tool_namespace) else name
        call = ToolCall(ledger, tool, as_value(arguments or "{}"), **_origin_of(context))
        async with call.action() as action:
            try:
                output = await invoke(context, arguments)
            except Exception as error:
                if _is_from_parsing(error):
                    action.error = Failed("invalid arguments")
                raise
            if getattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, False):
                action.error = ErrorResult()
            else:
                is_text = isinstance(output, ToolOutputText)
                action.result = as_value(output.text if is_text else output)
        return output

    setattr(recorded, _MARK, True)
    return recorded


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
    """Its type and text prove nothing: an agent that the tool ran may have raised the same."""
    beneath_us = [frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)][1:3]
    return beneath_us == ["_on_invoke_tool_impl", "_prepare_arguments"]
