"""Counts what the settled calls of two versions did, by the slot of time in which each began."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from statistics import median
from string import Template
from typing import Any, Literal, NamedTuple

from amends.domain import bounds
from amends.domain.values import exact_json
from amends.domain.versions.argument_values import SampledCall
from amends.domain.versions.evidence import SLOT_SECONDS, Cohort
from amends.domain.versions.findings import Behaviour, Deed
from amends.projections.clickhouse.database import Database
from amends.projections.sinks.action_rows import minute_of
from amends.projections.sql.selections import Scope, condition
from amends.projections.sql.statements import IS_WRITE, NO_TUNING

VersionField = Literal["prompt_version", "model", "tool_version"]

CALL = "ifNull(call_hash, toUInt64(key))"  # An action with no call is a call of its own.
# To try a failed write again is not to repeat it.
_CAN_REPEAT = f"{IS_WRITE} AND args IS NOT NULL AND status NOT IN ('failed', 'lapsed')"
# A later verdict replaces the request in the action's row, so only the history has it for certain.
_ASKED_BY_AGENTS = """
SELECT key FROM decisions
WHERE JSONType(body, 'request') = 'Object' AND NOT JSONExtractBool(body, 'request', 'person')
"""
_TOOLS_OF_CALLS = f"""
SELECT {CALL} AS call, tool, groupUniqArray($field = {{new:String}}) AS sides,
    min((ts, place, ifNull($field = {{new:String}}, 0))) AS first, max(ts) AS last,
    countIf({IS_WRITE} AS is_write) AS writes,
    groupArrayIf(assumeNotNull(cityHash64(args)), {_CAN_REPEAT}) AS effects,
    arrayFilter(
        (deed, is_done) -> is_done,
        ['use', 'use_again', 'failed', 'undo_asked', 'repeated'],
        [
            writes > 0,
            writes > 1,
            max(is_write AND status IN ('failed', 'started')),
            max(is_write AND key IN ({_ASKED_BY_AGENTS})),
            length(effects) > arrayUniq(effects)
        ]
    ) AS deeds
FROM actions FINAL WHERE $selection GROUP BY call, tool
"""
# A call belongs to the version that began it. To drop those in which the version changed would
# leave a canary with only the short ones. A slot counts once it is over.
_CALLS = f"""
SELECT call, min(first).3 AS of_new, uniqExactArray(sides) > 1 AS is_shared,
    min(first.1) AS began, max(last) AS ended,
    intDiv(toUnixTimestamp64Second(began), {SLOT_SECONDS}) AS slot,
    groupArrayArray(arrayMap(deed -> (deed, toString(tool)), deeds)) AS done
FROM ({_TOOLS_OF_CALLS}) GROUP BY call
HAVING toUnixTimestamp64Second(ended) < $settled AND (slot + 1) * {SLOT_SECONDS} <= $settled
"""
_COHORTS = f"""
SELECT of_new, slot, count(), countIf(is_shared), min(began), max(began), max(ended),
    quantileExact(0.99)(dateDiff('second', began, ended)),
    sumMap(
        arrayConcat(done, arrayDistinct(arrayMap(each -> (each.1, ''), done))) AS keys,
        arrayMap(each -> 1, keys)
    )
FROM ({_CALLS}) GROUP BY of_new, slot ORDER BY slot {NO_TUNING}
"""
# Some calls of each tool and version, taken first from the slots in which both versions ran.
_SAMPLE = f"""
SELECT name, of_new, second, groupArray({bounds.SAMPLED_WRITES})((args, amount, currency))
FROM (
    SELECT toString(tool) AS name, {CALL} AS call, args, amount, currency FROM actions FINAL
    WHERE $selection AND {IS_WRITE} AND length(ifNull(args, '')) <= {bounds.SAMPLED_BYTES}
) AS writes
JOIN (
    SELECT deed.2 AS name, call, of_new, toUnixTimestamp64Second(began) AS second
    FROM ({_CALLS}) ARRAY JOIN done AS deed WHERE deed.1 = 'use'
    ORDER BY slot NOT IN {{together:Array(Int64)}}, call
    LIMIT {bounds.SAMPLED_CALLS} BY name, of_new
) AS chosen USING (name, call)
GROUP BY name, call, of_new, second ORDER BY name, call {NO_TUNING}
"""
# Not FINAL: a row only ever moves to an earlier time.
_BEGAN_EARLIER = """
SELECT assumeNotNull(call_hash) FROM actions
WHERE minute BETWEEN $earliest AND $start AND ts < toDateTime64({start:String}, 6, 'UTC')
"""


class Period(NamedTuple):
    first_at: datetime
    last_at: datetime
    shared_calls: int  # Those in which the other version acted too.


class _CohortRow(NamedTuple):
    is_new: int
    slot: int
    calls: int
    shared_calls: int
    first_began: datetime
    last_began: datetime
    ended: datetime
    long_call_seconds: int
    deeds: tuple[list[tuple[Deed, str]], list[int]]


async def read_behaviour(
    database: Database, scope: Scope, field: VersionField, new: str, settled: datetime
) -> tuple[Behaviour, dict[bool, Period]]:
    """Return what the calls did, and when those of the new (True) and the old version ran.

    `scope` must select exactly two values of `field`.
    """
    selection, parameters = await condition(database, scope)
    parameters["new"] = new
    if field == "tool_version":  # Another tool may have a version of the same name.
        has_new = f"{selection} AND tool_version = {{new:String}}"
        selection += f" AND tool IN (SELECT tool FROM actions FINAL WHERE {has_new})"
    if start := scope.selection.from_:  # The tail of a call is unlike a whole one.
        start, day = start.astimezone(UTC), 24 * 60
        minutes = {"earliest": max(1, minute_of(start) - day), "start": minute_of(start)}
        selection += f" AND {CALL} NOT IN ({Template(_BEGAN_EARLIER).substitute(minutes)})"
        parameters["start"] = f"{start:%Y-%m-%d %H:%M:%S.%f}"
    parts = {"field": field, "selection": selection, "settled": int(settled.timestamp())}

    calls: dict[Cohort, int] = {}
    deeds: dict[tuple[Deed, str | None], dict[Cohort, int]] = defaultdict(dict)
    periods: dict[bool, Period] = {}
    rows = await database.rows(Template(_COHORTS).substitute(parts), **parameters)
    seen_until = min(settled, scope.selection.to or settled)
    for row in _old_enough([_CohortRow(*row) for row in rows], seen_until):
        calls[cohort := Cohort(bool(row.is_new), row.slot)] = row.calls
        for (deed, tool), with_deed in zip(*row.deeds, strict=True):
            deeds[deed, tool or None][cohort] = with_deed
        first_at, last_at, shared = periods.get(cohort.is_new, (row.first_began, row.ended, 0))
        periods[cohort.is_new] = Period(
            first_at, max(last_at, row.ended), shared + row.shared_calls
        )
    if len(periods) < 2:
        return Behaviour(calls, {}, {}), periods

    together = [slot for is_new, slot in calls if is_new and Cohort(False, slot) in calls]
    parameters["together"] = together[-bounds.SAMPLED_CALLS :]
    samples = defaultdict(list)
    for tool, is_new, began, writes in await database.rows(
        Template(_SAMPLE).substitute(parts), **parameters
    ):
        call = SampledCall(bool(is_new), began, [_write(*each) for each in writes])
        if call.cohort in calls:
            samples[tool].append(call)
    return Behaviour(calls, deeds, samples), periods


def _old_enough(rows: Sequence[_CohortRow], seen_until: datetime) -> Iterator[_CohortRow]:
    """Of recent calls, only the short ones have ended. Side by side, that affects both versions
    alike. Calls that ran alone must wait until the long ones have had time to end."""
    last_began = {(row.is_new, row.slot): row.last_began for row in rows}
    lengths = ([row.long_call_seconds for row in rows if row.is_new == side] for side in (0, 1))
    wait = timedelta(seconds=max(median(each or [0]) for each in lengths))
    for row in rows:
        other = last_began.get((not row.is_new, row.slot))
        is_alone = not other or other < row.first_began
        if not is_alone or row.last_began + min(wait, bounds.LONG_CALL) <= seen_until:
            yield row


async def calls_that_repeat(database: Database, scope: Scope, limit: int) -> list[str]:
    selection, parameters = await condition(database, scope)
    rows = await database.rows(
        f"SELECT DISTINCT call_id FROM actions FINAL WHERE {selection} AND {_CAN_REPEAT} "
        "AND call_id IS NOT NULL GROUP BY tenant_id, call_id, tool, cityHash64(args) "
        f"HAVING count() > 1 ORDER BY call_id LIMIT {limit} {NO_TUNING}",
        **parameters,
    )
    return [call_id for (call_id,) in rows]


def _write(args: str | None, amount: str | None, currency: str | None) -> dict[str, Any]:
    return {"args": args and exact_json.loads(args), "amount": amount, "currency": currency}


async def tools_used(database: Database, scope: Scope) -> set[str]:
    selection, parameters = await condition(database, scope)
    sql = f"SELECT DISTINCT tool FROM actions FINAL WHERE {selection}"
    return {tool.strip() for (tool,) in await database.rows(sql, **parameters)}
