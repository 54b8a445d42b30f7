"""Lists the writes of one call, for an agent's `summary()` or `undo(last=N)` over HTTP."""

from datetime import UTC, datetime

from typing_extensions import TypedDict

from amends.app.queries.freshness import try_catch_up
from amends.app.wiring import Ledger
from amends.domain.errors import Unavailable
from amends.domain.events.models import CallAsked
from amends.domain.undo import call_writes
from amends.domain.undo.promises import Standing
from amends.domain.undo.undo_messages import UndoMessage
from amends.projections.queries import actions, related_actions
from amends.text.phrases import count

_MESSAGES = "SELECT body FROM claims WHERE tenant_id = {tenant:String} AND call_id = {call:String}"


class CallWrites(TypedDict):
    writes: list[Standing]


async def find_writes(ledger: Ledger, question: CallAsked) -> CallWrites:
    """Raise Unavailable if the database is behind, because it may lack the call's last write."""
    if behind := (await try_catch_up(ledger))["behind"]:
        raise Unavailable(
            f"The workers are {count(behind, 'event')} behind the log. Are they running?"
        )
    database, tenant, call = ledger.database, question.tenant_id, question.call_id
    call_keys = await actions.keys_sharing(database, {"call": [(tenant, call)]})
    call_actions = await actions.load(database, call_keys)
    rows = await database.rows(_MESSAGES, tenant=tenant, call=call)
    messages = [UndoMessage.model_validate_json(body) for (body,) in rows]

    keys = call_writes.choose_writes(question, call_actions.values(), messages, ledger.catalog)
    related, undos = await related_actions.load(database, keys, ledger.catalog)
    now = datetime.now(UTC)
    writes = call_writes.statuses_of(question, keys, messages, related, undos, ledger.policy, now)
    return {"writes": writes}
