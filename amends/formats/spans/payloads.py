"""Takes a tool's arguments and result out of the wrappers that frameworks trace them in."""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

from amends.domain import bounds
from amends.domain.events.tool_results import join_text_parts, parse_result
from amends.domain.values import exact_json
from amends.formats.spans.shapes import ToolCall

# How Python prints a LangChain message. The text of its content comes first.
_PRINTED_ERROR = re.compile(r"""tool_call_id='[^']*'.* status='error'\Z""")


def as_object(value: Any) -> dict[str, Any]:
    """Return an object, which may be JSON text. Anything else gives an empty one."""
    return value if isinstance(value := parse_result(value), dict) else {}


def without_wrapper(value: Any, name: str) -> Any:
    return value[name] if isinstance(value, dict) and value.keys() == {name} else value


def arguments(value: Any) -> Any:
    """Unwrap the keyword arguments that a decorator traced, or a dict that Python printed."""
    if isinstance(value, dict) and value.keys() == {"args", "kwargs"} and not value["args"]:
        return value["kwargs"]
    if isinstance(value, str) and value.startswith("{'") and len(value) <= bounds.PIECE_CHARS:
        errors = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError)
        with suppress(*errors), warnings.catch_warnings(action="ignore"):
            return parse_result(exact_json.as_text(ast.literal_eval(value)))
    return parse_result(value)


def from_langchain(args: Any, output: Any) -> ToolCall:
    """Read an output that may be LangChain's ToolMessage, whose status the span may not show."""
    message = output
    match output:  # LangGraph's Command lets a tool update the state beside its answer.
        case {"update": {"messages": [*_, last]}}:
            message = last
    match message:
        case {"kwargs": {"tool_call_id": _} as inner} | {"data": {"tool_call_id": _} as inner}:
            message = inner
    match message:
        case {"content": content, "tool_call_id": call_id}:
            error = "" if message.get("status") == "error" else None
            result = parse_result(join_text_parts(content))
            return ToolCall(arguments(args), result, str(call_id or ""), error=error)
    is_printed = isinstance(output, str) and output.startswith("content=")
    is_error = is_printed and _PRINTED_ERROR.search(output[-bounds.DETAIL_CHARS :])
    return ToolCall(arguments(args), output, error="" if is_error else None)
