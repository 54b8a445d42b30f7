"""The writes of one call, for an agent that asks a server."""

from datetime import UTC, datetime

from typing_extensions import TypedDict

from amends.app.queries.freshness import freshen
from amends.app.wiring import Ledger
from amends.domain.errors import Unavailable
from amends.domain.events.models import CallAsked
from amends.domain.undo import call_writes
from amends.domain.undo.promises import Standing
from amends.domain.undo.undo_messages import UndoMessage
from amends.projections.queries import actions, related_actions

_CLAIMS = "SELECT body FROM claims WHERE tenant_id = {tenant:String} AND call_id = {call:String}"


class CallWrites(TypedDict):
    writes: list[Standing]


async def answer(ledger: Ledger, question: CallAsked) -> CallWrites:
    """It never answers from a database that is behind, which may lack the call's last write."""
    if behind := (await freshen(ledger))["behind"]:
        raise Unavailable(f"The workers are {behind:,} events behind the log. Are they running?")
    database, tenant, call = ledger.database, question.tenant_id, question.call_id
    found = await actions.load(
        database, await actions.sharing(database, {"call": [(tenant, call)]})
    )
    rows = await database.rows(_CLAIMS, tenant=tenant, call=call)
    undo_messages = [UndoMessage.model_validate_json(body) for (body,) in rows]

    keys = call_writes.choose(question, found.values(), undo_messages, ledger.catalog)
    related, undos = await related_actions.load(ledger.database, keys, ledger.catalog)
    now = datetime.now(UTC)
    return {
        "writes": call_writes.standings(
            question, keys, undo_messages, related, undos, ledger.policy, now
        )
    }
