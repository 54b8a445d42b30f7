"""Finds every tool that an agent of the OpenAI Agents SDK can reach, to record it or warn."""

from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse
from typing import Any, Self, SupportsIndex

from agents import Agent, CustomTool, FunctionTool, Handoff, Tool
from agents.mcp._logging import get_mcp_server_log_name

from amends.adapters.tool_calls import CoverageWarnings
from amends.sdk.recording.tools import is_recorded

# The attribute of a recording wrapper that gives the function that it wraps.
ORIGINAL = "_amends_unrecorded"

OnRun = Callable[[Any], None]  # Called with the agent whenever a recorded tool runs.
_Record = Callable[[FunctionTool | CustomTool, OnRun], FunctionTool | CustomTool]


class Coverage:
    def __init__(self, record: _Record) -> None:
        self._record, self._warnings = record, CoverageWarnings()
        self._covered: dict[int, Agent[Any]] = {}  # Agents may hand off to each other.

    def cover(self, named: Sequence[Agent[Any]]) -> None:
        self._covered |= {id(agent): agent for agent in named}
        for agent in named:
            self._cover(agent, is_named=True)
        for agent in self._covered.values():
            self._warn_of_uncovered(agent)

    def _cover(self, agent: Agent[Any], is_named: bool) -> None:
        """An agent that was only reached keeps its recorded tools, which may use another Ledger."""

        def covered(tool: Tool) -> Tool:
            self._reach(getattr(tool, "_agent_instance", None))
            if not isinstance(tool, FunctionTool | CustomTool):
                self._warn_of_tools(agent, [tool])
            elif is_named or not _is_covered(tool):
                return self._record(tool, self._warn_of_uncovered)
            return tool

        agent.tools = _CoveredTools.of(agent.tools, covered)
        for handoff in agent.handoffs:
            self._reach(_target_of(handoff))

    def _reach(self, agent: object) -> None:
        if isinstance(agent, Agent) and id(agent) not in self._covered:
            self._covered[id(agent)] = agent
            if not isinstance(agent.tools, _CoveredTools):
                self._cover(agent, is_named=False)

    def _warn_of_uncovered(self, agent: Agent[Any] | None) -> None:
        """This is repeated whenever a tool runs, since the agent may be a clone or have changed."""
        if agent is None:
            return
        self._warn_of_tools(agent, agent.tools)
        for server in agent.mcp_servers:
            name = get_mcp_server_log_name(server.name)  # Its URL may contain a password.
            what = f"the MCP server {name!r} of the agent {agent.name!r}"
            self._warnings.warn(what, "its tools run there, so give that server the MCP adapter")
        for handoff in agent.handoffs:
            if (target := _target_of(handoff)) is None:
                name = handoff.agent_name if isinstance(handoff, Handoff) else handoff.name
                if all(other.name != name for other in self._covered.values()):
                    why = "its handoff was built by hand, so pass it to record_tools too"
                    self._warnings.warn(f"the agent {name!r}", why)
            elif not isinstance(target.tools, _CoveredTools):
                self._warn_of_tools(target, target.tools)

    def _warn_of_tools(self, agent: Agent[Any], tools: Iterable[Tool]) -> None:
        for tool in filterfalse(_is_covered, tools):
            why = f"it is a {type(tool).__name__}, and only function and custom tools can be"
            if isinstance(tool, FunctionTool | CustomTool):
                why = "it was not there when record_tools was called, so call that again"
            self._warnings.warn(f"the tool {tool.name!r} of the agent {agent.name!r}", why)


class _CoveredTools(list[Tool]):
    """An agent's list of tools, which also covers the tools that are added to it later."""

    _covered: Callable[[Tool], Tool] = staticmethod(lambda tool: tool)

    @classmethod
    def of(cls, tools: Iterable[Tool], covered: Callable[[Tool], Tool]) -> Self:
        """The constructor must keep a list's signature, because `dataclasses.asdict` calls it."""
        instance = cls(map(covered, tools))
        instance._covered = covered
        return instance

    def append(self, tool: Tool) -> None:
        super().append(self._covered(tool))

    def insert(self, index: SupportsIndex, tool: Tool) -> None:
        super().insert(index, self._covered(tool))

    def extend(self, tools: Iterable[Tool]) -> None:
        super().extend([self._covered(tool) for tool in tools])

    def __iadd__(self, tools: Iterable[Tool]) -> Self:  # type: ignore[override, misc]
        self.extend(tools)
        return self


def _target_of(handoff: Agent[Any] | Handoff[Any, Any]) -> Any:
    """Return None for a hand-built `Handoff`, which chooses its agent only when it is called."""
    if isinstance(handoff, Handoff):
        return handoff._agent_ref() if handoff._agent_ref else None
    return handoff


def _is_covered(tool: Tool) -> bool:
    invoker = getattr(tool, "on_invoke_tool", None)
    if is_recorded(invoker) or is_recorded(getattr(tool, "__wrapped__", None)):
        return True
    return hasattr(getattr(invoker, "_invoke_tool_impl", invoker), ORIGINAL)
