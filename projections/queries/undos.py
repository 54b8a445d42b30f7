"""Reads current decisions, an action's history of decisions, and the progress of plans."""

from collections.abc import AsyncIterator, Collection, Iterable
from datetime import datetime
from typing import Any, NamedTuple, cast

import orjson

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.undo.decisions import PENDING, Decision, State, Undos
from amends.domain.undo.entries import read_entry
from amends.projections.clickhouse.database import Database
from amends.projections.sql import id_lists, statements
from amends.projections.sql.conditions import Parameters
from amends.projections.sql.statements import NO_TUNING

_DECIDED = "FROM actions FINAL WHERE has_decision"
_MEMBERS = (
    "SELECT tenant_id AS tenant, action_id AS name FROM members "
    "WHERE plan_id IN {plans:Array(String)}"
)
_OF_PLANS = f"{_DECIDED} AND {statements.is_one_of(_MEMBERS)}"
# The members that the person confirmed come first in a plan's chunks. `seen` is the `seq` they saw.
_CONFIRMED = f"""
SELECT {statements.key_sql("tenant", "name")} AS key, JSONExtractString(member, 1) AS tenant,
    JSONExtractString(member, 2) AS name, toUInt32(JSONExtractUInt(member, 3)) AS seen
FROM (
    SELECT offset, JSONExtractArrayRaw(body, 'members') AS listed
    FROM plans FINAL WHERE plan_id IN {{plans:Array(String)}}
)
ARRAY JOIN listed AS member, arrayEnumerate(listed) AS number
ORDER BY offset, number LIMIT {{count:UInt64}}"""
_ID_ORDER = "tenant_id, action_id, toString(toUnixTimestamp64Micro(ts)), toString(place)"


class UndoGroup(NamedTuple):
    """A group of a plan's undos that have the same state and are subject to the same pauses."""

    example: Decision
    is_untouched: bool  # No decision has been made about them since the plan.
    number: int


async def load(database: Database, keys: Iterable[Key]) -> Undos:
    sql = f"SELECT decision {_DECIDED} AND {statements.is_one_of()} {NO_TUNING}"
    return Undos([_decision(body) async for (body,) in id_lists.rows(database, sql, keys)])


async def history(database: Database, key: Key) -> list[tuple[datetime, Decision]]:
    """Return the decisions that count, oldest first, each with the time the log received it."""
    rows = await database.rows(
        f"SELECT received, body FROM decisions WHERE {statements.IS_IN_PAIRS} "
        "ORDER BY seq, offset LIMIT 1 BY seq",
        pairs=[tuple(key)],
    )
    return [(received, _decision(body)) for received, body in rows]


async def count_rows(database: Database, sql: str, parameters: Parameters) -> int:
    [(number,)] = await database.rows(f"SELECT count() FROM ({sql}) {NO_TUNING}", **parameters)
    return int(number)


async def ids_of_query(
    database: Database, sql: str, parameters: Parameters, number: int
) -> AsyncIterator[Iterable[list[Any]]]:
    """Yield in batches the tenant, id, `ts` (microseconds) and place of a query's `number` rows."""
    for part in range(parts := -(-number // bounds.SUBJECTS_AT_ONCE)):
        lines = await database.json_lines(
            f"SELECT {_ID_ORDER} FROM ({sql}) WHERE toUInt64(key) % {parts} = {part} {NO_TUNING}",
            **parameters,
        )
        yield map(orjson.loads, lines)


def ids_of_keys(database: Database, keys: Iterable[Key]) -> AsyncIterator[list[Any]]:
    sql = f"SELECT {_ID_ORDER} FROM actions FINAL WHERE {statements.is_one_of()} {NO_TUNING}"
    return id_lists.rows(database, sql, keys)


def pending_sql(plans: Collection[str]) -> tuple[str, Parameters]:
    """Return a query for the actions of these plans whose undo is requested or running."""
    return f"SELECT *, key {_OF_PLANS} AND undo_state IN {PENDING}", Parameters(plans=list(plans))


async def progress(database: Database, plans: Collection[str]) -> tuple[int, int]:
    """Count the pending undos of these plans, and the decisions about all their actions."""
    sql = f"SELECT countIf(undo_state IN {PENDING}), sum(seq) {_OF_PLANS} {NO_TUNING}"
    [(pending, decisions)] = await database.rows(sql, plans=list(plans))
    return pending, decisions


async def with_active_calls(database: Database, plans: Collection[str]) -> list[Decision]:
    """Return the plans' undos that have a call in flight, or are pausing briefly before a retry."""
    rows = await database.rows(
        f"SELECT decision {_OF_PLANS} AND undo_state = 'running' "
        f"AND JSONExtractString(decision, 'attempt', 'phase') IN ('calling', 'pausing') "
        f"ORDER BY decided_at DESC LIMIT {bounds.PAIRS_AT_ONCE} {NO_TUNING}",
        plans=list(plans),
    )
    return [_decision(body) for (body,) in rows]


async def outcome_groups(database: Database, plan: str, counted: int) -> list[UndoGroup]:
    """Group the first `counted` members of a plan. Members with no decision are left out."""
    request = "decision, 'request'"
    pauses = (
        f"concat(JSONExtractRaw(decision, 'incidents'), JSONExtractRaw({request}, 'incident'), "
        f"if(JSONHas({request}, 'verdict'), JSONExtractRaw({request}, 'id'), ''))"
    )
    rows = await database.rows(
        "SELECT any(decision), seq = seen AS is_untouched, count() "
        f"FROM (SELECT key, seq, undo_state, reason, decision {_OF_PLANS}) AS undos "
        f"JOIN (SELECT key, seen FROM ({_CONFIRMED})) AS counted USING key GROUP BY undo_state, "
        f"reason, is_untouched, if(undo_state IN {PENDING}, {pauses}, '') {NO_TUNING}",
        plans=[plan],
        count=counted,
    )
    return [UndoGroup(_decision(body), bool(is_untouched), n) for body, is_untouched, n in rows]


async def overtaken_members(
    database: Database, plan: str, counted: int, most: int
) -> tuple[list[Key], int]:
    """List up to `most` members where another decision came before the verdict, and count all."""
    is_ours = (
        "JSONExtractString(body, 'request', 'id') IN {plans:Array(String)} "
        "OR JSONExtractString(body, 'run', 'verdict', 'id') IN {plans:Array(String)}"
    )
    won = (
        "SELECT key FROM decisions WHERE (tenant_id, action_id, seq) IN "
        f"(SELECT tenant, name, toUInt32(seen + 1) FROM ({_CONFIRMED})) "
        f"GROUP BY key HAVING argMin({is_ours}, offset)"
    )
    [(keys, number)] = await database.rows(
        f"SELECT groupArray({most})((tenant, name)), count() FROM ({_CONFIRMED}) "
        f"WHERE key NOT IN ({won}) {NO_TUNING}",
        plans=[plan],
        count=counted,
    )
    return [Key(*key) for key in keys], number


class ToolOutcome(NamedTuple):
    tool: str
    undo_state: State
    reason: str | None
    actions: int
    detail: str | None  # The detail of the oldest action.
    attempted: int  # The number of these actions for which a compensator was called.


async def outcomes_by_tool(database: Database, plans: Collection[str]) -> list[ToolOutcome]:
    detail = "tuple(JSONExtract(decision, 'detail', 'Nullable(String)'))"
    rows = await database.rows(
        f"SELECT tool, undo_state, reason, count() AS number, argMin({detail}, (ts, place)).1, "
        f"countIf(JSONHas(decision, 'attempt')) {_OF_PLANS} GROUP BY 1, 2, 3 "
        f"ORDER BY tool, number DESC, undo_state, reason {NO_TUNING}",
        plans=list(plans),
    )
    return [ToolOutcome(*row) for row in rows]


def _decision(body: str) -> Decision:
    return cast(Decision, read_entry(body))
