"""Finds the corrections that the recipients of some messages have been sent, in any incident."""

from collections.abc import Iterable

from amends.domain.actions.action import Action, Key
from amends.domain.catalog.model import Catalog
from amends.domain.review import corrections
from amends.domain.undo.decisions import Undos
from amends.domain.values.digests import short_digest
from amends.projections.clickhouse.database import Database
from amends.projections.queries import actions, undos
from amends.projections.sql import id_lists, statements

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


async def load(database: Database, subjects: Iterable[Action], catalog: Catalog) -> Undos:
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
