"""Vapi's call objects and server messages, such as the end-of-call report."""

from collections.abc import Iterator

from amends.formats.conversations.dialects.dialect import Dialect, first, first_id, member, objects
from amends.formats.conversations.steps import Json, Outcome, ToolResult, ToolStep

_RESULT = "tool_call_result"
# Vapi's own words, for a tool whose server gave no usable answer and may have acted.
_NO_ANSWER = ("No result returned", "Your server rejected", "Your server took too long")


def _record(record: Json) -> Json | None:
    event = member(record, "message") or record
    is_event = "type" in event and "id" in member(event, "call") and "id" not in event
    call = event["call"] if is_event else record
    is_call = "id" in call and not call.keys().isdisjoint(("orgId", "assistantId", "assistant_id"))
    if not (is_event or is_call or "messages" in member(record, "artifact")):
        return None
    report = call | event if is_event else call
    artifact, assistant = member(report, "artifact"), member(report, "assistant")
    # The same history is in up to three places. Only the first two have times.
    messages = max(objects(report, "messages"), objects(artifact, "messages"), key=len)
    messages = messages or objects(artifact, "messagesOpenAIFormatted")
    if not (messages or "orgId" in call or "type" in report):
        return None
    model = member(member(report, "assistantOverrides"), "model") or member(assistant, "model")
    return {
        "id": call.get("id"),
        "agent_id": first(call, "assistantId", "assistant_id") or assistant.get("id"),
        "prompt_version": first(report, "assistantVersion", "assistant_version"),
        "model": model.get("model"),
        "ts": first(report, "startedAt", "started_at", "createdAt"),
        "messages": messages or None,
    }


def _message(message: Json) -> Json | None:
    is_timed = "time" in message and not message.keys().isdisjoint(("message", "secondsFromStart"))
    if "role" not in message or not (is_timed or message["role"] in ("tool_calls", _RESULT)):
        return None
    return {"content": first(message, "content", "message"), "ts": message.get("time")}


def _tools(message: Json) -> Iterator[ToolStep]:
    """The calls are in OpenAI's form."""
    if message.get("role") == _RESULT and not message.keys().isdisjoint(("result", "error")):
        error = message.get("error")
        outcome: Outcome = "error" if error else "returned"
        id_, tool = first_id(message, "toolCallId", "tool_call_id"), first_id(message, "name")
        yield ToolResult(message, id_, error or message.get("result"), outcome, tool)
    elif message.get("role") == _RESULT and "toolCallId" in message and not message.get("content"):
        yield ToolResult(message, first_id(message, "toolCallId"), None, "unknown")


def _revise(result: ToolResult) -> ToolResult:
    if isinstance(result.content, str) and result.content.startswith(_NO_ANSWER):
        result.outcome = "unknown"
    return result


DIALECT = Dialect("Vapi", _record, _message, _tools, _revise)
