"""Loads whole actions, and finds actions by id, call, target, key or ref."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple, cast

from msgspec.json import Decoder

from amends.domain.actions.action import Action, Key, ToolRun
from amends.domain.actions.fold import FoldedFields, to_action
from amends.domain.undo.decisions import Decision, Undos
from amends.domain.undo.entries import read_entry
from amends.projections.clickhouse.database import Database
from amends.projections.sinks.action_rows import FOLDED_COLUMNS
from amends.projections.sql import id_lists, statements
from amends.projections.sql.statements import ARRIVED, NO_TUNING, PAIRS


class _Row(FoldedFields):
    """ClickHouse stores `runs` as JSON text, so it is selected and decoded separately."""

    runs_json: str
    decision: str


# A row with only a decision has no status, and `FoldedFields` needs one.
_READ_AS = {"runs": "[]", "status": "if(status = '', 'started', status)"}
_FIELDS = ", ".join(_READ_AS.get(name, name) for name in FOLDED_COLUMNS)
_AS_JSON = "date_time_output_format = 'iso', output_format_json_quote_64bit_integers = 0"
_key_and_ref = attrgetter("idempotency_key", "external_ref")
# Keeps the keys and refs that several actions share, so that `actions` is read for only those few.
_SHARED = f"""
SELECT tenant, name FROM ({PAIRS}) WHERE {statements.term("key")} IN (
    SELECT term FROM action_lookups
    WHERE kind IN ('key', 'ref') AND term IN (SELECT {statements.term("key")} FROM ({PAIRS}))
    GROUP BY kind, term HAVING min(action) != max(action)
) {NO_TUNING}"""
_read_row, _read_runs = Decoder(_Row).decode, Decoder(tuple[ToolRun, ...]).decode


async def load(database: Database, keys: Iterable[Key]) -> dict[Key, Action]:
    """Load the actions that have a report. Keys that are close in time load fastest."""
    rows = _rows(database, keys, ARRIVED, "''")
    return {(action := to_action(row)).key: action async for row in rows}


async def load_with_undos(
    database: Database, keys: Iterable[Key]
) -> tuple[dict[Key, Action], Undos]:
    """Load the actions and their current decisions, including those of unreported actions."""
    actions: dict[Key, Action] = {}
    undos = Undos()
    async for row in _rows(database, keys, "1", "decision"):
        if row.tool:
            action = to_action(row)
            actions[action.key] = action
        if row.decision:
            undo = cast(Decision, read_entry(row.decision))
            undos[undo.key] = undo
            row.decision = ""  # Frees the text, since the action keeps a reference to the row.
    return actions, undos


async def _rows(
    database: Database, keys: Iterable[Key], only: str, decision: str
) -> AsyncIterator[_Row]:
    sql = (
        f"SELECT {_FIELDS}, runs, {decision} FROM actions FINAL "
        f"WHERE {statements.is_one_of()} AND ({only}) {NO_TUNING}, {_AS_JSON}"
    )
    async for row in id_lists.rows(database, sql, keys, _read_row):
        if row.runs_json.startswith("[["):
            row.runs, row.runs_json = _read_runs(row.runs_json), ""
        yield row


async def keys_with_ids(database: Database, action_ids: Iterable[str]) -> set[Key]:
    """Find these ids in all tenants, including actions that have only a decision."""
    sql = (  # Even an outdated row or a tombstone shows that the action exists.
        f"SELECT DISTINCT tenant_id, action_id FROM actions WHERE {statements.in_minutes_of('id')} "
        f"AND action_id IN (SELECT name FROM ({PAIRS})) {NO_TUNING}"
    )
    return {Key(*row) async for row in id_lists.rows(database, sql, (("", n) for n in action_ids))}


async def keys_sharing(
    database: Database, values: Mapping[str, Iterable[tuple[str, str | None]]], only: str = "1"
) -> list[Key]:
    """Find the actions that have one of the values and meet the SQL condition `only`.

    `values` maps a kind in `action_lookups`, such as `call` or `ref`, to (tenant, value) pairs.
    """
    # Prefix each value with a digit for its kind, so that one query searches for all kinds.
    kinds = list(values)
    pairs = dict.fromkeys(
        (tenant, f"{digit}{name}")
        for digit, kind in enumerate(kinds)
        for tenant, name in values[kind]
        if name
    )
    used = sorted({int(name[0]) for _, name in pairs})
    terms = ", ".join(statements.term(kind, name="substring(name, 2)") for kind in kinds)
    wanted = f"SELECT [{terms}][toUInt8(left(name, 1)) + 1] FROM ({PAIRS})"
    pointers = f"kind IN ({', '.join(repr(kinds[n]) for n in used)}) AND term IN ({wanted})"
    cols = ", ".join(f"concat('{n}', ifNull({statements.COLUMN_OF[kinds[n]]}, ''))" for n in used)
    sql = (
        f"SELECT DISTINCT tenant_id, action_id FROM actions FINAL ARRAY JOIN [{cols}] AS known_as "
        f"WHERE minute IN (SELECT minute FROM action_lookups WHERE {pointers}) "
        f"AND (tenant_id, known_as) IN ({PAIRS}) AND ({only}) {NO_TUNING}"
    )
    return list(dict.fromkeys([Key(*row) async for row in id_lists.rows(database, sql, pairs)]))


async def add_duplicates(database: Database, actions: Collection[Action]) -> dict[Key, Action]:
    """Add all possible duplicates, repeatedly: a duplicate by key may have a duplicate by ref."""
    by_key = {action.key: action for action in actions}
    while actions:
        values = {(a.tenant_id, name) for a in actions for name in _key_and_ref(a) if name}
        shared = [(tenant, name) async for tenant, name in id_lists.rows(database, _SHARED, values)]
        keys = await keys_sharing(database, {"key": shared, "ref": shared})
        new = await load(database, [key for key in keys if key not in by_key])
        by_key |= new
        actions = new.values()
    return by_key


class ReportSummary(NamedTuple):
    received: datetime
    is_update: bool
    status: str | None
    external_ref: str | None


async def load_reports(database: Database, key: Key) -> list[ReportSummary]:
    times = "arrayJoin(arrayPushBack(report_times, ts))"  # Outdated rows only repeat times.
    sql = (
        f"SELECT DISTINCT {', '.join(ReportSummary._fields)}, source, offset FROM reports "
        f"WHERE ts IN (SELECT {times} FROM actions WHERE {statements.is_one_of()}) "
        f"AND {statements.IS_IN_PAIRS} ORDER BY received, source, offset {NO_TUNING}"
    )
    rows = await database.rows(sql, pairs=[tuple(key)])
    return [ReportSummary(*row[:-2]) for row in rows]
