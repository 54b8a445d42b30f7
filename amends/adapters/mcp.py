"""Records the tools of an MCP server."""

import hashlib
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.server.mcpserver.tools import Tool
from mcp.types import CallToolResult, InputRequiredResult, TextContent
from pydantic import ValidationError

from amends.adapters.tool_calls import (
    ToolCall,
    error_result,
    refuse_if_decorated,
    why_not_run,
)
from amends.domain.errors import Blocked, Misuse
from amends.domain.events.tool_results import parsed
from amends.domain.undo.compensation import Failed
from amends.sdk.client import Ledger
from amends.sdk.recording.call_history import new_id
from amends.sdk.recording.running_action import RunningAction

__all__ = ["CALL_ID", "record_tools"]

CALL_ID = "amends/call_id"  # In a request's `_meta`: the conversation that it belongs to.

_step: ContextVar[str | None] = ContextVar("amends.mcp.step", default=None)


def record_tools(ledger: Ledger, server: MCPServer[Any]) -> None:
    """Record each tool call that the server gets, also for tools that are added later.

    This wraps `call_tool`, since a middleware sees every exception as the same error result.
    """
    if not isinstance(server, MCPServer):
        raise Misuse(f"record_tools covers only an MCPServer, not a {type(server).__name__}.")
    if _one_step_for_all_rounds in server.middleware:
        return
    call_tool, connection = server.call_tool, new_id()

    async def recorded(
        name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        tool = server._tool_manager.get_tool(name)
        refuse_if_decorated(name, tool.fn if tool else None)
        step = _step.get() or new_id()
        _step.set(None)  # A call that this tool makes is a decision of its own.
        known = {"call_id": _call_id(context, connection) or step, "class": _hinted_class(tool)}
        call = ToolCall(ledger, name, arguments, step, **known)
        if tool is None:
            call.treat_as_made_up()
        try:
            async with call.action() as action:
                try:
                    answer = await call_tool(name, arguments, context)
                except ToolError as error:
                    action.error = _behind(error)
                    raise
                _keep(action, answer, tool)
        except Blocked as blocked:
            raise ToolError(why_not_run(blocked, name)) from blocked
        return answer

    vars(server)["call_tool"] = recorded
    server.middleware.append(_one_step_for_all_rounds)


async def _one_step_for_all_rounds(
    ctx: ServerRequestContext[Any, Any], call_next: CallNext
) -> HandlerResult:
    """A tool that needs input answers so, and is called again with the state that it gave out.

    The step travels in that state. The server seals it, so no client can choose its own.
    """
    if ctx.method != "tools/call":
        return await call_next(ctx)
    params, step = dict(ctx.params or {}), new_id()
    if isinstance(state := params.get("requestState"), str) and state.startswith("amends:"):
        _, step, *own = state.split(":", 2)
        params["requestState"] = own[0] if own else None
        ctx = replace(ctx, params=params)
    _step.set(step)
    result = await call_next(ctx)
    if isinstance(result, dict) and result.get("resultType") == "input_required":
        own = [] if result.get("requestState") is None else [result["requestState"]]
        return result | {"requestState": ":".join(["amends", step, *own])}
    return result


def _call_id(context: Context[Any, Any] | None, connection: str) -> str | None:
    """What the client names, else its session. Without HTTP, a server has one client."""
    try:
        request = context.request_context if context else None
    except ValueError:  # The server's own code made the call, outside any request.
        request = None
    if request is None:
        return None
    if named := dict(request.meta or {}).get(CALL_ID):
        return str(named)
    if request.request is None:
        return connection
    session = request.request.headers.get("mcp-session-id")
    # Whoever knows a session's id can speak in it.
    return hashlib.sha256(session.encode()).hexdigest()[:32] if session else None


def _hinted_class(tool: Tool | None) -> int | None:
    """The catalog's class counts if it is higher."""
    return 0 if tool and tool.annotations and tool.annotations.read_only_hint else None


def _behind(error: ToolError) -> BaseException:
    """What the tool raised, which the server wraps once, or Failed if it never ran."""
    if not isinstance(error, UnexpectedToolError):
        if error.__cause__ is None and str(error).startswith("Unknown tool: "):
            return Failed("unknown tool")
        if isinstance(error.__cause__, ValidationError):
            return Failed("invalid arguments")
    return error.__cause__ or error


def _keep(
    action: RunningAction, answer: CallToolResult | InputRequiredResult, tool: Tool | None
) -> None:
    if not isinstance(answer, CallToolResult):
        if tool and tool.resolved_params:  # Its body runs only once they all have their input.
            action.error = Failed("it waits for input")
        else:
            action.status = "started"
    elif answer.is_error:
        texts = [parsed(each.text) for each in answer.content if isinstance(each, TextContent)]
        action.error = error_result([*texts, answer.structured_content])
    elif (value := answer.structured_content) is not None:
        is_wrapped = tool and tool.fn_metadata.wrap_output
        action.result = parsed(value["result"]) if is_wrapped else value
    else:
        parts = [parsed(p.text) if isinstance(p, TextContent) else p for p in answer.content]
        action.result = parts[0] if len(parts) == 1 else parts or None
