"""Finds the tool calls and results of a record that no dialect has read."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from amends.domain.values import exact_json
from amends.formats.conversations.steps import (
    Aside,
    Json,
    ToolCall,
    ToolResult,
    ToolStep,
    parse_args,
)
from amends.formats.lookalikes import Lookalike, find_lookalikes


def find_leftovers(record: Json, read: Sequence[ToolStep]) -> Iterator[Lookalike]:
    """Leave out copies of what was read, since many platforms list a history more than once."""
    known = _Known(read)
    sources = {id(step.source) for step in read if step.source is not None}
    return (found for found in find_lookalikes(record, sources) if not known.includes(found))


def unread_results(calls: Sequence[ToolCall]) -> Iterator[tuple[str, str]]:
    """Yield a place and a cause for each unanswered call that has an outcome among its members."""
    for number, call in enumerate(calls, 1):
        source = call.source or {}
        names = [name for name in ("result", "output", "response", "error") if source.get(name)]
        if names and not (call.result or source.get("preliminary")):
            cause = f"{names[0]}: is in an unknown format, so the call was loaded with no result"
            yield f"tool call {number}", cause


class _Known:
    def __init__(self, read: Sequence[ToolStep]) -> None:
        self._read = read

    def includes(self, found: Lookalike) -> bool:
        args = _as_text(parse_args(found.args))
        for id_ in found.ids or [""]:
            as_call = [("call", id_), (id_, found.tool, args)]
            keys = [("result", id_ or found.tool)] if found.is_result else as_call
            if not self._keys.isdisjoint([("any", id_), *keys]):
                return True
        return False

    @cached_property
    def _keys(self) -> set[tuple[object, ...]]:
        return {key for step in self._read for key in _keys_of(step)}


def _keys_of(step: ToolStep) -> Iterator[tuple[object, ...]]:
    if isinstance(step, Aside) and step.id:
        yield "any", step.id
    elif isinstance(step, ToolResult):
        yield "result", step.id or step.tool
    elif isinstance(step, ToolCall):
        # An id such as `call_0` may be another call's too, so a copy must agree in all that it has.
        tool, args, no_args = str(step.tool), _as_text(step.args), _as_text(None)
        yield from ((id_, tool, text) for id_ in (step.id, "") for text in (args, no_args))
        if step.id:
            yield from ((step.id, None, text) for text in (args, no_args))
        if step.has_random_id:
            yield "call", step.id
        if step.result:
            yield "result", step.id


def _as_text(args: Any) -> str:
    return exact_json.as_text(args, sort_keys=True)
