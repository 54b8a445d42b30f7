"""Finds every tool that an agent of the OpenAI Agents SDK can reach, to record it or name it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, SupportsIndex

from agents import Agent, CustomTool, FunctionTool, Handoff, Tool
from agents.mcp._logging import get_mcp_server_log_name

from amends.adapters.tool_calls import Uncovered
from amends.sdk.recording.tools import is_recorded

# On a tool's function that records: the function that it wraps.
UNRECORDED = "_amends_unrecorded"

OnRun = Callable[[Any], None]  # Is told the agent, whenever a recorded tool runs.
_Record = Callable[[FunctionTool | CustomTool, OnRun], FunctionTool | CustomTool]


class Coverage:
    def __init__(self, record: _Record) -> None:
        self._record, self._uncovered = record, Uncovered()
        self._covered: dict[int, Agent[Any]] = {}  # Agents may hand off to each other.

    def cover(self, named: Sequence[Agent[Any]]) -> None:
        self._covered |= {id(agent): agent for agent in named}
        for agent in named:
            self._cover(agent, is_named=True)
        for agent in self._covered.values():
            self._name_the_rest(agent)

    def _cover(self, agent: Agent[Any], is_named: bool) -> None:
        """One that was only reached keeps any recording that it has, which may be another's."""

        def covered(tool: Tool) -> Tool:
            self._reach(getattr(tool, "_agent_instance", None))
            if not isinstance(tool, FunctionTool | CustomTool):
                self._name_tool(agent, tool)
            elif is_named or not _is_covered(tool):
                return self._record(tool, self._name_the_rest)
            return tool

        agent.tools = _CoveredTools.of(agent.tools, covered)
        for handoff in agent.handoffs:
            self._reach(_behind(handoff))

    def _reach(self, agent: object) -> None:
        if isinstance(agent, Agent) and id(agent) not in self._covered:
            self._covered[id(agent)] = agent
            if not isinstance(agent.tools, _CoveredTools):
                self._cover(agent, is_named=False)

    def _name_the_rest(self, agent: Agent[Any] | None) -> None:
        """Again at each run, since an agent may have been cloned or changed."""
        if agent is None:
            return
        for tool in agent.tools:
            if not _is_covered(tool):
                self._name_tool(agent, tool)
        for server in agent.mcp_servers:
            name = get_mcp_server_log_name(server.name)  # Its URL may hold a password.
            what = f"the MCP server {name!r} of the agent {agent.name!r}"
            self._uncovered.name(what, "its tools run there, so give that server the MCP adapter")
        for handoff in agent.handoffs:
            if (target := _behind(handoff)) is None:
                name = handoff.agent_name if isinstance(handoff, Handoff) else handoff.name
                if all(each.name != name for each in self._covered.values()):
                    why = "its handoff was built by hand, so name it to record_tools"
                    self._uncovered.name(f"the agent {name!r}", why)
            elif not isinstance(target.tools, _CoveredTools):
                for tool in target.tools:
                    if not _is_covered(tool):
                        self._name_tool(target, tool)

    def _name_tool(self, agent: Agent[Any], tool: Tool) -> None:
        why = f"it is a {type(tool).__name__}, and only function and custom tools can be"
        if isinstance(tool, FunctionTool | CustomTool):
            why = "it was not there when record_tools was called, so call that again"
        self._uncovered.name(f"the tool {tool.name!r} of the agent {agent.name!r}", why)


class _CoveredTools(list[Tool]):
    """An agent's tools. Those that are added later are covered too."""

    _covered: Callable[[Tool], Tool] = staticmethod(lambda tool: tool)

    @classmethod
    def of(cls, tools: Iterable[Tool], covered: Callable[[Tool], Tool]) -> Self:
        """Not the constructor, which `dataclasses.asdict` calls as a list's."""
        made = cls(map(covered, tools))
        made._covered = covered
        return made

    def append(self, tool: Tool) -> None:
        super().append(self._covered(tool))

    def insert(self, index: SupportsIndex, tool: Tool) -> None:
        super().insert(index, self._covered(tool))

    def extend(self, tools: Iterable[Tool]) -> None:
        super().extend([self._covered(tool) for tool in tools])

    def __iadd__(self, tools: Iterable[Tool]) -> Self:  # type: ignore[override, misc]
        self.extend(tools)
        return self


def _behind(handoff: Agent[Any] | Handoff[Any, Any]) -> Any:
    """None for a `Handoff` that was built by hand, and chooses its agent only when it is called."""
    if isinstance(handoff, Handoff):
        return handoff._agent_ref() if handoff._agent_ref else None
    return handoff


def _is_covered(tool: Tool) -> bool:
    invoker = getattr(tool, "on_invoke_tool", None)
    if is_recorded(invoker) or is_recorded(getattr(tool, "__wrapped__", None)):
        return True
    return hasattr(getattr(invoker, "_invoke_tool_impl", invoker), UNRECORDED)
