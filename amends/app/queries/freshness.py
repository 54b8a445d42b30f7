"""Brings the database up to date before a query, and says how fresh the answer is."""

from datetime import UTC, datetime

from typing_extensions import TypedDict

from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.roles import STREAM_ROLES, Role
from amends.streams.log.protocol import Stalled


class AsOf(TypedDict):
    at: datetime
    behind: int  # How many events in the log the answer does not reflect.


async def try_catch_up(ledger: Ledger, only_actions: bool = False) -> AsOf:
    """Catch up with the log. If workers elsewhere are stuck, return how far behind they are.

    Set `only_actions` if the query reads only the `actions` table. The decider writes that table,
    so such a query need not wait for a projector in another process.
    """
    at, pipeline = datetime.now(UTC), ledger.pipeline
    needs_projector = Role.PROJECTOR in pipeline.own_roles or not only_actions
    roles = STREAM_ROLES if needs_projector else [Role.DECIDER]
    try:
        await pipeline.catch_up(bounds.ANSWER_STALL_SECONDS, roles, to_answer=True)
    except Stalled:
        return {"at": at, "behind": pipeline.behind(await ledger.log.acknowledged())}
    return {"at": at, "behind": 0}
