"""An event that could not be read, stored with its bytes, where it came from and the reason."""

import hashlib
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from amends.domain import bounds
from amends.domain.catalog.model import UNLISTED_TOOL, Catalog
from amends.domain.errors import Unreadable, storable_text
from amends.domain.events import cloudevents
from amends.domain.events.parser import canonical_fields, parse
from amends.domain.events.truncation import parse_if_json
from amends.domain.privacy import redaction
from amends.domain.privacy.redaction import cut_before, last_names, redacted, without_names
from amends.domain.privacy.secret_names import REDACTED, text_before_secrets
from amends.domain.values import exact_json


class Reject(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    amends_version: Literal[1] = 1
    id: str  # A hash of `place` and `raw`, so that a replay adds no second reject.
    at: datetime
    place: str
    reason: str
    raw: bytes

    @classmethod
    def of(cls, raw: bytes, place: str, reason: str, at: datetime) -> "Reject":
        kept = raw[: bounds.EVENT_BYTES]
        place = storable_text(place)
        digest = hashlib.sha256(place.encode() + b"\0" + kept).hexdigest()[:32]
        return cls(id=digest, at=at, place=place, reason=storable_text(reason), raw=kept)


def without_secrets(raw: bytes, catalog: Catalog, default_tool: str | None = None) -> bytes:
    """Redact an unreadable event. If its tool is not known, apply the paths of every tool."""
    try:
        data = parse(raw.decode())
    except ValueError:
        data = None
    if isinstance(data, dict) and cloudevents.SPEC_VERSION in data:
        return _envelope_without_secrets(raw, data, catalog, default_tool)
    if not isinstance(data, dict | list):
        return _cut(raw, catalog, default_tool)
    fields = canonical_fields(data) if isinstance(data, dict) else {"items": data}
    tool = catalog.tools.get(str(fields.get("tool", default_tool)))
    if tool and tool.redact:
        return exact_json.dumps(without_names(redacted(fields, tool), last_names(tool.redact)))
    if (clean := redacted(fields, tool or UNLISTED_TOOL)) != fields:
        data = clean if isinstance(data, dict) else clean["items"]
        raw = exact_json.dumps(data)
    if tool:
        return raw
    plain = exact_json.dumps(data)  # An escape may hide a name.
    if b"\\u" in raw and (kept := _cut_for_catalog(plain, catalog, default_tool)) != plain:
        return kept
    return _cut_for_catalog(raw, catalog, default_tool)


def _envelope_without_secrets(
    raw: bytes, envelope: dict[str, Any], catalog: Catalog, default_tool: str | None
) -> bytes:
    """Redact a CloudEvent of any type, however its data is encoded."""
    try:
        data = cloudevents.payload(envelope)
    except Unreadable:
        return _cut(raw, catalog, default_tool)
    inner = (
        data.encode(errors="backslashreplace") if isinstance(data, str) else exact_json.dumps(data)
    )
    # A nested envelope is cut and not opened, because the nesting could be endless.
    redact = _cut if cloudevents.SPEC_VERSION.encode() in inner else without_secrets
    safe = redact(inner, catalog, default_tool)
    original = {k: v for k, v in envelope.items() if k not in cloudevents.PAYLOADS}
    if (attributes := redacted(original, UNLISTED_TOOL)) == original and safe == inner:
        return _cut(raw, catalog, default_tool) if data is None else raw
    return exact_json.dumps(attributes | {"data": parse_if_json(safe.decode(errors="replace"))})


def _cut(raw: bytes, catalog: Catalog, default_tool: str | None) -> bytes:
    """Drop everything from where a secret may begin, for bytes that cannot be parsed."""
    text = _cut_for_catalog(raw, catalog, default_tool).decode(errors="surrogateescape")
    return text_before_secrets(text).encode(errors="surrogateescape")


def _cut_for_catalog(raw: bytes, catalog: Catalog, default_tool: str | None) -> bytes:
    before, packed, _ = raw.partition(b"data_base64")
    if packed:
        raw = before + REDACTED.encode()  # Base64 may contain anything.
    suspects = (
        t for name, t in catalog.tools.items() if name == default_tool or name.encode() in raw
    )
    if redaction.cannot_be_cut(raw, [path for tool in suspects for path in tool.redact]):
        return REDACTED.encode()
    # A fragment may lack its tool's name. If it starts at a key, it may lack the secret's name too.
    if raw.lstrip().startswith(b'"') and any(tool.redact for tool in catalog.tools.values()):
        return REDACTED.encode()
    return cut_before(raw, last_names(path for t in catalog.tools.values() for path in t.redact))
