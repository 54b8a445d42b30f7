"""CloudEvents 1.0: an envelope whose `data` is one of our events."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

from amends.domain import bounds
from amends.domain.errors import Unreadable, quoted
from amends.domain.events.models import model_of
from amends.domain.events.truncation import without_deep_members
from amends.domain.values import exact_json, json_size
from amends.domain.values.times import parse_time

SPEC_VERSION = "specversion"  # Every envelope has this attribute, and no event may have it.
PAYLOADS = ("data", "data_base64")


def is_binary(content_type: str, attributes: Mapping[str, str]) -> bool:
    """Return whether a message's headers are its envelope. `attributes` have no `ce_` prefix.

    The content type decides, because a structured event or a batch may have those headers too.
    """
    is_structured = content_type.lower().startswith("application/cloudevents")
    return not is_structured and (SPEC_VERSION in attributes or "type" in attributes)


def to_structured(attributes: Mapping[str, str], body: bytes) -> bytes:
    """Turn a binary-mode event into a structured one. `attributes` have no `ce_` prefix.

    The body is embedded as text, so it is not parsed here and cannot override an attribute.
    """
    lower = {name.lower(): value for name, value in attributes.items()}
    envelope = {SPEC_VERSION: "1.0"} | {name: lower[name] for name in lower if name not in PAYLOADS}
    try:
        envelope["data"] = body.decode()
    except UnicodeDecodeError:
        envelope["data_base64"] = b64encode(body).decode()
    return exact_json.dumps(envelope)


def unwrap(envelope: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the defaults that the envelope supplies, and the event. Raises Unreadable."""
    if (kind := envelope.get("type")) is None:
        raise Unreadable("type: is required in a CloudEvent")
    model = model_of(kind)
    event = _as_event(payload(envelope))
    if event.get("type") not in (None, "", kind):
        raise Unreadable(f"type: the envelope has {quoted(kind)} and data {quoted(event['type'])}")

    defaults = {"type": kind}
    if "ts" in model.model_fields and envelope.get("time"):
        try:
            defaults["ts"] = parse_time(envelope["time"]).isoformat()
        except ValueError as error:
            raise Unreadable(f"time: {error}") from None
    if "request_id" in model.model_fields and envelope.get("id") not in (None, ""):
        defaults["request_id"] = _request_id(envelope)
    return defaults, event


def payload(envelope: dict[str, Any]) -> object:
    """Return the envelope's data: JSON, or text that should be JSON. Raises Unreadable."""
    data, packed = map(envelope.get, PAYLOADS)
    if packed is None:
        return data
    if data is not None:
        raise Unreadable("data_base64: a CloudEvent has this or data, and not both")
    try:
        return b64decode(packed).decode()
    except (TypeError, ValueError):
        raise Unreadable("data_base64: should be JSON in UTF-8, as base64") from None


def _as_event(data: object) -> dict[str, Any]:
    if isinstance(data, str):
        text = without_deep_members(data.removeprefix("\ufeff"))
        if problem := json_size.why_too_large(text):
            raise Unreadable(f"data: {problem}")
        try:
            data = exact_json.loads(text)
        except ValueError as error:
            raise Unreadable(f"data: not JSON: {error}") from None
    if not isinstance(data, dict):
        raise Unreadable("data: should be a JSON object")
    if SPEC_VERSION in data:  # Reading the log would unwrap it again, and give a different event.
        raise Unreadable("data: should be an event, and not another CloudEvent")
    return data


def _request_id(envelope: dict[str, Any]) -> str:
    """Join the source and the id. A source is a URI and has no space, so the result is unique."""
    text = f"{envelope.get('source') or ''} {envelope['id']}"
    if len(text) <= bounds.ID_CHARS:
        return text
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
