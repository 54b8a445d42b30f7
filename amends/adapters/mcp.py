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

from amends.adapters.tool_calls import ToolCall, error_result, refuse_if_decorated, why_not_run
from amends.domain.errors import Blocked, Misuse
from amends.domain.events.tool_results import parse_result
from amends.domain.undo.compensation import Failed
from amends.sdk.client import Ledger
from amends.sdk.recording.call_history import new_id
from amends.sdk.recording.running_action import RunningAction

__all__ = ["CALL_ID", "record_tools"]

CALL_ID = "amends/call_id"  # The key in a request's `_meta` that names its conversation.

_step: ContextVar[str | None] = ContextVar("amends.mcp.step", default=None)


def record_tools(ledger: Ledger, server: MCPServer[Any]) -> None:
    """Record and gate every tool call that the server receives, including tools added later.

    A blocked write returns an error result. Raises AmendsError for any other kind of server.
    """
    if not isinstance(server, MCPServer):
        raise Misuse(f"record_tools covers only an MCPServer, not a {type(server).__name__}.")
    if _one_step_for_all_rounds in server.middleware:
        return
    call_tool, connection = server.call_tool, new_id()

    # A middleware would not do, because it sees every exception as the same error result.
    async def recorded(
        name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        tool = server._tool_manager.get_tool(name)
        refuse_if_decorated(name, tool.fn if tool else None)
        step = _step.get() or new_id()
        _step.set(None)  # A tool call that this tool makes is a separate action.
        fields = {"call_id": _call_id(context, connection) or step, "class": _hinted_class(tool)}
        call = ToolCall(ledger, name, arguments, step, **fields)
        if tool is None:
            call.redact_as_unknown_tool()
        try:
            async with call.action() as action:
                try:
                    answer = await call_tool(name, arguments, context)
                except ToolError as error:
                    action.error = _unwrap(error)
                    raise
                _set_outcome(action, answer, tool)
        except Blocked as blocked:
            raise ToolError(why_not_run(blocked, name)) from blocked
        return answer

    vars(server)["call_tool"] = recorded
    server.middleware.append(_one_step_for_all_rounds)


async def _one_step_for_all_rounds(
    ctx: ServerRequestContext[Any, Any], call_next: CallNext
) -> HandlerResult:
    """Give all rounds of a tool that asks for input the same step, and so the same action.

    The step travels in the request state, which the server seals so that no client can forge it.
    """
    if ctx.method != "tools/call":
        return await call_next(ctx)
    params, step = dict(ctx.params or {}), new_id()
    if isinstance(state := params.get("requestState"), str) and state.startswith("amends:"):
        _, step, *rest = state.split(":", 2)
        params["requestState"] = rest[0] if rest else None
        ctx = replace(ctx, params=params)
    _step.set(step)
    result = await call_next(ctx)
    if isinstance(result, dict) and result.get("resultType") == "input_required":
        rest = [] if result.get("requestState") is None else [result["requestState"]]
        return result | {"requestState": ":".join(["amends", step, *rest])}
    return result


def _call_id(context: Context[Any, Any] | None, connection: str) -> str | None:
    """Use the id that the client gives, else its session. Without HTTP there is one client."""
    try:
        request = context.request_context if context else None
    except ValueError:  # The server's own code made the call, outside any request.
        request = None
    if request is None:
        return None
    if call_id := dict(request.meta or {}).get(CALL_ID):
        return str(call_id)
    if request.request is None:
        return connection
    session = request.request.headers.get("mcp-session-id")
    # The session id is hashed, because anyone who knows it can use the session.
    return hashlib.sha256(session.encode()).hexdigest()[:32] if session else None


def _hinted_class(tool: Tool | None) -> int | None:
    """Return class 0 for a read-only tool. A higher class in the catalog overrides this."""
    return 0 if tool and tool.annotations and tool.annotations.read_only_hint else None


def _unwrap(error: ToolError) -> BaseException:
    """Unwrap the exception that the tool raised, or return Failed if the tool never ran."""
    if not isinstance(error, UnexpectedToolError):
        if error.__cause__ is None and str(error).startswith("Unknown tool: "):
            return Failed("unknown tool")
        if isinstance(error.__cause__, ValidationError):
            return Failed("invalid arguments")
    return error.__cause__ or error


def _set_outcome(
    action: RunningAction, answer: CallToolResult | InputRequiredResult, tool: Tool | None
) -> None:
    if not isinstance(answer, CallToolResult):
        if tool and tool.resolved_params:  # The body has not run: it waits for these inputs.
            action.error = Failed("it waits for input")
        else:
            action.status = "started"
    elif answer.is_error:
        texts = [
            parse_result(part.text) for part in answer.content if isinstance(part, TextContent)
        ]
        action.error = error_result([*texts, answer.structured_content])
    elif (value := answer.structured_content) is not None:
        is_wrapped = tool and tool.fn_metadata.wrap_output
        action.result = parse_result(value["result"]) if is_wrapped else value
    else:
        parts = [parse_result(p.text) if isinstance(p, TextContent) else p for p in answer.content]
        action.result = parts[0] if len(parts) == 1 else parts or None
