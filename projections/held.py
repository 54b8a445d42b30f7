"""The held actions whose time may run out."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from amends.ledger import limits
from amends.ledger.actions import Key
from amends.ledger.times import EPOCH
from amends.projections.blocks import Block
from amends.projections.database import Database


class Held(NamedTuple):
    tool: str  # Empty if an update, which need not name the tool, said that it is held.
    since: datetime
    tenant_id: str
    action_id: str

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.action_id)


async def since_before(database: Database, cutoffs: Mapping[str, datetime]) -> list[Held]:
    """Those that are not over, and were held before their tool's cutoff or have no tool."""
    rows = await database.rows(
        "SELECT tool, since, tenant_id, action_id FROM held "
        "WHERE tool = '' OR (tool IN {tools:Array(String)} AND toUnixTimestamp64Milli(since) <= "
        "transform(tool, {tools:Array(String)}, {times:Array(Int64)}, toInt64(0))) "
        f"GROUP BY ALL HAVING NOT max(is_over) LIMIT {limits.SWEEP_EVENTS}",
        tools=list(cutoffs),
        times=[int((cutoff - EPOCH).total_seconds() * 1000) for cutoff in cutoffs.values()],
    )
    return [Held(*row) for row in rows]


async def file(database: Database, waiting: Iterable[Held], over: Iterable[Held]) -> None:
    rows = [*((*each, False) for each in waiting), *((*each, True) for each in over)]
    await database.insert(Block("held", [*Held._fields, "is_over"]).of(rows))
