"""Which minutes hold reports of the same action.

An action's reports may lie anywhere in time, and an answer about a window needs them all. Looking
up every id of the window would cost as much as the ledger is large. So the indexer looks each id
up once, behind the projector, and notes the few that are spread over more than one minute.
"""

from collections.abc import Sequence
from datetime import datetime

from amends.ledger.sweeps import Sweep
from amends.projections import statements
from amends.projections.blocks import Block
from amends.projections.database import Database

Stretch = tuple[int, int]  # A first and a last minute. Those of one list do not overlap.

_MINUTE = "toUInt32(intDiv(toUnixTimestamp64Micro(ts), 60000000))"


def _rows_of(ids: str) -> str:
    return f"FROM lookups WHERE kind = 'id' AND term IN (SELECT cityHash64(action_id) FROM ({ids}))"


async def note(database: Database, sweep: Sweep) -> None:
    ids = f"SELECT action_id FROM reports WHERE {statements.reports_in(sweep)}"
    rows = await database.rows(
        "SELECT DISTINCT arrayJoin(minutes), arrayMin(minutes) FROM ("
        f"SELECT groupUniqArray({_MINUTE}) AS minutes {_rows_of(ids)} "
        "GROUP BY term HAVING length(minutes) > 1)"
    )
    await database.insert(Block("spread", ["minute", "first"]).of(rows))


async def unnoted(database: Database, reports: str, table: str, settings: str) -> list[list[int]]:
    """The minutes of those actions among some reports that a `table` like this one fails to tie."""
    apart = (
        f"SELECT DISTINCT arraySort(groupUniqArray({_MINUTE})) AS minutes FROM reports "
        f"WHERE {reports} GROUP BY key HAVING length(minutes) > 1"
    )
    rows = await database.rows(
        "SELECT minutes FROM (SELECT minutes, uniqExactIf(minute, is_noted) AS tied "
        f"FROM (SELECT minutes, arrayJoin(minutes) AS minute FROM ({apart})) AS wanted "
        f"LEFT JOIN (SELECT minute, first, true AS is_noted FROM {table}) AS noted USING minute "
        "GROUP BY minutes, first) "
        f"GROUP BY minutes HAVING max(tied) < length(minutes) ORDER BY minutes {settings}"
    )
    return [minutes for (minutes,) in rows]


async def around_window(database: Database, start: datetime, end: datetime) -> list[Stretch]:
    """The window's own minutes, and those with the other reports of its actions."""
    first, last = int(start.timestamp() // 60), int(end.timestamp() // 60)
    rows = await database.rows(
        f"SELECT DISTINCT minute FROM spread WHERE minute NOT BETWEEN {first} AND {last} "
        f"AND first IN (SELECT first FROM spread WHERE minute BETWEEN {first} AND {last})"
    )
    return [(first, last), *((minute, minute) for (minute,) in rows)]


async def around_hours(database: Database, hours: Sequence[int]) -> list[int]:
    """The minutes elsewhere with other reports of these hours' actions."""
    inside = "intDiv(minute, 60) IN {hours:Array(UInt32)}"
    sql = f"SELECT DISTINCT minute FROM spread WHERE NOT {inside} "
    sql += f"AND first IN (SELECT first FROM spread WHERE {inside})"
    return [minute for (minute,) in await database.rows(sql, hours=hours)]


async def of_ids(database: Database, ids: str, **parameters: object) -> list[Stretch]:
    """The minutes with any report of the `action_id`s that a query lists."""
    sql = f"SELECT DISTINCT {_MINUTE} AS minute {_rows_of(ids)}"
    return [(minute, minute) for (minute,) in await database.rows(sql, **parameters)]
