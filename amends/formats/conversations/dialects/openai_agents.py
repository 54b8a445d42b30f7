"""Histories of the OpenAI Agents SDK. Python writes Responses items, and JavaScript its own.

The SDK's fixed texts for a tool that raised or was rejected are read by `tool_results`.
"""

from amends.domain.events.tool_results import says_tool_never_ran
from amends.formats.conversations.dialects.dialect import Dialect, has_history, member, objects
from amends.formats.conversations.steps import Json, ToolResult


def _record(record: Json) -> Json | None:
    if any("role" in item for item in objects(record, "history")) and not has_history(record):
        return {"messages": record["history"]}
    return None


def _message(item: Json) -> Json | None:
    kind, output = item.get("type"), member(item, "output")
    if kind in ("function_call_result", "computer_call_result"):
        text = output.get("text") if output.get("type") == "text" else None
        return {"type": kind.replace("_result", "_output"), "output": text}
    if kind == "hosted_tool_call":  # `providerData` is the rest of the Responses item.
        return {"type": item.get("name")} | member(item, "providerData")
    return None


def _revise(result: ToolResult) -> ToolResult:
    """The shell and computer tools have structured outputs, which say how they ended."""
    item = result.source or {}
    runs = objects(item, "output") if item.get("type") == "shell_call_output" else []
    was_rejected = member(item, "providerData").get("approvalStatus") == "rejected"
    if was_rejected or (len(runs) == 1 and says_tool_never_ran(str(runs[0].get("stderr")))):
        result.outcome = "never ran"
    elif any(member(run, "outcome").get("type") == "timeout" for run in runs):
        result.outcome = "unknown"
    return result


DIALECT = Dialect("OpenAI Agents", _record, _message, revise_result=_revise)
