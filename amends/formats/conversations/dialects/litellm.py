"""LiteLLM's standard logging payloads and spend logs, which have one line for each request."""

from amends.domain.errors import Unreadable
from amends.formats.conversations.dialects.dialect import Dialect
from amends.formats.conversations.steps import Json

_MARKS = ("response", "response_cost", "spend")
_REDACTED = "redacted-by-litellm"


def _record(record: Json) -> Json | None:
    if not {"call_type", "startTime", "model"} <= {*record} or record.keys().isdisjoint(_MARKS):
        return None
    messages = record.get("messages")  # For an embedding, say, it is text or a list of texts.
    if _REDACTED in str(messages):
        raise Unreadable("messages: LiteLLM has redacted them, so their tool calls cannot be read")
    is_history = isinstance(messages, list) and any(isinstance(m, dict) for m in messages)
    is_cut_short = isinstance(messages, str) and messages.startswith('[{"')  # To be rejected.
    # Unless the caller sent one, LiteLLM makes up a `trace_id` for each request, and a spend log
    # has it as `session_id`. To tell conversations apart by it would count every repeat.
    is_spend_log = "request_id" in record
    return {
        "id": "",  # It names the request, even where it does not look so.
        "amends_label": record.get("session_id") or record.get("trace_id"),
        "session_id": "" if is_spend_log else None,
        "ts": record["startTime"],
        "messages": messages if is_history or is_cut_short else [],
    }


DIALECT = Dialect("LiteLLM", _record)
