"""Deletes the rows that an erasure has replaced. A mutation rewrites each part that has one."""

import asyncio
import time
from collections.abc import Collection, Mapping

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.erasure.placeholders import ERASED
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.errors import AmendsError
from amends.domain.offsets import DECISIONS
from amends.projections.clickhouse.database import Database
from amends.projections.sql import id_lists
from amends.projections.sql.statements import (
    IS_ERASED,
    PARTITION_OF_REJECT,
    PARTITION_OF_SOURCE,
    in_minutes_of,
    key_sql,
    term,
)

_OLD_PARTS = (
    "SELECT table, name FROM system.parts WHERE database = currentDatabase() AND NOT active"
)
_POLL_SECONDS = 0.2
# In the others, a late report may add a harmless row that meets the condition.
_ONLY_OLD_ROWS_MATCH = ("reports", "claims", "decisions", "plans", "rejects")


async def delete_replaced(database: Database, erased: Collection[Key], spans: SpanSet) -> bool:
    """Return whether ClickHouse has also removed the old files. Repeating this is harmless."""
    actions = id_lists.select(await id_lists.store(database, erased))
    at = ((s.partition, str(n)) for s in spans for n in range(s.start, s.end))
    records = id_lists.select(await id_lists.store(database, ((str(p), n) for p, n in at)))

    keys = f"SELECT {key_sql('tenant', 'name')} AS key FROM ({actions})"
    latest = f"SELECT key, max(version) FROM actions WHERE key IN ({keys}) GROUP BY key"
    targets = "ARRAY JOIN arrayPushBack(target_list, ifNull(target, '')) AS name"
    others = f"SELECT tenant_id, arrayJoin(targets) FROM actions WHERE key NOT IN ({keys})"
    theirs = f"SELECT tenant_id AS tenant, name FROM reports {targets} WHERE key IN ({keys})"
    theirs += f" AND name != '' AND NOT {IS_ERASED}"
    gone_targets = (
        f"SELECT * FROM ({theirs}) WHERE (tenant, name) NOT IN "
        f"({others} AND {in_minutes_of('target', theirs)})"
    )

    def is_in(partition: str) -> str:
        return f"({partition}, toString(offset)) IN ({records})"

    is_old_entry = f"{is_in(repr(str(DECISIONS)))} AND NOT JSONHas(body, '{ERASED}')"
    old_values = f"kind = 'value' AND action IN (SELECT toUInt64(key) FROM ({keys}))"
    old_targets = f"kind = 'target' AND term IN (SELECT {term('target')} FROM ({gone_targets}))"
    await delete(
        database,
        {
            # The index has only hashes, but a phone number's can be reversed.
            "action_lookups": f"({old_values}) OR ({old_targets})",
            "picks": f"(tenant_id, action_id) IN ({gone_targets})",
            "actions": f"key IN ({keys}) AND (key, version) NOT IN ({latest})",
            "claims": f"{is_in(PARTITION_OF_SOURCE)} AND JSONHas(body, 'note')",
            "decisions": is_old_entry,
            "plans": is_old_entry,
            "rejects": is_in(PARTITION_OF_REJECT),
            # Last, because the conditions above read these rows.
            "reports": f"{is_in(PARTITION_OF_SOURCE)} AND NOT {IS_ERASED}",
        },
    )
    # This indexes the actions again, by the values that they still have.
    await database.command(f"INSERT INTO actions SELECT * FROM actions FINAL WHERE key IN ({keys})")
    return await remove_old_parts(database)


async def delete(database: Database, conditions: Mapping[str, str]) -> None:
    """Delete the rows that meet each table's condition, and check that they are gone."""
    for table, condition in conditions.items():
        any_row = f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1"
        if await database.rows(any_row):
            await database.command(f"ALTER TABLE {table} DELETE WHERE {condition}")
            await _wait_for_mutations(database, table)
            if table in _ONLY_OLD_ROWS_MATCH and await database.rows(any_row):
                raise AmendsError(f"The table {table} still has rows that were to be deleted.")


async def _wait_for_mutations(database: Database, table: str) -> None:
    """Poll, because rewriting a large part takes longer than a client waits for an answer."""
    sql = (
        "SELECT latest_fail_reason FROM system.mutations "
        "WHERE database = currentDatabase() AND table = {table:String} AND NOT is_done"
    )
    while waiting := await database.rows(sql, table=table):
        if failure := max(reason for (reason,) in waiting):
            raise AmendsError(f"{database} cannot delete from {table}: {failure}")
        await asyncio.sleep(_POLL_SECONDS / 10)


async def remove_old_parts(database: Database) -> bool:
    """Return whether the parts that merges and mutations have replaced are gone from the disk."""
    old = set(map(tuple, await database.rows(_OLD_PARTS)))
    deadline = time.monotonic() + bounds.COMPACTION_SECONDS
    while old and time.monotonic() < deadline:
        for table in {table for table, _ in old}:
            # There is no such partition, but this starts the clean-up, which can be minutes away.
            await database.command(f"ALTER TABLE `{table}` DROP PARTITION ID '190001'")
        if old := old.intersection(map(tuple, await database.rows(_OLD_PARTS))):
            await asyncio.sleep(_POLL_SECONDS)
    return not old
