"""An action whose `result` or `args` is too large or too deep is still recorded, without it."""

import hashlib
from typing import Any

from amends.ledger import exact_json, limits
from amends.ledger.errors import Unreadable
from amends.ledger.events import Event, encode

_SHORTENED_KEYS = ('"result"', '"args"', '"inputs"')


def stub(text: bytes) -> dict[str, Any]:
    return {"shortened": True, "bytes": len(text), "sha256": hashlib.sha256(text).hexdigest()}


def encode_to_fit(event: Event) -> bytes:
    """Encode an event for the log, giving up its `result`, its `args` or both if it must."""
    if len(raw := encode(event)) <= limits.EVENT_BYTES:
        return raw
    stubs = {
        name: stub(exact_json.dumps(value, sort_keys=True))
        for name in ("result", "args")
        if (value := getattr(event, name, None)) is not None
    }
    for given_up in (*({name: value} for name, value in stubs.items()), stubs):
        if len(raw := encode(event.model_copy(update=given_up))) <= limits.EVENT_BYTES:
            return raw
    raise Unreadable(f"even without result and args it is over {limits.EVENT_BYTES} bytes")


def without_deep_members(text: str) -> str:
    """Replace an object's too deep `result` and `args` before the text is parsed."""
    if not exact_json.nests_deeper(text, limits.NESTING):
        return text
    pieces, kept = [], 0
    key, start, deepest, before = "", 0, 0, 0
    for token, depth in exact_json.structure(text):
        if before == 1 and depth == 1:
            key = token[0]
        elif before == 1 and depth == 2:
            start, deepest = token.start(), depth
        elif before == 2 and depth == 1 and deepest > limits.NESTING and key in _SHORTENED_KEYS:
            value = text[start : token.end()].encode(errors="backslashreplace")
            pieces += [text[kept:start], exact_json.as_text(stub(value))]
            kept = token.end()
        before, deepest = depth, max(deepest, depth)
    return "".join([*pieces, text[kept:]])


def embedded_json(text: str) -> Any:
    """Read text that may hold JSON, as a tool's output and a spreadsheet's cell do."""
    if text.lstrip()[:1] in "[{" and exact_json.nests_deeper(text, limits.NESTING - 1):
        return stub(text.encode(errors="backslashreplace"))
    try:
        return exact_json.loads(text)
    except ValueError:
        return text
