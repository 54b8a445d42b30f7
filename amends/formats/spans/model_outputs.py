"""Finds the tool calls that a model's output asks for, in the shape of any provider."""

import re
from collections.abc import Iterator
from typing import Any

from amends.domain.events.tool_results import parse_result
from amends.formats.spans.shapes import Attributes, Request

_MARK = re.compile(r"(?<!invalid_)(tool|function|mcp)[_-]?(call|use)s?$", re.IGNORECASE)
_IDS = ("call_id", "toolCallId", "toolUseId", "id")
_MAX_DEPTH = 12


def requests_in(output: Any, is_marked: bool = False, depth: int = 0) -> Iterator[Request]:
    """`is_marked` says that the output is a tool call or a list of them, and nothing else."""
    if not output or depth > _MAX_DEPTH:
        return
    if is_marked or not depth:
        output = parse_result(output)
    if isinstance(output, list):
        for item in output:
            yield from requests_in(item, is_marked, depth + 1)
    elif isinstance(output, dict):
        call = Attributes(output)
        named = Attributes(inner) if isinstance(inner := call.get("function"), dict) else call
        if (tool := named.text("name", "toolName")) and (is_marked or _is_mark(call.text("type"))):
            yield Request(tool, call.text(*_IDS))
        else:
            for key, member in output.items():
                yield from requests_in(member, _is_mark(key), depth + 1)


def flattened_requests(attributes: Attributes, prefix: str, name: str) -> Iterator[Request]:
    """Read tool calls whose members are attributes, such as `PREFIX.0.tool_calls.1.NAME`."""
    for key in attributes:
        if key.startswith(prefix) and key.endswith(name) and ".tool_calls." in key:
            yield Request(attributes.text(key), attributes.text(key.removesuffix(name) + ".id"))


def _is_mark(name: str) -> bool:
    return bool(_MARK.search(name[-30:]))
