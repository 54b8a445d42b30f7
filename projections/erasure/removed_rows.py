"""Deletes the rows of the records that retention has removed."""

from collections.abc import Collection, Iterable
from itertools import islice

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.erasure.placeholders import ERASED
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.offsets import DECISIONS, Span
from amends.projections.clickhouse.database import Database
from amends.projections.erasure.deletions import delete
from amends.projections.sql import id_lists
from amends.projections.sql.statements import (
    IS_IN_PAIRS,
    PARTITION_OF_REJECT,
    PARTITION_OF_SOURCE,
    key_sql,
    term,
)

_OF_DECISION = repr(str(DECISIONS))
# The terms in `action_lookups` that do not name one action, and so may be another's too.
_SHARED_TERMS = f"""arrayJoin(arrayConcat(
    [0, {term("id", name="action_id")}, ifNull({term("call", name="call_id")}, 0)],
    arrayMap(name -> {term("target", "tenant_id")}, arrayConcat(
        targets, caused_by, other_causes, [ifNull(supersedes, ''), ifNull(undoes, '')]
    )),
    arrayMap(each -> toUInt64(intDiv(toUnixTimestamp64Second(each), 60)), other_times)
))"""


def in_parts(removed: Iterable[Span]) -> Iterable[SpanSet]:
    """Split the spans into sets that are small enough for the text of a query."""
    spans = iter(removed)
    while part := SpanSet(islice(spans, bounds.RETENTION_SPANS)):
        yield part


async def decisions_of(database: Database, keys: Iterable[Key]) -> list[Span]:
    rows = id_lists.rows(database, f"SELECT offset FROM decisions WHERE {IS_IN_PAIRS}", keys)
    return [Span.at(DECISIONS, offset) async for (offset,) in rows]


async def whole_decisions(database: Database, removed: SpanSet) -> list[int]:
    """Return the offsets of the listed decisions whose rows are not placeholders."""
    sql = f"SELECT DISTINCT offset FROM decisions WHERE {_is_decision(removed, 'NOT')}"
    return [offset for (offset,) in await database.rows(sql)]


async def actions_in(database: Database, removed: SpanSet) -> list[Key]:
    """Return the actions that still have a row of one of the records."""
    select = "SELECT DISTINCT tenant_id, action_id FROM"
    rows = await database.rows(
        f"{select} reports WHERE {_is_in(removed, PARTITION_OF_SOURCE)} UNION DISTINCT "
        f"{select} decisions WHERE {_is_in(removed, _OF_DECISION)}"
    )
    return [Key(*row) for row in rows]


async def delete_actions(database: Database, actions: Collection[Key]) -> None:
    """Delete every version of the actions' rows, and the pointers that only they need."""
    listed = id_lists.select(await id_lists.store(database, actions))
    keys = f"SELECT {key_sql('tenant', 'name')} AS key FROM ({listed})"
    minutes = f"minute IN (SELECT minute FROM actions WHERE key IN ({keys}))"
    pointers = f"SELECT {_SHARED_TERMS}, minute FROM actions WHERE NOT deleted AND"
    unshared = (
        f"action = 0 AND (term, minute) IN ({pointers} key IN ({keys})) "
        f"AND (term, minute) NOT IN ({pointers} {minutes} AND key NOT IN ({keys}))"
    )
    own = f"action IN (SELECT toUInt64(key) FROM ({keys}))"
    conditions = {"action_lookups": f"{own} OR ({unshared})", "actions": f"key IN ({keys})"}
    await delete(database, conditions)


async def delete_records(database: Database, removed: SpanSet) -> None:
    """Call this last, because `actions_in` reads these rows."""
    replaced = f"SELECT offset FROM decisions WHERE {_is_decision(removed)}"
    conditions = {
        "decisions": f"offset IN ({replaced}) AND NOT JSONHas(body, '{ERASED}')",
        "rejects": _is_in(removed, PARTITION_OF_REJECT),
        "claims": _is_in(removed, PARTITION_OF_SOURCE),
        "reports": _is_in(removed, PARTITION_OF_SOURCE),
    }
    await delete(database, conditions)


def _is_decision(removed: SpanSet, negation: str = "") -> str:
    return f"{_is_in(removed, _OF_DECISION)} AND {negation} JSONHas(body, '{ERASED}')"


def _is_in(removed: SpanSet, partition: str) -> str:
    tests = [
        f"(offset >= {edges[0]} AND offset < {edges[-1]} AND {partition} = '{name}' "
        f"AND roundDown(offset, {edges}) IN {edges[::2]})"
        for name, edges in removed.edges.items()
    ]
    return f"({' OR '.join(tests)})"
