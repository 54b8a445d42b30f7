"""Retell's calls and chats, alone or inside a webhook."""

import re
from collections.abc import Iterator
from typing import Any

from amends.formats.conversations.dialects.dialect import (
    Dialect,
    first,
    first_id,
    has_history,
    member,
    objects,
)
from amends.formats.conversations.steps import Json, ToolCall, ToolResult, ToolStep

_HISTORIES = tuple(
    f"{stage}{kind}_with_tool_calls"
    for stage in ("pre_session_", "", "post_session_")
    for kind in ("transcript", "message")
)
_MARKS = (*_HISTORIES, "scrubbed_transcript_with_tool_calls", "call_status", "chat_status")
_TIMEOUT = re.compile(r"timeout of \d+ms exceeded")


def _record(record: Json) -> Json | None:
    call = member(record, "call", "chat") or record
    if call.keys().isdisjoint(_MARKS) or has_history(record):
        return None
    start = call.get("start_timestamp")
    summaries = {first_id(each, "tool_call_id"): each for each in objects(call, "tool_calls")}
    messages: list[Json] = []
    for name in _HISTORIES:
        # An account that stores no personal data has only the scrubbed copy.
        entries = objects(call, name) or objects(call, f"scrubbed_{name}")
        entries = [_with_summary(entry, summaries) for entry in entries]
        messages += _dated(entries, call.get("end_timestamp") if "post" in name else None, start)
    if not messages and "agent_id" not in call:
        return None
    return {
        "id": first(call, "call_id", "chat_id"),
        "agent_id": call.get("agent_id"),
        "prompt_version": first(call, "agent_version", "version"),
        "ts": start,
        "messages": messages,
    }


def _with_summary(entry: Json, summaries: dict[str, Json]) -> Json:
    """A call's `tool_calls` may have the time and the outcome that its transcript lacks."""
    summary = summaries.get(first_id(entry, "tool_call_id"), {})
    known = {"successful": summary.get("success"), "time_sec": summary.get("start_time_sec")}
    return {name: value for name, value in known.items() if value is not None} | entry


def _dated(entries: list[Json], latest: Any, start: Any) -> Iterator[Json]:
    """Date each entry. A tool call with no time of its own follows the last word before it."""
    for entry in entries:
        ends = [word.get("end") for word in objects(entry, "words")]
        if (seconds := entry.get("time_sec", ends[-1] if ends else None)) is not None:
            # What cannot be added up is passed on, to be rejected as a time.
            are_numbers = all(
                isinstance(n, int | float) and abs(n) < 1e15 for n in (start, seconds)
            )
            latest = round(start + seconds * 1000) if are_numbers else seconds
        yield entry | {"ts": entry.get("created_timestamp") or latest}


def _message(message: Json) -> Json | None:
    return {} if message.get("role") in ("node_transition", "state_transition", "dtmf") else None


def _tools(message: Json) -> Iterator[ToolStep]:
    role, id_ = message.get("role"), first_id(message, "tool_call_id")
    if role == "tool_call_invocation":
        yield ToolCall(message, id_, message.get("name"), message.get("arguments"))
    elif role == "tool_call_result" and _TIMEOUT.match(str(message.get("content"))):
        yield ToolResult(message, id_, message.get("content"), "unknown")


DIALECT = Dialect("Retell", _record, _message, _tools)
