"""pydantic-ai's message histories, whose parts are told apart by `part_kind`."""

from collections.abc import Iterator

from amends.formats.conversations.dialects.dialect import Dialect, first_id, objects
from amends.formats.conversations.steps import Aside, Json, Outcome, ToolCall, ToolResult, ToolStep

_ROLES = {"request": "user", "response": "assistant"}
_OUTCOMES: dict[str, Outcome] = {
    "success": "returned",
    "failed": "error",
    "retried": "error",
    "denied": "never ran",
}


def _record(record: Json) -> Json | None:
    named = (m for m in objects(record, "messages") if m.get("conversation_id") and _message(m))
    message = next(named, None)
    return message and {"call_id": message["conversation_id"]}


def _message(message: Json) -> Json | None:
    role, parts = _ROLES.get(str(message.get("kind"))), objects(message, "parts")
    if not role or "parts" not in message:
        return None
    return {
        "role": role,
        "content": [
            p.get("content") for p in parts if p.get("part_kind") in ("user-prompt", "text")
        ],
        "model": message.get("model_name"),
        "run_id": "",  # A conversation has a run for each of the user's turns.
    }


def _tools(message: Json) -> Iterator[ToolStep]:
    for part in objects(message, "parts"):
        kind, id_ = part.get("part_kind"), first_id(part, "tool_call_id")
        tool = first_id(part, "tool_name")
        if kind in ("tool-call", "builtin-tool-call"):
            yield ToolCall(part, id_, tool, part.get("args"))
        elif kind in ("tool-return", "builtin-tool-return"):
            yield _returned(ToolResult(part, id_, part.get("content"), tool=tool), part)
        elif kind == "retry-prompt" and tool:
            yield ToolResult(part, id_, part.get("content"), "error", tool)
        elif kind in ("retry-prompt", "capability-load-delta"):
            yield Aside(part)


def _returned(result: ToolResult, part: Json) -> ToolResult:
    outcome = str(part.get("outcome") or "success")
    # A skipped call may have begun before it was deferred, so only its text can say otherwise.
    if not (outcome == "skipped" and result.status == "failed"):
        result.outcome = _OUTCOMES.get(outcome, "unknown")
    return result


DIALECT = Dialect("pydantic-ai", _record, _message, _tools)
