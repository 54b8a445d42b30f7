"""Rejects an update that names no tool, if the catalog would treat it differently by tool."""

from amends.domain.catalog.enrichment import fill_update
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable, quoted
from amends.domain.events.models import ActionUpdated
from amends.domain.privacy.redaction import redacted


def check_update_without_tool(update: ActionUpdated, catalog: Catalog) -> None:
    """Raise Unreadable if any tool would redact the update's data, or fill a field from it.

    The action's own tool cannot be looked up, since its report may not have arrived. Applying the
    update without the tool would store a secret, or leave the action without its ref or amount. The
    caller has already redacted what is secret for every tool.
    """
    fields = vars(update)
    data = {name: fields[name] for name in ("result", "new_state") if fields[name] is not None}
    if not (data := data | (update.model_extra or {})):
        return
    for name, tool in catalog.tools.items():
        if tool.redact and redacted(data, tool) != data:
            raise Unreadable(_reason(name, "redacts a part of it"))
        if any(path[0] in data for path in tool.template_paths):
            fill_update(filled := fields.copy(), tool)
            if changed := [field for field in fields if filled[field] != fields[field]]:
                raise Unreadable(_reason(name, f"takes {' and '.join(changed)} from it"))


def _reason(tool: str, concern: str) -> str:
    return (
        f"tool: is required in this update, because the catalog's {quoted(tool)} {concern}. "
        "Send it again with its action's tool"
    )
