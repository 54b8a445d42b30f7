"""What a dialect provides, and the helpers that dialects share."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from amends.domain.events.truncation import parse_if_json
from amends.formats.conversations.steps import Aside, Json, Outcome, ToolResult, ToolStep

_STATUSES: dict[str, Outcome] = {
    **dict.fromkeys(["error", "failed"], "error"),
    **dict.fromkeys(["denied", "rejected"], "never ran"),
    **dict.fromkeys(["timeout", "timed_out", "cancelled", "canceled", "aborted"], "unknown"),
}


class Dialect(NamedTuple):
    """Every dialect is offered every record and message, so each function passes over the others'.

    `read_record` and `read_message` return None for another dialect's object. For their own, they
    return the members that give it the common shape. A member that is None is left as it was.

    - A record has its history in `messages`, and may have `id`, `system`, `response`, `choices` and
      the fields of `items.shared_fields`. An `amends_label` becomes the `call_id` of a
      conversation that has none, and has no part in action ids.
    - A message has `role` and `content`, and may have `ts` and the other shared fields.

    `read_record` and `read_tools` raise Unreadable for a malformed object of their own.
    """

    name: str
    read_record: Callable[[Json], Json | None] = lambda record: None
    read_message: Callable[[Json], Json | None] = lambda message: None
    read_tools: Callable[[Json], Iterable[ToolStep]] = lambda message: ()
    # For a framework that writes placeholders into the results of any model's dialect.
    revise_result: Callable[[ToolResult], ToolResult | Aside] = lambda result: result


def first(data: Json, *names: str) -> Any:
    return next((data[name] for name in names if data.get(name) is not None), None)


def first_id(data: Json, *names: str) -> str:
    return str(first(data, *names) or "")


def member(data: Json, *names: str) -> Json:
    """Return the first of these members that is an object, or else an empty one."""
    return next((data[name] for name in names if isinstance(data.get(name), dict)), {})


def objects(data: Json, name: str) -> list[Json]:
    """Return the objects of a member, which is a list or a single object."""
    value = data.get(name)
    return [v for v in (value if isinstance(value, list) else [value]) if isinstance(v, dict)]


def decoded(value: Any) -> Any:
    """Parse a member that a database has stored as JSON text."""
    return parse_if_json(value) if isinstance(value, str) else value


def has_history(record: Json) -> bool:
    lists = (record.get(name) for name in ("messages", "input", "output"))
    return any(isinstance(listed, list) and listed for listed in lists)


def flagged_outcome(result: Json) -> Outcome:
    flags = [result.get(name) is True for name in ("is_error", "isError")]
    flags += [result.get(name) is False for name in ("success", "successful")]
    return _STATUSES.get(str(result.get("status")).lower(), "error" if any(flags) else "returned")
