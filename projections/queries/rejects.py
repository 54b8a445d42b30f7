"""Lists unreadable events, and stray updates: those that were sent to the wrong tenant."""

from base64 import b64decode
from datetime import datetime

from amends.domain.events.rejects import Reject
from amends.projections.clickhouse.database import Database
from amends.projections.sql.statements import ARRIVED, PARTITION_OF_SOURCE, in_minutes_of

_DEFAULT_UPDATE = "is_update AND tenant_id = 'default'"
_OTHER_TENANTS_REPORT = "NOT is_update AND tenant_id != 'default'"
# An update without `tenant_id` goes to the default tenant. It is a stray if only other tenants have
# reported its id. Update and report may arrive in either order, so this is checked at read time.
_UPDATED_IDS = f"SELECT action_id AS name FROM reports WHERE {_DEFAULT_UPDATE}"
_STRAY_IDS = (
    f"SELECT action_id FROM actions FINAL WHERE {in_minutes_of('id', _UPDATED_IDS)} AND {ARRIVED} "
    f"AND action_id IN ({_UPDATED_IDS}) GROUP BY action_id HAVING NOT max(tenant_id = 'default')"
)
_STRAY_REASON = (
    "tenant_id: this update changed nothing, since its action belongs to a tenant other than "
    "default. Send it again with the tenant_id of its action"
)
_STATED = ["action_id", "tool", "status", "external_ref", "subject", "amount", "currency"]
_STATED_AS_JSON = ["result", "new_state", "undo"]
_JSON_MEMBERS = [
    """'"type":"action.updated"'""",
    *(f"""'"{name}":' || toJSONString({name})""" for name in [*_STATED, "observed_by"]),
    *(f"""'"{name}":' || {name}""" for name in _STATED_AS_JSON),
    """'"target":' || if(empty(target_list), toJSONString(target), toJSONString(target_list))""",
    "substring(other, 2, length(other) - 2)",
]
_AS_EVENT = f"'{{' || arrayStringConcat([{', '.join(_JSON_MEMBERS)}], ',') || '}}'"
_STRAYS = f"""
    SELECT concat('update ', toString(source), '@', toString(offset)) AS id,
        toDateTime64(received, 6, 'UTC') AS at, offset,
        concat({PARTITION_OF_SOURCE}, '@', toString(offset)) AS place,
        '{_STRAY_REASON}' AS reason, base64Encode({_AS_EVENT}) AS raw
    FROM reports WHERE {_DEFAULT_UPDATE} AND action_id IN ({_STRAY_IDS})
"""
_UNREADABLE = "SELECT id, at, offset, place, reason, raw FROM rejects"


async def count(database: Database, since: datetime) -> tuple[int, int]:
    """Return the number of rejects in total, and since the given time."""
    [(total, recent)] = await database.rows(
        "SELECT uniqExact(id), uniqExactIf(id, at >= {since:DateTime64(6, 'UTC')}) "
        f"FROM ({await _all_rejects(database)})",
        since=since,
    )
    return total, recent


async def newest(database: Database, limit: int, offset: int) -> list[Reject]:
    """Return a page, with `offset` counted from the newest. Within the page the oldest is first."""
    records = await database.records(
        f"SELECT id, at, place, reason, raw FROM ({await _all_rejects(database)}) "
        f"ORDER BY at DESC, offset DESC LIMIT 1 BY id LIMIT {offset}, {limit}"
    )
    return [Reject(**record | {"raw": b64decode(record["raw"])}) for record in reversed(records)]


async def _all_rejects(database: Database) -> str:
    """Return a query for all rejects. It skips the search for strays if there can be none."""
    [(may_have_strays,)] = await database.rows(
        f"SELECT EXISTS (SELECT 1 FROM reports WHERE {_DEFAULT_UPDATE}) "
        f"AND EXISTS (SELECT 1 FROM reports WHERE {_OTHER_TENANTS_REPORT})"
    )
    return f"{_UNREADABLE} UNION ALL {_STRAYS}" if may_have_strays else _UNREADABLE
