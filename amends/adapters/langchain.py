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
from langgraph.types import Command

from amends.adapters.langgraph_origins import origin_of
from amends.adapters.tool_calls import ErrorResult, ToolCall, as_value, refuse_if_decorated
from amends.sdk.client import Ledger
from amends.sdk.running import RunningAction

__all__ = ["RecordTools", "record_tools"]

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
        with call.action() as action:
            output = tool._run(*args, **kwargs)
            _keep(action, output, tool)
        return output

    @wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> object:
        async with call.action() as action:
            output = await tool._arun(*args, **kwargs)
            _keep(action, output, tool)
        return output

    stand_in = tool.model_copy()
    vars(stand_in).update(_to_args_and_kwargs=parse, _run=run, _arun=arun)
    return stand_in


def _keep(action: RunningAction, output: object, tool: BaseTool) -> None:
    """The result is what the tool says to the model: no artifact, and no update of the state."""
    match output:
        case (content, _) if tool.response_format == "content_and_artifact":
            output = content
    match _answer_in(output):
        case ToolMessage(status="error"):
            action.error = ErrorResult()
        case ToolMessage(content=content) | content:
            action.result = as_value(_without_block(content))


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
