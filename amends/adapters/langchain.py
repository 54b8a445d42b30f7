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

from amends.adapters.langchain_results import keep, replay
from amends.adapters.langgraph_origins import messages_of, origin_of
from amends.adapters.tool_calls import ToolCall, Uncovered, refuse_if_decorated, why_not_run
from amends.domain.errors import Replayed
from amends.sdk.client import Ledger
from amends.sdk.recording.running_action import RunningAction

__all__ = ["RecordTools", "record_tools", "why_not_run"]

T = TypeVar("T")

log = logging.getLogger(__name__)


class RecordTools(AgentMiddleware[Any, Any]):
    """Middleware for `create_agent`. List it last, so that it sees the call that really runs."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._uncovered = ledger, Uncovered()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], T]
    ) -> T:
        _name_providers_tools(self._uncovered, request.tools, [])
        response = handler(request)
        _name_providers_tools(self._uncovered, [], getattr(response, "result", []))
        return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[T]]
    ) -> T:
        _name_providers_tools(self._uncovered, request.tools, [])
        response = await handler(request)
        _name_providers_tools(self._uncovered, [], getattr(response, "result", []))
        return response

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
    uncovered = Uncovered()

    def recorded(request: ToolCallRequest, *rest: Any) -> object:
        _name_providers_tools(uncovered, [], messages_of(request, node))
        with _recording(ledger, request, node) as run:
            return run.seen(execute(run.request, *rest))

    async def arecorded(request: ToolCallRequest, *rest: Any) -> object:
        _name_providers_tools(uncovered, [], messages_of(request, node))
        with _recording(ledger, request, node) as run:
            return run.seen(await aexecute(run.request, *rest))

    if "_execute_tool_sync" not in vars(node):
        vars(node).update(_execute_tool_sync=recorded, _execute_tool_async=arecorded)
    return node


def _name_providers_tools(
    uncovered: Uncovered, tools: Iterable[object], messages: Iterable[object]
) -> None:
    """Such a tool is declared as a dict. One that is bound to the model shows only once it ran."""
    found = [tool for tool in tools if isinstance(tool, dict)]
    for message in messages:
        if isinstance(message, AIMessage) and not isinstance(message.content, str):
            found += [dict(b) for b in message.content_blocks if b["type"] == "server_tool_call"]
    for tool in found:
        inner = tool["function"] if isinstance(tool.get("function"), dict) else tool
        name = inner.get("name") or tool.get("server_label") or tool.get("type") or list(tool)
        uncovered.name(
            f"the tool {name!r}",
            "it runs at the model's provider, or outside the agent's tool node",
        )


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
            self._call.treat_as_made_up()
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
            log.warning(
                "amends: %r was not gated, since it was not seen to run. "
                "Is RecordTools the last middleware?",
                name,
            )
            call.may_have_run()


class _Pause:
    """An `interrupt()` is no error: the tool has yet to finish, and may yet take its key."""

    _interrupt: GraphInterrupt | None = None

    @contextmanager
    def of(self, action: RunningAction) -> Iterator[None]:
        try:
            yield
        except GraphInterrupt as interrupt:
            self._interrupt, action.status = interrupt, "started"

    def hand_on(self) -> None:
        if self._interrupt:
            raise self._interrupt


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
        action, pause = call.action(), _Pause()
        try:
            with action, pause.of(action):
                output = tool._run(*args, **kwargs)
                keep(action, output, tool, call.is_replayable)
        except Replayed as replayed:
            return replay(replayed, action, tool)
        pause.hand_on()
        return output

    @wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> object:
        action, pause = call.action(), _Pause()
        try:
            async with action:
                with pause.of(action):
                    output = await tool._arun(*args, **kwargs)
                    keep(action, output, tool, call.is_replayable)
        except Replayed as replayed:
            return replay(replayed, action, tool)
        pause.hand_on()
        return output

    stand_in = tool.model_copy()
    vars(stand_in).update(_to_args_and_kwargs=parse, _run=run, _arun=arun)
    return stand_in
