"""Turns a selection into a query that reads only the stretches of time that it needs."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from amends.ledger.actions import Key
from amends.ledger.selection import Selection
from amends.ledger.times import EPOCH, LATEST
from amends.projections import fold, spread
from amends.projections.database import Database

_MOST_STRETCHES = 20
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
        scope = _either(window, await spread.around_window(database, start, end))
    elif some_report != "1":
        ids = f"SELECT action_id FROM reports WHERE {some_report}"
        scope = _either("0", await spread.of_ids(database, ids, **values))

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
        f"WHERE {'open' if only_open else 1} ORDER BY ts, place LIMIT {max(limit, 1)}",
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


def _either(condition: str, minutes: Sequence[int]) -> str:
    """Add a few ranges that cover the sorted minutes, by leaving out the widest gaps."""
    gaps = [(before, after) for before, after in pairwise(minutes) if after - before > 1]
    widest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[: _MOST_STRETCHES - 1])
    edges = [*minutes[:1], *(edge for gap in widest for edge in gap), *minutes[-1:]]
    stretches = (
        _between(EPOCH + timedelta(minutes=first), EPOCH + timedelta(minutes=last + 1))
        for first, last in zip(edges[::2], edges[1::2], strict=True)
    )
    return f"({' OR '.join([condition, *stretches])})"
