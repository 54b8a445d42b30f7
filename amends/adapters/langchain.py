"""Records the tools of a LangChain agent, or of a LangGraph `ToolNode`."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode

from amends.adapters.langchain_results import replay, set_outcome
from amends.adapters.langgraph_origins import messages_of, origin_of
from amends.adapters.tool_calls import CoverageWarnings, ToolCall, refuse_if_decorated, why_not_run
from amends.domain.errors import Replayed
from amends.sdk.client import Ledger

__all__ = ["RecordTools", "record_tools", "why_not_run"]

T = TypeVar("T")

log = logging.getLogger(__name__)


class RecordTools(AgentMiddleware[Any, Any]):
    """Middleware for `create_agent` that records and gates its tools, sync and async.

    List it last, so that it sees the tool call that really runs. A blocked write raises Blocked.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._warnings = ledger, CoverageWarnings()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], T]
    ) -> T:
        _warn_of_provider_tools(self._warnings, request.tools, [])
        response = handler(request)
        _warn_of_provider_tools(self._warnings, [], getattr(response, "result", []))
        return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[T]]
    ) -> T:
        _warn_of_provider_tools(self._warnings, request.tools, [])
        response = await handler(request)
        _warn_of_provider_tools(self._warnings, [], getattr(response, "result", []))
        return response

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], T]
    ) -> T:
        with _recording(self._ledger, request) as run:
            return run.check_for_unknown_tool(handler(run.request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[T]]
    ) -> T:
        with _recording(self._ledger, request) as run:
            return run.check_for_unknown_tool(await handler(run.request))


def record_tools(ledger: Ledger, node: ToolNode) -> ToolNode:
    """Record and gate the tools of a node, and return the node. A blocked write raises Blocked."""
    # The public `wrap_tool_call` would make the node pass every exception to the model, even those
    # that its `handle_tool_errors` leaves out.
    execute, aexecute = node._execute_tool_sync, node._execute_tool_async
    warnings = CoverageWarnings()

    def recorded(request: ToolCallRequest, *rest: Any) -> object:
        _warn_of_provider_tools(warnings, [], messages_of(request, node))
        with _recording(ledger, request, node) as run:
            return run.check_for_unknown_tool(execute(run.request, *rest))

    async def arecorded(request: ToolCallRequest, *rest: Any) -> object:
        _warn_of_provider_tools(warnings, [], messages_of(request, node))
        with _recording(ledger, request, node) as run:
            return run.check_for_unknown_tool(await aexecute(run.request, *rest))

    if "_execute_tool_sync" not in vars(node):
        vars(node).update(_execute_tool_sync=recorded, _execute_tool_async=arecorded)
    return node


def _warn_of_provider_tools(
    warnings: CoverageWarnings, tools: Iterable[object], messages: Iterable[object]
) -> None:
    """A provider's tool is declared as a dict or, if bound to the model, seen only once it ran."""
    remote = [tool for tool in tools if isinstance(tool, dict)]
    for message in messages:
        if isinstance(message, AIMessage) and not isinstance(message.content, str):
            remote += [dict(b) for b in message.content_blocks if b["type"] == "server_tool_call"]
    for tool in remote:
        inner = tool["function"] if isinstance(tool.get("function"), dict) else tool
        name = inner.get("name") or tool.get("server_label") or tool.get("type") or list(tool)
        why = "it runs at the model's provider, or outside the agent's tool node"
        warnings.warn(f"the tool {name!r}", why)


class _Run:
    """The request to pass on, with its tool replaced by a copy that records itself."""

    def __init__(self, request: ToolCallRequest, call: ToolCall) -> None:
        self.request, self._call = request, call
        if request.tool:
            self.request = request.override(tool=_recording_copy(request.tool, call))

    def check_for_unknown_tool(self, answer: T) -> T:
        unknown = f"Error: {self.request.tool_call['name']} is not a valid tool"
        text = answer.text if isinstance(answer, ToolMessage) else ""
        if self.request.tool is None and text.startswith(unknown):
            self._call.redact_as_unknown_tool()
            self._call.record_never_ran("unknown tool")
        return answer


@contextmanager
def _recording(
    ledger: Ledger, request: ToolCallRequest, node: ToolNode | None = None
) -> Iterator[_Run]:
    name, args = request.tool_call["name"], request.tool_call["args"]
    bodies = (getattr(request.tool, attr, None) for attr in ("func", "coroutine", "_run", "_arun"))
    refuse_if_decorated(name, *bodies)
    call = ToolCall(ledger, name, args, **origin_of(request, node))
    try:
        yield _Run(request, call)
    finally:
        if not call.is_recorded:
            log.warning(
                "amends: %r was not gated, since it was not seen to run. "
                "Is RecordTools the last middleware?",
                name,
            )
            call.action().record("started")


def _recording_copy(tool: BaseTool, call: ToolCall) -> BaseTool:
    """Copy the tool for one tool call, and wrap its body, to see the real result or exception.

    Further out both are text, and a ValidationError from the body looks like invalid arguments.
    """

    def parse(*args: Any, **kwargs: Any) -> object:
        try:
            return tool._to_args_and_kwargs(*args, **kwargs)
        except Exception:
            call.record_never_ran("invalid arguments")
            raise

    @wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> object:
        try:
            with (action := call.action()):
                try:
                    output = tool._run(*args, **kwargs)
                    set_outcome(action, output, tool, call.is_replayable)
                    return output
                except GraphInterrupt as error:
                    interrupt, action.status = error, "started"
        except Replayed as replayed:
            return replay(replayed, action, tool)
        raise interrupt  # Only after the action's block, since an `interrupt()` is not an error.

    @wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> object:
        try:
            async with (action := call.action()):
                try:
                    output = await tool._arun(*args, **kwargs)
                    set_outcome(action, output, tool, call.is_replayable)
                    return output
                except GraphInterrupt as error:
                    interrupt, action.status = error, "started"
        except Replayed as replayed:
            return replay(replayed, action, tool)
        raise interrupt

    copy = tool.model_copy()
    vars(copy).update(_to_args_and_kwargs=parse, _run=run, _arun=arun)
    return copy
