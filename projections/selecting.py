"""Turns a selection into a query that reads only the stretches of time that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from amends.ledger.actions import Key
from amends.ledger.selection import Selection
from amends.ledger.times import EPOCH, LATEST
from amends.projections import statements
from amends.projections.database import Database

_MOST_STRETCHES = 40
_UNDO_FIELDS = ("undo_state", "reason")


@dataclass(frozen=True)
class Query:
    sql: str
    parameters: dict[str, Any]


async def selected(database: Database, selection: Selection) -> Query:
    """A query for the selection's actions, one row each.

    Filters hold for an action as a whole, and its reports may lie anywhere. So this first narrows
    to the ids that some report makes a candidate, and then folds every report of those.
    """
    values = selection.values()
    window = _window(selection)
    narrowing = _narrowing(values)

    reports = "1"
    if window or narrowing:
        reports = await _whereabouts(database, window, narrowing, values)
    if narrowing:
        reports = f"({reports}) AND action_id IN ({narrowing.replace('$within', reports)})"
    candidates = f"action_id IN (SELECT action_id FROM reports WHERE {window})" if window else "1"

    conditions = [_has_value(name) for name in values]
    if window:
        conditions.append(f"if(dated, dated_in_window, {window})")
    folded = statements.actions(reports, candidates, (window or "1").replace("ts", "r.ts"))
    return Query(f"SELECT * FROM ({folded}) WHERE {' AND '.join(conditions) or 1}", values)


async def oldest(
    database: Database, selection: Selection, limit: int, *, only_open: bool = False
) -> tuple[dict[Key, str], int]:
    """The selection's oldest actions, each with its tool, and how many it has in all."""
    query = await selected(database, selection)
    rows = await database.rows(
        f"SELECT tenant_id, action_id, tool, count() OVER () FROM ({query.sql}) "
        f"WHERE {'open' if only_open else 1} ORDER BY ts, place LIMIT {max(limit, 1)}",
        **query.parameters,
    )
    return {Key(*row[:2]): row[2] for row in rows[:limit]}, rows[0][3] if rows else 0


def _has_value(name: str) -> str:
    if name == "class":
        return "has({class:Array(Nullable(UInt8))}, class)"
    return f"{name} IN {{{name}:Array(String)}}"


def _window(selection: Selection) -> str | None:
    if not (selection.from_ or selection.to):
        return None
    start, end = (
        f"toDateTime64('{bound:%Y-%m-%d %H:%M:%S.%f}', 6, 'UTC')"
        for bound in (selection.from_ or EPOCH, selection.to or LATEST)
    )
    return f"(ts >= {start} AND ts < {end})"


def _narrowing(values: dict[str, list[Any]]) -> str | None:
    """A query for ids that include every match, by the one filter that should list the fewest."""
    if "reason" in values:
        return f"SELECT action_id FROM decisions WHERE {_has_value('reason')}"
    if "none" not in values.get("undo_state", ["none"]):
        return "SELECT action_id FROM decisions WHERE state IN {undo_state:Array(String)}"
    for name in values:
        if name not in _UNDO_FIELDS:
            return f"SELECT action_id FROM reports WHERE ($within) AND {_has_value(name)}"
    return None


async def _whereabouts(
    database: Database, window: str | None, narrowing: str | None, values: dict[str, list[Any]]
) -> str:
    """A condition on `ts` that holds for every report of every candidate."""
    ids = f"SELECT action_id FROM reports WHERE {window}"
    if narrowing and not window:
        ids = narrowing.replace("$within", "1")
    rows = await database.rows(
        "SELECT DISTINCT intDiv(toUnixTimestamp64Micro(ts), 60000000) AS minute FROM lookups "
        f"WHERE kind = 'id' AND term IN (SELECT cityHash64(action_id) FROM ({ids})) "
        f"AND NOT {window or 0} ORDER BY minute",
        **values,
    )
    stretches = [
        f"(ts >= toDateTime64({60 * first}, 6, 'UTC') AND ts < toDateTime64({60 * last + 60}, 6, 'UTC'))"
        for first, last in _stretches([minute for (minute,) in rows])
    ]
    return " OR ".join([window or "0", *stretches])


def _stretches(minutes: Sequence[int]) -> list[tuple[int, int]]:
    """Cover sorted minutes with a few ranges, by leaving out the widest gaps."""
    gaps = [(before, after) for before, after in pairwise(minutes) if after - before > 1]
    widest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[: _MOST_STRETCHES - 1])
    edges = [*minutes[:1], *(edge for gap in widest for edge in gap), *minutes[-1:]]
    return list(zip(edges[::2], edges[1::2], strict=True))
