"""Chooses the id of an action whose layers may have been stored before they were joined."""

from typing import Any, NamedTuple

from amends.domain.events.models import STATUSES
from amends.domain.values import exact_json
from amends.formats.spans.layers import span_of
from amends.formats.spans.trees import Node, Stored


class Report(NamedTuple):
    data: dict[str, Any]
    layers: list[Node]
    action: Stored
    digest: int
    corrections: list[dict[str, Any]]  # For the other actions that the layers were stored as.

    @property
    def is_news(self) -> bool:
        """Compare with the first report, because a later one may not have been written."""
        return self.digest != self.action.digest

    def note_stored(self) -> None:
        self.action.status = max(self.action.status, str(self.data["status"]), key=_progress)
        for layer in self.layers:
            if self.action not in layer.stored:
                layer.stored.append(self.action)


def identify(layers: list[Node], data: dict[str, Any], default_tenant: str) -> Report:
    """Give the fields the id of a stored action that they can update, or else a new id.

    No report can change an action's tenant, or take it from `failed` back to `started`.
    """
    tenant, status = str(data.get("tenant_id", "default")), str(data["status"])
    tenant = default_tenant if tenant == "default" else tenant
    earlier = (stored for layer in layers for stored in layer.stored)
    known = {(s.tenant, s.action_id): s for s in earlier if s.tenant in (tenant, "default")}
    usable = [
        stored.action_id
        for stored in known.values()
        if stored.tenant == tenant and (stored.status, status) != ("failed", "started")
    ]
    ids, taken = _ids(layers), {stored.action_id for stored in known.values()}
    id_ = [*filter(usable.__contains__, ids), *usable, *(i for i in ids if i not in taken), *ids][0]
    if "action_id" not in span_of(layers[0]).stated:
        data = data | {"action_id": id_}

    same = known.pop((tenant, id_), None)
    others = [stored for stored in known.values() if stored.status != "failed"]
    if any(other.tenant == tenant for other in others):
        data = {"idempotency_key": id_} | data  # The ledger takes ids with one key for one effect.
    corrections = [
        data | {"action_id": other.action_id} if other.tenant == tenant else _closure(other, data)
        for other in others
    ]
    digest = hash(exact_json.dumps(data, sort_keys=True))
    first_digest = next((stored.digest for stored in known.values()), digest)
    action = same or Stored(tenant, id_, str(data["tool"]), status, first_digest)
    return Report(data, layers, action, digest, corrections)


def _ids(layers: list[Node]) -> list[str]:
    """Return the possible ids, best first. An inner span ends first, so it is often stored first.

    Spans of the GenAI conventions go first, so that an id does not change with a new dialect.
    """
    standard = [layer for layer in reversed(layers) if span_of(layer).is_gen_ai]
    return list(dict.fromkeys(layer.key for layer in (*standard, *layers)))


def _progress(status: str) -> int:
    return STATUSES.index(status) if status in STATUSES else 0


def _closure(stray: Stored, data: dict[str, Any]) -> dict[str, Any]:
    """Close a layer that was stored without its tenant. Its effect is open in the right one."""
    return {
        "action_id": stray.action_id,
        "tool": stray.tool,
        "status": stray.status,
        "undo": {"state": "recorded", "by": "amends"},
        "duplicate_of": data["action_id"],
    }
