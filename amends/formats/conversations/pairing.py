"""Matches the results of a conversation to its tool calls."""

from collections import deque
from collections.abc import Hashable, Iterator

from amends.formats.conversations.steps import Step, ToolCall, ToolResult


def pair_results(steps: list[Step]) -> tuple[list[ToolCall], list[ToolResult]]:
    """Give each tool call its result, and return the calls and the unmatched results.

    Ids may be reused or empty, so a result goes to the first unanswered call with its id in the
    latest turn that used that id. A turn ends with a message or a result.
    """
    calls, unmatched = [], []
    unanswered: dict[Hashable, deque[ToolCall]] = {}
    turn: dict[Hashable, deque[ToolCall]] = {}
    for step in steps:
        if isinstance(step, ToolCall):
            calls.append(step)
            for key in () if step.result else _keys_of_call(step):
                unanswered[key] = turn.setdefault(key, deque())
                unanswered[key].append(step)
            continue
        turn = {}
        if isinstance(step, ToolResult):
            waiting = (
                call for key in _keys_of_result(step) for call in _drain(unanswered.get(key))
            )
            if call := next((call for call in waiting if not call.result), None):
                call.result = step
            else:
                unmatched.append(step)
    return calls, unmatched


def _keys_of_call(call: ToolCall) -> list[Hashable]:
    return [call.id, ("any", str(call.tool)), *([] if call.id else [("no id", str(call.tool))])]


def _keys_of_result(result: ToolResult) -> list[Hashable]:
    """A result that names its tool goes by that name, if it or its call has no id."""
    if not result.tool:
        return [result.id]
    return [result.id, ("no id", result.tool)] if result.id else [("any", result.tool)]


def _drain(calls: deque[ToolCall] | None) -> Iterator[ToolCall]:
    while calls:
        yield calls.popleft()
