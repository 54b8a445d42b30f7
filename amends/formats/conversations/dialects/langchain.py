"""LangChain's messages, which are flat, or nested under `data` or `kwargs`."""

from amends.formats.conversations.dialects.dialect import Dialect, first, member
from amends.formats.conversations.steps import Json

_TYPES = ("ai", "AIMessageChunk", "human", "system", "tool", "function")


def _message(message: Json) -> Json | None:
    if "role" in message:
        return None
    if "lc" in message and isinstance(inner := message.get("kwargs"), dict):
        message = {"type": "ai"} | inner
    if (kind := message.get("type")) not in _TYPES:
        return None
    message = member(message, "data") or message
    if not message.get("tool_calls") and (raw := member(message, "additional_kwargs")):
        message = message | {name: raw.get(name) for name in ("tool_calls", "function_call")}
    if message.keys().isdisjoint(("content", "tool_calls", "function_call", "tool_call_id")):
        return None
    model = first(member(message, "response_metadata"), "model_name", "model")
    return message | {"role": kind, "model": model}


DIALECT = Dialect("LangChain", read_message=_message)
