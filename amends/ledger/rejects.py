"""An event that could not be read, kept with its bytes, its place and the reason."""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from amends.ledger import exact_json, limits
from amends.ledger.catalog import Catalog
from amends.ledger.errors import storable
from amends.ledger.normalise import canonical, parse
from amends.ledger.redaction import cut_before, redact


class Reject(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    amends_version: Literal[1] = 1
    id: str  # The same for the same bytes at the same place, so a replay adds no reject.
    at: datetime
    place: str
    reason: str
    raw: bytes

    @classmethod
    def of(cls, raw: bytes, place: str, reason: str, at: datetime) -> "Reject":
        kept = raw[: limits.EVENT_BYTES]
        place = storable(place)
        digest = hashlib.sha256(place.encode() + b"\0" + kept).hexdigest()[:32]
        return cls(id=digest, at=at, place=place, reason=storable(reason), raw=kept)


def without_secrets(raw: bytes, catalog: Catalog, default_tool: str | None = None) -> bytes:
    """Redact an unreadable event, as far as its tool can be told."""
    try:
        data = parse(raw.decode())
    except ValueError:
        data = None
    if isinstance(data, dict):
        fields = {"tool": default_tool} | canonical(data)
        if tool := catalog.tools.get(str(fields["tool"])):
            redact(fields, tool.redact)
            return exact_json.dumps(fields) if tool.redact else raw
    suspects = (
        t for name, t in catalog.tools.items() if name == default_tool or name.encode() in raw
    )
    return cut_before(raw, [path for tool in suspects for path in tool.redact])
