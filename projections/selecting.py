"""Turns a selection into a query that reads only the stretches of time that it needs."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from amends.ledger.actions import Key
from amends.ledger.selection import Selection
from amends.ledger.times import EPOCH, LATEST
from amends.projections import fold, spread
from amends.projections.database import Database
from amends.projections.spread import Stretch

_MOST_RANGES = 12
# A selection's query is right as written, and looking for a better plan is a fifth of its time.
AS_PLANNED = (
    "SETTINGS use_index_for_in_with_subqueries = 0, optimize_move_to_prewhere = 0, "
    "query_plan_optimize_join_order_limit = 0, enable_join_runtime_filters = 0, "
    "use_statistics = 0, compile_expressions = 0, compile_aggregate_expressions = 0"
)
_UNDO_FIELDS = ("undo_state", "reason")


async def selected(database: Database, selection: Selection, columns: Collection[str]) -> str:
    """A query for the selection's actions. Its parameters are `selection.values()`.

    A filter holds for an action as a whole. One filter also narrows the reports beforehand, since
    an action has a value only if one of its reports has.
    """
    values = selection.values()
    some_report = _narrowing(values)
    scope, window = "1", None
    if selection.from_ or selection.to:
        start, end = selection.from_ or EPOCH, selection.to or LATEST
        window = _between(start, end)
        scope = _covering(await spread.around_window(database, start, end))
    elif some_report != "1":
        ids = f"SELECT action_id FROM reports WHERE {some_report}"
        scope = _covering(await spread.of_ids(database, ids, **values))

    folded = fold.actions(list(dict.fromkeys([*columns, *values])), scope, some_report, window)
    return f"SELECT * FROM ({folded}) WHERE {' AND '.join(map(_has_value, values)) or 1}"


async def oldest(
    database: Database, selection: Selection, limit: int, *, only_open: bool = False
) -> tuple[dict[Key, str], int]:
    """The selection's oldest actions, each with its tool, and how many it has in all."""
    columns = ["tenant_id", "action_id", "tool", "ts", "place", "open"]
    rows = await database.rows(
        "SELECT tenant_id, action_id, tool, count() OVER () "
        f"FROM ({await selected(database, selection, columns)}) "
        f"WHERE {'open' if only_open else 1} ORDER BY ts, place LIMIT {max(limit, 1)} "
        + AS_PLANNED,
        **selection.values(),
    )
    return {Key(*row[:2]): row[2] for row in rows[:limit]}, rows[0][3] if rows else 0


def _has_value(name: str) -> str:
    if name == "class":
        return "has({class:Array(Nullable(UInt8))}, class)"
    return f"{name} IN {{{name}:Array(String)}}"


def _narrowing(values: dict[str, list[Any]]) -> str:
    """A condition on `reports`, by the one filter that should pass the fewest."""
    if "reason" in values:
        return f"key IN (SELECT key FROM decisions WHERE {_has_value('reason')})"
    if "none" not in values.get("undo_state", ["none"]):
        return "key IN (SELECT key FROM decisions WHERE state IN {undo_state:Array(String)})"
    return next((_has_value(name) for name in values if name not in _UNDO_FIELDS), "1")


def _between(start: datetime, end: datetime) -> str:
    return f"(ts >= '{start:%Y-%m-%d %H:%M:%S.%f}' AND ts < '{end:%Y-%m-%d %H:%M:%S.%f}')"


def _covering(stretches: Iterable[Stretch]) -> str:
    """A few ranges of `ts` that cover the stretches. Each costs planning time, so they leave out
    only the widest gaps, and none that is small beside what they read anyway."""
    stretches = sorted(stretches)
    if not stretches:
        return "0"
    small = sum(last - first + 1 for first, last in stretches) // 20
    gaps = [(a, b) for (_, a), (b, _) in pairwise(stretches) if b - a > 1 + small]
    widest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[: _MOST_RANGES - 1])
    edges = [stretches[0][0], *(edge for gap in widest for edge in gap), stretches[-1][1]]
    ranges = (
        _between(EPOCH + timedelta(minutes=first), EPOCH + timedelta(minutes=last + 1))
        for first, last in zip(edges[::2], edges[1::2], strict=True)
    )
    return f"({' OR '.join(ranges)})"
