"""How many actions there are in each minute, by tenant, version and class. The counts are exact."""

from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from amends.ledger import limits
from amends.ledger.places import DECISIONS, Span
from amends.projections import fold, selecting, spread, statements
from amends.projections.database import Database
from amends.projections.selecting import AS_PLANNED

_HOURS_AT_ONCE = 24
_HOUR = "toUInt32(intDiv(toUnixTimestamp64Micro(ts), 3600000000))"
OF_TENANTS = "(empty({tenants:Array(String)}) OR tenant IN {tenants:Array(String)})"

# An hour that has lost its last action still needs its row, which the join makes.
_REFRESH = f"""
INSERT INTO volumes
SELECT toDateTime64(3600 * toInt64(hour), 0, 'UTC'), {{stamp:UInt64}},
    cells.1, cells.2, cells.3, cells.4, cells.5, cells.6
FROM (SELECT arrayJoin({{hours:Array(UInt32)}}) AS hour) AS wanted
LEFT JOIN
(
    SELECT hour, groupArray((tenant_id, prompt_version, class, total, each.1, each.2)) AS cells
    FROM
    (
        SELECT {_HOUR} AS hour, tenant_id, prompt_version, class, count() AS total,
            sumMap([toMinute(ts)], [toUInt32(1)]) AS each
        FROM ($actions) GROUP BY ALL
    )
    GROUP BY hour
) AS counted USING hour
{AS_PLANNED}
"""
BY_CLASS = (
    "SELECT hour AS ts, class, number FROM volumes FINAL "
    f"ARRAY JOIN tenants AS tenant, classes AS class, totals AS number WHERE {OF_TENANTS}"
)


class Bar(NamedTuple):
    version: str | None
    start: int  # In seconds since the epoch.
    actions: int


async def refresh(database: Database, spans: Sequence[Span], stamp: int) -> None:
    """Count again each hour in which these stretches of the log may have changed an action."""
    if not (reports := [span for span in spans if span.partition != DECISIONS]):
        return
    arrivals = statements.arrivals_in(reports)
    arrived = await database.rows(f"SELECT DISTINCT {_HOUR} FROM lookups WHERE {arrivals}")
    minutes = await spread.around_hours(database, [hour for (hour,) in arrived])
    hours = sorted({hour for (hour,) in arrived} | {minute // 60 for minute in minutes})
    for first in range(0, len(hours), _HOURS_AT_ONCE):
        some = hours[first : first + _HOURS_AT_ONCE]
        stretches = [(60 * hour, 60 * hour + 59) for hour in some]
        stretches += [(minute, minute) for minute in await spread.around_hours(database, some)]
        columns = ["ts", "tenant_id", "prompt_version", "class"]
        actions = fold.actions(columns, selecting.covering(stretches))
        await database.command(_REFRESH.replace("$actions", actions), hours=some, stamp=stamp)


async def last_hours(database: Database, tenants: Sequence[str], now: datetime) -> list[datetime]:
    """The last 24 with an action, newest first. Those that are dated ahead come after the rest."""
    rows = await database.rows(
        f"SELECT hour FROM volumes FINAL WHERE arrayExists(tenant -> {OF_TENANTS}, tenants) "
        "ORDER BY hour <= {now:DateTime64(6, 'UTC')} DESC, hour DESC LIMIT 24",
        tenants=list(tenants),
        now=now,
    )
    return [hour for (hour,) in rows]


async def are_quicker(database: Database) -> bool:
    """Whether the ledger is so large that reading it takes longer than updating the volumes."""
    [(reports,)] = await database.rows("SELECT count() FROM reports")
    return bool(reports > limits.REPORTS_SCANNED)


async def up_to(
    database: Database, tenants: Sequence[str], versions: Sequence[str], wanted: int
) -> tuple[datetime | None, int]:
    """A time before which the `wanted` oldest actions lie, if some lie after; and their total."""
    rows = await database.rows(
        "SELECT hour, sum(number) FROM volumes FINAL "
        "ARRAY JOIN tenants AS tenant, versions AS version, totals AS number "
        f"WHERE {OF_TENANTS} AND (empty({{versions:Array(String)}}) "
        "OR version IN {versions:Array(String)}) GROUP BY hour ORDER BY hour",
        tenants=list(tenants),
        versions=list(versions),
    )
    *before, total = accumulate((number for _, number in rows), initial=0)
    ends = (hour for (hour, _), number in zip(rows, before, strict=True) if number >= wanted)
    return next(ends, None), total


async def bars(
    database: Database, tenants: Sequence[str], start: int, end: int, step: int
) -> list[Bar]:
    """`step` divides an hour or is whole hours, and `start` and `end` are multiples of it."""
    cells = "tenants AS tenant, versions AS version"
    moment = "toInt64(hour)"
    if step % 3600:
        cells += ", minutes, counts ARRAY JOIN minutes AS minute, counts AS number"
        moment += " + 60 * minute"
    else:
        cells += ", totals AS number"
    rows = await database.rows(
        f"SELECT version, intDiv({moment}, {step}) * {step} AS start, sum(number) "
        f"FROM volumes FINAL ARRAY JOIN {cells} "
        f"WHERE hour >= toDateTime64({start - start % 3600}, 0) AND hour < toDateTime64({end}, 0) "
        f"AND start >= {start} AND start < {end} AND {OF_TENANTS} GROUP BY ALL {AS_PLANNED}",
        tenants=list(tenants),
    )
    return [Bar(*row) for row in rows]
