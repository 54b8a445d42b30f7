"""The SQL that folds an action's reports and decisions into one row.

A query names the columns that it needs, since ClickHouse takes longer to plan the whole fold than
to run a part of it.
"""

from collections.abc import Collection
from typing import NamedTuple

from amends.ledger.actions import EVENT_FIELDS
from amends.ledger.decisions import CLOSED, QUEUED
from amends.ledger.events import STATUSES


class _Column(NamedTuple):
    many: str  # Of all of an action's rows `r`.
    one: str | None = None  # The same, for an action that has one row. None if no selection asks.


def _latest(name: str) -> _Column:
    """The value in the row of highest rank that has one: argMax passes over NULL."""
    return _Column(f"argMax(r.{name}, r.rank)", f"r.{name}")


_PLACE = "bitAnd(r.rank, bitShiftLeft(toUInt128(1), 112) - 1)"
_COLUMNS = {name: _latest(name) for name in EVENT_FIELDS} | {
    "key": _Column("r.key", "r.key"),
    "action_id": _Column("any(r.action_id)", "r.action_id"),
    "tenant_id": _Column("any(r.tenant_id)", "r.tenant_id"),
    "tool": _Column("argMaxIf(r.tool, r.rank, NOT r.is_update)", "r.tool"),
    "ts": _Column("if(max(r.dated), minIf(r.ts, r.dated), minIf(r.ts, NOT r.is_update))", "r.ts"),
    "status": _Column(f"{list(STATUSES)}[max(r.reach)]", "r.status"),
    "observed_by": _Column(
        "arraySort(groupUniqArrayArray(r.observed_by))", "arraySort(arrayDistinct(r.observed_by))"
    ),
    "caused_by": _Column("argMaxIf(r.caused_by, r.rank, notEmpty(r.caused_by))", "r.caused_by"),
    "place": _Column(f"minIf({_PLACE}, NOT r.is_update)", _PLACE),
    "window_seconds": _latest("window_seconds"),
    "other": _latest("other"),
    "undoes_ref": _latest("undoes_ref"),
    "committed_place": _Column(f"minIfOrNull({_PLACE}, r.status = 'committed')"),
    "was_uncommitted": _Column("toBool(max(r.reach BETWEEN 1 AND 4))"),
    "tools": _Column("uniqExactIf(r.tool, NOT r.is_update)"),
    "all_args": _Column("groupUniqArray(r.args)"),
    "all_other": _Column("arraySort(groupUniqArrayIf((r.rank, r.other), r.other IS NOT NULL)).2"),
}

# What follows from the folded columns `a` and the standing decision `u`, and which it reads.
_DERIVED = {
    "reversibility": (
        "coalesce(a.reversibility, multiIf(a.class <= 1, 'reversible', "
        "a.class <= 3, 'compensable', a.class <= 5, 'irreversible', NULL))",
        ["reversibility", "class"],
    ),
    "window_until": (
        "coalesce(a.window_until, addMilliseconds(a.ts, toInt64(1000 * a.window_seconds)))",
        ["window_until", "window_seconds", "ts"],
    ),
    "pivot": ("ifNull(a.pivot, false)", ["pivot"]),
    "undo_state": ("if(u.undo_state = '', 'none', u.undo_state)", ["key"]),
    "reason": ("u.reason", ["key"]),
    "open": (
        f"toBool(u.undo_state IN {QUEUED} OR (u.undo_state NOT IN {CLOSED} "
        "AND ifNull(a.class, 1) != 0 AND assumeNotNull(a.status) NOT IN ('failed', 'lapsed')))",
        ["key", "class", "status"],
    ),
}


def standing(decisions: str = "1") -> str:
    """The decision that stands for each action: its highest seq, and of those the first."""
    of_it = "(d.seq, bitNot(d.offset))"
    return (
        f"SELECT key, argMax(d.state, {of_it}) AS undo_state, "
        f"argMax(tuple(d.reason), {of_it}).1 AS reason, argMax(d.body, {of_it}) AS body "
        f"FROM decisions AS d WHERE {decisions} GROUP BY key"
    )


def named_actions(columns: Collection[str], reports: str) -> str:
    """The few actions that a condition on `reports` picks. It keeps all of one's rows or none."""
    return _with_derived(columns, _folded(_read_by(columns), reports, "1"), "0")


def actions(
    columns: Collection[str], scope: str = "1", some_report: str = "1", window: str | None = None
) -> str:
    """The actions in the window of which some report meets a condition.

    `scope` is a condition on `ts` that holds for all reports of those. Most actions have one
    report and need no folding, which is the larger part of a query's time.
    """
    needed = _read_by(columns)
    repeated = (
        f"SELECT key FROM reports WHERE {scope} GROUP BY key "
        f"HAVING count() > 1 AND max(ifNull({some_report}, 0))"
    )
    alone = (
        f"SELECT {', '.join(f'{_COLUMNS[name].one} AS {name}' for name in needed)} "
        f"FROM reports AS r WHERE {window or scope} AND {some_report} AND NOT r.is_update "
        f"AND r.key NOT IN ({repeated})"
    )
    # A report that states no time counts for the window only if no other states one.
    in_window = window and (
        f"if(max(r.dated), max(r.dated AND {window.replace('ts', 'r.ts')}), "
        f"{window.replace('ts', 'minIf(r.ts, NOT r.is_update)')})"
    )
    folded = _folded(needed, f"({scope}) AND key IN ({repeated})", in_window or "1")
    candidates = f"key IN (SELECT key FROM reports WHERE ({scope}) AND {some_report})"
    everything = scope == some_report == "1"
    return _with_derived(columns, f"{alone} UNION ALL {folded}", "1" if everything else candidates)


def view() -> str:
    """What analysts query."""
    columns = [*EVENT_FIELDS, "other", "undo_state", "reason", "open"]
    return (
        "CREATE OR REPLACE VIEW agent_actions AS "
        f"SELECT * REPLACE (toDecimal128OrNull(amount, 18) AS amount) FROM ({actions(columns)})"
    )


def _read_by(columns: Collection[str]) -> list[str]:
    reads = (_DERIVED[name][1] if name in _DERIVED else [name] for name in columns)
    return list(dict.fromkeys(name for names in reads for name in names))


def _folded(columns: Collection[str], reports: str, having: str) -> str:
    # An action that has only updates has not arrived.
    return (
        f"SELECT {', '.join(f'{_COLUMNS[name].many} AS {name}' for name in columns)} "
        f"FROM (SELECT *, key, rank, reach FROM reports WHERE {reports}) AS r "
        f"GROUP BY r.key HAVING NOT min(r.is_update) AND {having}"
    )


def _with_derived(columns: Collection[str], rows: str, decisions: str) -> str:
    listed = (f"{_DERIVED[c][0] if c in _DERIVED else f'a.{c}'} AS {c}" for c in columns)
    sql = f"SELECT {', '.join(listed)} FROM ({rows}) AS a"
    if "key" in _read_by(columns):
        sql += f" LEFT JOIN ({standing(decisions)}) AS u ON a.key = u.key"
    return sql
