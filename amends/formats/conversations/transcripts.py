"""Reads one record of a conversation, in any dialect, as a list of steps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amends.domain.errors import Unreadable
from amends.formats.conversations import translation
from amends.formats.conversations.dialects import anthropic, proxy_logs
from amends.formats.conversations.dialects.dialect import decoded, first, member, objects
from amends.formats.conversations.leftovers import find_leftovers, unread_results
from amends.formats.conversations.message_lists import MessageReader
from amends.formats.conversations.pairing import pair_results
from amends.formats.conversations.steps import (
    Json,
    Step,
    ToolCall,
    ToolResult,
    Utterance,
)
from amends.formats.items import shared_fields
from amends.formats.lookalikes import Lookalike
from amends.formats.written_times import likely_time, why_no_time

# Providers and proxies give such an id to one request, so it differs on each line of a log.
_REQUEST_ID = re.compile(r"(chatcmpl|cmpl|gen|msg|req|request|resp|response)[-_]", re.IGNORECASE)
_MAY_BE_TEXT = ("messages", "response", *proxy_logs.REQUESTS)


@dataclass(slots=True)
class Transcript:
    fields: Json  # The fields that all of its actions share.
    steps: list[Step]
    calls: list[ToolCall]  # Each with its result, if it has one.
    unmatched_results: list[ToolResult]  # Results whose call is not in this record.
    id: Any  # The conversation's id, which prefixes its action ids, or None.
    label: Any  # A `call_id` for a conversation that has none, or None.
    session: Any  # `conversation_id` or `session_id`. Unlike `run_id`, these never name a request.
    user: Any  # The end user's id, as the request gives it to the provider.
    is_one_conversation: bool  # True if all records with this id or call id are one conversation.
    first_response: str | None  # The response's id, if that response made all the tool calls.
    leftovers: list[Lookalike]  # What looks like a tool call or a result, and was not read.
    problems: list[tuple[str, str]]  # The place and cause of anything else that was not read.


def is_conversation(data: object) -> bool:
    """Return whether `data` is a request, a response, a platform's call or a list of messages."""
    if not isinstance(data, dict):
        return translation.has_messages(data)
    if any(translation.has_messages(data.get(name)) for name in ("messages", "input", "output")):
        return True
    if "model" in data and ("choices" in data or isinstance(data.get("input"), str)):
        return True
    try:
        if translation.common_record(record := _decoded(data)):
            return True
    except Unreadable:
        return True
    # Malformed `messages` are rejected as that, and messages of an unknown shape as unknown.
    messages = objects(record, "messages")
    is_unknown = messages and not any(
        "role" in m or translation.common_message(m) for m in messages
    )
    return "messages" in data and not is_unknown


def read_transcript(original: Json, wrapper: Json) -> Transcript:
    """Raise Unreadable if the record as a whole is malformed."""
    original = _decoded(original)
    record = translation.common_record(original) or original
    response = _response(record)
    reader = MessageReader()
    steps = reader.read(_prompts(record), "prompt") + reader.read_all(record, "")
    has_earlier_calls = any(isinstance(step, ToolCall) for step in steps)
    # A response's text may be changed in the next request, so keep only its calls and results.
    replies = [s for s in reader.read_all(response, "response.") if not isinstance(s, Utterance)]
    tool_steps = [s for s in (*steps, *replies, *reader.asides) if not isinstance(s, Utterance)]
    leftovers = list(find_leftovers(original, tool_steps))
    if not _ends_with(steps, replies):
        steps += replies
    calls, unmatched = pair_results(steps)
    problems = [*reader.problems, *unread_results(calls)]
    for step in tool_steps:
        step.source = None  # A call that waits for its result must not keep its record in memory.

    fields = wrapper | shared_fields(record)
    if "ts" not in shared_fields(record) and (ts := _created_at(record) or _created_at(response)):
        fields["ts"] = ts
    if "ts" not in fields:
        if ts := likely_time(record) or _likely_time_in(member(record, "metadata")):
            fields["ts"] = ts
        else:
            _date_by_neighbours(steps)
    if "model" not in fields and isinstance(response.get("model"), str):
        fields["model"] = response["model"]
    record_id = None if record.get("id") in (None, "") else record["id"]
    has_history = not record.keys().isdisjoint(("messages", "input"))
    is_response_only = not has_history or bool(record.get("previous_response_id"))
    is_request_id = record_id == response.get("id") or bool(_REQUEST_ID.match(str(record_id)))
    conversation_id = None if is_request_id and not is_response_only else record_id
    named_response = response.get("id") or (record_id if is_request_id else None)
    return Transcript(
        fields,
        steps,
        calls,
        unmatched,
        conversation_id,
        record.get("amends_label"),
        record.get("conversation_id") or record.get("session_id"),
        _user(record),
        is_one_conversation=conversation_id is not None or bool(record.get("conversation_id")),
        first_response=str(named_response) if named_response and not has_earlier_calls else None,
        leftovers=leftovers,
        problems=problems,
    )


def _decoded(record: Json) -> Json:
    texts = [name for name in _MAY_BE_TEXT if isinstance(record.get(name), str)]
    return record | {name: decoded(record[name]) for name in texts}


def _response(record: Json) -> Json:
    """Return, in the common shape, the response that a proxy logs beside a request."""
    response = record.get("response")
    if translation.has_messages(response):
        return {"messages": response}
    if not isinstance(response, dict):
        return {}
    if translation.common_message(response) and not anthropic.is_response(response):
        return {"id": response.get("id"), "created": _created_at(response), "messages": [response]}
    common = translation.common_record(response) or response
    return common | {"created": _created_at(common) or common.get("ts")}


def _ends_with(steps: list[Step], response_steps: Sequence[Step]) -> bool:
    """Return whether the messages already end with the response, as in an application's own log."""
    texts = ((n, step) for n, step in enumerate(steps) if isinstance(step, Utterance) and step.text)
    since = max((n for n, step in texts if step.role in ("user", "human")), default=0)
    calls = _identities(response_steps)
    return bool(calls) and calls == _identities(steps[since:])[-len(calls) :]


def _identities(steps: Sequence[Step]) -> list[object]:
    """Identify each tool call. One with no id equals no other, since it may be a second call."""
    return [(s.id or object(), s.tool, s.args) for s in steps if isinstance(s, ToolCall)]


def _prompts(record: Json) -> list[Json]:
    """Return, as messages, the prompts that a request has outside its list of messages."""
    system = record.get("system") or record.get("instructions")
    user_input = record["input"] if isinstance(record.get("input"), str) else None
    return [{"role": "system", "content": system}, {"role": "user", "content": user_input}]


def _created_at(record: Json) -> Any:
    return first(record, "created_at", "createdAt") or record.get("created")


def _likely_time_in(metadata: Json) -> Any:
    return likely_time({"created_at": shared_fields(metadata).get("ts")} | metadata)


def _date_by_neighbours(steps: list[Step]) -> None:
    """Give a tool call with no time that of the last dated message before it, or else the first."""
    times = [s.ts if isinstance(s, Utterance) and s.ts else None for s in steps]
    times = [time if time and not why_no_time(time) else None for time in times]
    latest = next(filter(None, times), None)
    for step, time in zip(steps, times, strict=True):
        if (latest := time or latest) and isinstance(step, ToolCall):
            step.fields.setdefault("ts", latest)


def _user(record: Json) -> Any:
    names = ("user", "user_id", "end_user", "safety_identifier")
    in_metadata = member(record, "metadata").get("user_id")
    return next((record[name] for name in names if record.get(name)), in_metadata)
