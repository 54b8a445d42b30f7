"""Finds which recipients of messages have opted out, and which have been sent a correction."""

from collections.abc import Iterable

from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.selection import Selection
from amends.domain.catalog.model import Catalog
from amends.domain.events.models import OBJECT_FIELDS
from amends.domain.review import corrections
from amends.domain.undo.decisions import UNDONE, Undos
from amends.domain.values import exact_json
from amends.domain.values.digests import short_digest
from amends.projections.clickhouse.database import Database
from amends.projections.queries import actions, undos
from amends.projections.sql import id_lists, statements
from amends.projections.sql.selections import Scope, select_sql

# A stored attempt without `key_used_at` is from a release that did not record the recipient.
_WROTE_TO = f"""
SELECT DISTINCT tenant_id, action_id FROM decisions
WHERE tenant_id IN (SELECT tenant FROM ({statements.PAIRS})) AND state = 'running'
    AND JSONExtractString(body, 'attempt', 'verb') = 'compensate'
    AND (
        (tenant_id, JSONExtractString(body, 'attempt', 'correction', 'recipient'))
            IN ({statements.PAIRS})
        OR NOT JSONHas(body, 'attempt', 'key_used_at')
    )
"""


async def load_senders(database: Database, subjects: Iterable[Action], catalog: Catalog) -> Undos:
    """Load the undos that have tried to send a correction to one of the subjects' recipients."""
    recipients = {
        (to[0], short_digest(to))
        for action in subjects
        if corrections.is_message(action, tool := catalog.tool(action.tool))
        and (to := corrections.recipient(action, tool))
    }
    if not recipients:
        return Undos()
    keys = {Key(*row) async for row in id_lists.rows(database, _WROTE_TO, recipients)}
    senders = await undos.load(database, keys)
    older = [key for key, undo in senders.items() if undo.attempt and not undo.attempt.key_used_at]
    for key, action in (await actions.load(database, older)).items():
        if (attempt := senders[key].attempt) and attempt.verb == "compensate":
            sent = corrections.correction_of(action, catalog.tool(action.tool), senders[key])
            senders[key] = senders[key].replace(attempt=attempt.replace(correction=sent))
    return senders


async def add_opt_outs(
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
