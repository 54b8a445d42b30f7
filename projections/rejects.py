"""Reads the events that could not be read."""

from base64 import b64decode

from amends.ledger.rejects import Reject
from amends.projections.database import Database


async def count(database: Database) -> int:
    [(total,)] = await database.rows("SELECT uniqExact(id) FROM rejects")
    return int(total)


async def newest(database: Database, limit: int) -> list[Reject]:
    """The last `limit` rejects, oldest first."""
    records = await database.records(
        "SELECT id, at, place, reason, raw FROM rejects "
        f"ORDER BY at DESC, offset DESC LIMIT 1 BY id LIMIT {limit}"
    )
    return [Reject(**record | {"raw": b64decode(record["raw"])}) for record in reversed(records)]
