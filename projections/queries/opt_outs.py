"""Finds who has opted out of messages, from the actions of tools with `opts_out`."""

from collections.abc import Iterable

from amends.domain.actions.action import Key
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.selection import Selection
from amends.domain.catalog.model import Catalog
from amends.domain.events.models import OBJECT_FIELDS
from amends.domain.review import corrections
from amends.domain.undo.decisions import UNDONE
from amends.domain.values import exact_json
from amends.projections.clickhouse.database import Database
from amends.projections.sql.selections import Scope, select_sql


async def add_to(
    related: RelatedActions, keys: Iterable[Key], database: Database, catalog: Catalog
) -> None:
    """Set `related.opted_out`, if undoing one of these actions could send a message."""
    templates = {name: tool.opts_out for name, tool in catalog.tools.items() if tool.opts_out}
    tenants = {
        action.tenant_id
        for action in filter(None, map(related.actions.get, keys if templates else ()))
        if (tool := catalog.tool(action.tool)).correction or corrections.is_message(action, tool)
    }
    if not tenants:
        return
    used = {path[0] for template in templates.values() for path in template.paths}
    columns = sorted({"tenant_id", "tool", "undo_state", *used})
    sql, parameters = await select_sql(database, Scope(Selection(tool=tuple(templates))), columns)
    related.opted_out = recipients = set[corrections.Recipient]()
    # An opt-out counts unless it was undone. If its tool failed, the recipient still wanted it.
    for row in await database.records(f"{sql} AND undo_state NOT IN {UNDONE}", **parameters):
        if row["tenant_id"] in tenants:
            row |= {name: exact_json.loads(row[name] or "null") for name in used & {*OBJECT_FIELDS}}
            if address := templates[row["tool"]].fill(row):
                recipients.add((row["tenant_id"], corrections.normalise_address(address)))
