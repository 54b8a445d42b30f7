"""Reads the events that could not be read."""

from base64 import b64decode
from datetime import datetime

from amends.ledger.rejects import Reject
from amends.projections.database import Database


async def count(database: Database, since: datetime) -> tuple[int, int]:
    """In all, and since a time."""
    [(total, recent)] = await database.rows(
        "SELECT uniqExact(id), uniqExactIf(id, at >= {since:DateTime64(6, 'UTC')}) FROM rejects",
        since=since,
    )
    return total, recent


async def newest(database: Database, limit: int, offset: int) -> list[Reject]:
    """A page, counted from the newest. Within it the oldest is first."""
    records = await database.records(
        "SELECT id, at, place, reason, raw FROM rejects "
        f"ORDER BY at DESC, offset DESC LIMIT 1 BY id LIMIT {offset}, {limit}"
    )
    return [Reject(**record | {"raw": b64decode(record["raw"])}) for record in reversed(records)]
