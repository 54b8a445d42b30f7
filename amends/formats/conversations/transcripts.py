"""Reads one record of a conversation, in any dialect, as a list of steps."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amends.domain.errors import Unreadable
from amends.domain.events.truncation import parse_if_json
from amends.domain.values import exact_json
from amends.formats.conversations import dialects
from amends.formats.conversations.dialects import Message, Step, ToolCall, ToolResult, Utterance
from amends.formats.items import shared_fields

# Providers and proxies give such an id to one request, so it differs on each line of a log.
_REQUEST_ID = re.compile(r"(chatcmpl|cmpl|gen|msg|req|request|resp|response)[-_]", re.IGNORECASE)


@dataclass(slots=True)
class Transcript:
    fields: dict[str, Any]  # The fields that all of its actions share.
    steps: list[Step]
    calls: list[ToolCall]  # Each with its result, if it has one.
    unmatched_results: list[ToolResult]  # Results whose call is not in this record.
    id: Any  # The conversation's id, which prefixes its action ids, or None.
    session: Any  # `conversation_id` or `session_id`. Unlike `run_id`, these never name a request.
    user: Any  # The end user's id, as the request gives it to the provider.
    is_one_conversation: bool  # True if all records with this id or call id are one conversation.
    first_response: str | None  # The response's id, if that response made all the tool calls.


def read_transcript(record: dict[str, Any], wrapper: dict[str, Any]) -> Transcript:
    """Raise Unreadable if the record is malformed, or has a tool call in an unknown format."""
    response = record.get("response")
    response = parse_if_json(response) if isinstance(response, str) else response
    response_id = response.get("id") if isinstance(response, dict) else None
    steps = _steps(_prompts(record) + _messages_in(record))
    has_earlier_calls = any(isinstance(step, ToolCall) for step in steps)
    # A response's text may be changed in the next request, so keep only its calls and results.
    response_steps = [s for s in _steps(_in_response(response)) if not isinstance(s, Utterance)]
    if not _ends_with(steps, response_steps):
        steps += response_steps
    calls, unmatched = _pair_results(steps)

    fields = wrapper | shared_fields(record)
    if "ts" not in shared_fields(record) and (ts := _created_at(record) or _created_at(response)):
        fields["ts"] = ts
    record_id = None if record.get("id") in (None, "") else record["id"]
    has_history = not record.keys().isdisjoint(("messages", "input"))
    is_response_only = not has_history or bool(record.get("previous_response_id"))
    is_request_id = record_id == response_id or bool(_REQUEST_ID.match(str(record_id)))
    conversation_id = None if is_request_id and not is_response_only else record_id
    named_response = response_id or (record_id if is_request_id else None)
    return Transcript(
        fields,
        steps,
        calls,
        unmatched,
        conversation_id,
        record.get("conversation_id") or record.get("session_id"),
        _user(record),
        is_one_conversation=conversation_id is not None or bool(record.get("conversation_id")),
        first_response=str(named_response) if named_response and not has_earlier_calls else None,
    )


def _steps(messages: list[Message]) -> list[Step]:
    return [step for message in messages for step in dialects.steps(message)]


def _ends_with(steps: list[Step], response_steps: Sequence[Step]) -> bool:
    """Return whether the messages already end with the response, as in an application's own log."""
    texts = ((n, step) for n, step in enumerate(steps) if isinstance(step, Utterance) and step.text)
    since = max((n for n, step in texts if step.role in ("user", "human")), default=0)
    calls = _identities(response_steps)
    return bool(calls) and calls == _identities(steps[since:])[-len(calls) :]


def _identities(steps: Sequence[Step]) -> list[object]:
    """Identify each tool call. One with no id equals no other, since it may be a second call."""
    return [(s.id or object(), s.tool, s.args) for s in steps if isinstance(s, ToolCall)]


def _prompts(record: dict[str, Any]) -> list[Message]:
    """Return, as messages, the prompts that a request has outside its list of messages."""
    system = record.get("system") or record.get("instructions")
    user_input = record["input"] if isinstance(record.get("input"), str) else None
    return [{"role": "system", "content": system}, {"role": "user", "content": user_input}]


def _in_response(response: object) -> list[Message]:
    """Return the messages of the response that a proxy logs beside a request."""
    if isinstance(response, dict):
        if messages := [response] if dialects.is_message(response) else _messages_in(response):
            return messages
    elif dialects.has_messages(response):
        return dialects.list_of_objects(response, "response")
    if response and dialects.CALL_KEY.search(exact_json.as_text(response)):
        raise Unreadable("response: has a tool call in no format that is read")
    return []


def _messages_in(record: dict[str, Any]) -> list[Message]:
    messages = [record] if dialects.is_response(record) else []
    for name in ("messages", "input", "output"):
        listed = record.get(name)
        if name == "messages" or (type(listed) is list and not all(type(x) is str for x in listed)):
            messages += dialects.list_of_objects(record.get(name, []), name)
    choices = dialects.list_of_objects(record.get("choices", []), "choices")
    if len(choices) > 1:
        raise Unreadable("choices: there are several, and the record does not say which was used")
    replies = [choice.get("message") for choice in choices]
    return messages + dialects.list_of_objects(replies, "choices.message")


def _created_at(record: object) -> Any:
    return record.get("created_at") or record.get("created") if isinstance(record, dict) else None


def _user(record: dict[str, Any]) -> Any:
    metadata = record.get("metadata")
    in_metadata = metadata.get("user_id") if isinstance(metadata, dict) else None
    names = ("user", "user_id", "end_user", "safety_identifier")
    return next((record[name] for name in names if record.get(name)), in_metadata)


def _pair_results(steps: list[Step]) -> tuple[list[ToolCall], list[ToolResult]]:
    """Give each tool call its result, and return the calls and the unmatched results.

    Ids may be reused or empty, so a result goes to the first unanswered call with its id in the
    latest turn that used that id. A turn ends with a message or a result.
    """
    calls, unmatched = [], []
    unanswered: dict[str, deque[ToolCall]] = {}
    turn: dict[str, deque[ToolCall]] = {}
    for step in steps:
        if isinstance(step, ToolCall):
            calls.append(step)
            if not step.result:
                unanswered[step.id] = turn.setdefault(step.id, deque())
                unanswered[step.id].append(step)
            continue
        turn = {}
        if isinstance(step, ToolResult) and (waiting := unanswered.get(step.id)):
            waiting.popleft().result = step
        elif isinstance(step, ToolResult):
            unmatched.append(step)
    return calls, unmatched
