"""Every answer says how fresh it is."""

from datetime import UTC, datetime

from typing_extensions import TypedDict

from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.roles import STREAM_ROLES, Role
from amends.streams.log.protocol import Stalled


class AsOf(TypedDict):
    at: datetime
    behind: int  # Events in the log that the answer has not seen.


async def freshen(ledger: Ledger, only_actions: bool = False) -> AsOf:
    """Catch up with the log. If workers elsewhere are stuck, go on, and say by how much.

    An answer from `only_actions`, the decider's table, need not wait for a projector elsewhere.
    """
    at, pipeline = datetime.now(UTC), ledger.pipeline
    needs_projector = Role.PROJECTOR in pipeline.own or not only_actions
    roles = STREAM_ROLES if needs_projector else [Role.DECIDER]
    try:
        await pipeline.catch_up(bounds.ANSWER_STALL_SECONDS, roles, to_answer=True)
    except Stalled:
        return {"at": at, "behind": pipeline.behind(await ledger.log.acknowledged())}
    return {"at": at, "behind": 0}
