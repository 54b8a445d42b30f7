"""Replaces an oversized `result` or `args` with a stub, so that the action is still recorded."""

import hashlib
from typing import Any

from amends.domain import bounds
from amends.domain.errors import Unreadable
from amends.domain.events.models import Event, encode
from amends.domain.values import exact_json, json_size

_REPLACEABLE = ("result", "args", "inputs")


def make_stub(text: bytes) -> dict[str, Any]:
    return {"shortened": True, "bytes": len(text), "sha256": hashlib.sha256(text).hexdigest()}


def is_stub(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == make_stub(b"").keys()


def encode_to_fit(event: Event) -> bytes:
    """Encode an event for the log, with a stub for its `result`, its `args` or both if needed."""
    return raw if len(raw := encode(event)) <= bounds.EVENT_BYTES else encode_with_stubs(event)


def encode_with_stubs(event: Event) -> bytes:
    if event.type == "action.proposed":
        raise Unreadable(
            f"args: a proposal is not shortened, and this one is over {bounds.EVENT_BYTES} bytes"
        )
    stubs = {
        name: make_stub(exact_json.dumps(value, sort_keys=True))
        for name in ("result", "args")
        if (value := getattr(event, name, None)) is not None
    }
    for replacements in (*({name: value} for name, value in stubs.items()), stubs):
        if len(raw := encode(event.model_copy(update=replacements))) <= bounds.EVENT_BYTES:
            return raw
    raise Unreadable(f"even without result and args it is over {bounds.EVENT_BYTES} bytes")


def without_deep_members(text: str) -> str:
    """In an unparsed event, stub a `result` or `args` that is too deep or has too many values."""
    return (
        _replace_large_members(text, bounds.NESTING - 1) if json_size.why_too_large(text) else text
    )


def parse_if_json(text: str) -> Any:
    """Parse text that may be JSON, such as a tool's output. Return other text unchanged."""
    if json_size.why_too_large(text, bounds.NESTING - 1):
        return make_stub(text.encode(errors="backslashreplace"))
    try:
        return exact_json.loads(text)
    except ValueError:
        return text


def _replace_large_members(text: str, nesting: int, may_be_envelope: bool = True) -> str:
    pieces, copied_to = [], 0
    for name, start, size in json_size.containers_in(text):
        # With at most a third of the values each, `result` and `args` leave enough for the rest.
        has_too_many_values = size.values > bounds.RECORD_VALUES // 3
        if not size.closed or not (has_too_many_values or size.deepest > nesting):
            continue
        value = text[start : start + size.length]
        if name in _REPLACEABLE:
            value = exact_json.as_text(make_stub(value.encode(errors="backslashreplace")))
        elif name == "data" and may_be_envelope:
            value = _replace_large_members(value, nesting - 1, may_be_envelope=False)
        pieces += [text[copied_to:start], value]
        copied_to = start + size.length
    return "".join([*pieces, text[copied_to:]])
