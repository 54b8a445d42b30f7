"""Records the tools of a LangChain agent, or of a LangGraph `ToolNode`."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode

from amends.adapters.langchain_results import keep, replay
from amends.adapters.langgraph_origins import origin_of
from amends.adapters.tool_calls import ToolCall, refuse_if_decorated, why_not_run
from amends.ledger.errors import Replayed
from amends.sdk.client import Ledger

__all__ = ["RecordTools", "record_tools", "why_not_run"]

T = TypeVar("T")

log = logging.getLogger(__name__)


class RecordTools(AgentMiddleware[Any, Any]):
    """Middleware for `create_agent`. List it last, so that it sees the call that really runs."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], T]
    ) -> T:
        with _recording(self._ledger, request) as run:
            return run.seen(handler(run.request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[T]]
    ) -> T:
        with _recording(self._ledger, request) as run:
            return run.seen(await handler(run.request))


def record_tools(ledger: Ledger, node: ToolNode) -> ToolNode:
    """Record the tools that a node runs, and return the node.

    This goes beneath the node's `wrap_tool_call`. A node that has one hands every exception to
    the model, even those that its `handle_tool_errors` leaves out.
    """
    execute, aexecute = node._execute_tool_sync, node._execute_tool_async

    def recorded(request: ToolCallRequest, *rest: Any) -> object:
        with _recording(ledger, request, node) as run:
            return run.seen(execute(run.request, *rest))

    async def arecorded(request: ToolCallRequest, *rest: Any) -> object:
        with _recording(ledger, request, node) as run:
            return run.seen(await aexecute(run.request, *rest))

    if "_execute_tool_sync" not in vars(node):
        vars(node).update(_execute_tool_sync=recorded, _execute_tool_async=arecorded)
    return node


class _Run:
    """The request to hand on, whose tool records itself."""

    def __init__(self, request: ToolCallRequest, call: ToolCall) -> None:
        self.request, self._call = request, call
        if request.tool:
            self.request = request.override(tool=_recorded(request.tool, call))

    def seen(self, answer: T) -> T:
        unknown = f"Error: {self.request.tool_call['name']} is not a valid tool"
        said = answer.text if isinstance(answer, ToolMessage) else ""
        if self.request.tool is None and said.startswith(unknown):
            self._call.never_ran("unknown tool")
        return answer


@contextmanager
def _recording(
    ledger: Ledger, request: ToolCallRequest, node: ToolNode | None = None
) -> Iterator[_Run]:
    name, args = request.tool_call["name"], request.tool_call["args"]
    bodies = (getattr(request.tool, each, None) for each in ("func", "coroutine", "_run", "_arun"))
    refuse_if_decorated(name, *bodies)
    call = ToolCall(ledger, name, args, **origin_of(request, node))
    try:
        yield _Run(request, call)
    finally:
        if not call.is_recorded:
            log.warning("amends: %s was not seen to run. Is RecordTools the last middleware?", name)
            call.may_have_run()


def _recorded(tool: BaseTool, call: ToolCall) -> BaseTool:
    """A stand-in for one call. Only around the body do its value and exception show as they are.

    Further out both are text, and a ValidationError from the body looks like bad arguments.
    """

    def parse(*args: Any, **kwargs: Any) -> object:
        try:
            return tool._to_args_and_kwargs(*args, **kwargs)
        except Exception:
            call.never_ran("invalid arguments")
            raise

    @wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> object:
        action = call.action()
        try:
            with action:
                output = tool._run(*args, **kwargs)
                keep(action, output, tool, call.is_replayable)
        except Replayed as replayed:
            return replay(replayed, action, tool)
        return output

    @wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> object:
        action = call.action()
        try:
            async with action:
                output = await tool._arun(*args, **kwargs)
                keep(action, output, tool, call.is_replayable)
        except Replayed as replayed:
            return replay(replayed, action, tool)
        return output

    stand_in = tool.model_copy()
    vars(stand_in).update(_to_args_and_kwargs=parse, _run=run, _arun=arun)
    return stand_in
