"""Counts actions over time, for the charts."""

from datetime import UTC, datetime
from typing import NamedTuple

from amends.domain import bounds
from amends.projections.clickhouse.database import Database
from amends.projections.sinks.action_rows import minute_of
from amends.projections.sql import selections
from amends.projections.sql.selections import Scope
from amends.projections.sql.statements import NO_TUNING

_DAY = 24 * 60


class Bar(NamedTuple):
    version: str | None
    start: int  # In seconds since the epoch.
    actions: int


async def latest_active_hours(database: Database, scope: Scope, now: datetime) -> list[datetime]:
    """Return up to 24 hours that have an action, newest first, covering the latest active day.

    Actions that are dated in the future count only if there are no others.
    """
    where, parameters = await selections.condition(database, scope)
    end = minute_of(now) // 60 * 60 + 60
    # Most ledgers have recent actions, and then the older ones are not read.
    for since, until in ((end - 2 * _DAY, end), (0, end), (end, 2**32)):
        rows = await database.rows(
            f"SELECT DISTINCT intDiv(minute, 60) AS hour FROM actions FINAL WHERE {where} "
            f"AND minute >= {since} AND minute < {until} ORDER BY hour DESC LIMIT 24 {NO_TUNING}",
            **parameters,
        )
        if rows and (since in (0, end) or 60 * rows[0][0] - _DAY >= since):
            return [datetime.fromtimestamp(3600 * hour, UTC) for (hour,) in rows]
    return []


async def is_large(database: Database) -> bool:
    """Whether a search of the whole ledger is slow enough for its result to be worth caching."""
    [(reports,)] = await database.rows("SELECT count() FROM reports")
    return bool(reports > bounds.REPORTS_SCANNED)


async def bars(database: Database, scope: Scope, start: int, end: int, step: int) -> list[Bar]:
    """`step` is whole minutes, and `start` and `end` are multiples of it. All are in seconds."""
    where, parameters = await selections.condition(database, scope)
    rows = await database.rows(
        f"SELECT prompt_version, intDiv(minute, {step // 60}) * {step}, count() "
        f"FROM actions FINAL WHERE {where} "
        f"AND minute >= {start // 60} AND minute < {end // 60} GROUP BY ALL {NO_TUNING}",
        **parameters,
    )
    return [Bar(*row) for row in rows]
