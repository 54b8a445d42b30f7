"""Turns a selection into a query on `actions` that reads only the minutes that it needs."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

from amends.domain import bounds
from amends.domain.actions.action import AUTHOR_FIELDS, Action, Key
from amends.domain.actions.conditions import parse_condition
from amends.domain.actions.effects import acting_runs, count_effects
from amends.domain.actions.selection import Selection
from amends.domain.catalog.model import Catalog
from amends.domain.values.times import EPOCH, LATEST
from amends.projections.clickhouse.database import Database
from amends.projections.queries import actions, incidents
from amends.projections.sinks.action_rows import minute_of
from amends.projections.sql import conditions, id_lists, search_terms, statements
from amends.projections.sql.conditions import Parameters
from amends.projections.sql.statements import ARRIVED, NO_TUNING


@dataclass(frozen=True)
class Scope:
    """A selection, with the data that is needed to apply it."""

    selection: Selection
    owners: Mapping[str, str] = field(default_factory=dict)  # By tool, for those that have one.
    id_list: uuid.UUID | None = None  # The stored list of the selection's ids.
    edits: Mapping[Key, dict[str, Any]] = field(default_factory=dict)  # Each listed id's params.
    orphaned_by: Sequence[str] = ()  # Incident names. Only `decided_actions` applies this.
    catalog: Catalog = field(default_factory=Catalog)


async def has_custom_field(database: Database, name: str, tenants: Collection[str]) -> bool:
    """Whether any action has this custom field. With no `tenants`, all tenants are searched."""
    # An action never loses a custom field, so an outdated row is good enough.
    sql = "SELECT 1 FROM actions WHERE JSONHas(ifNull(other, ''), {name:String}) "
    sql += f"AND {has_value('tenant_id') if tenants else 1} LIMIT 1"
    return bool(await database.rows(sql, name=name, tenant_id=list(tenants)))


async def select_sql(
    database: Database, scope: Scope, columns: Collection[str]
) -> tuple[str, Parameters]:
    """Return a query for the selected actions. Callers may append `AND ...` to it."""
    where, parameters = await condition(database, scope)
    return f"SELECT {', '.join(columns)} FROM actions FINAL WHERE {where}", parameters


async def condition(database: Database, scope: Scope) -> tuple[str, Parameters]:
    """Return the selection as a condition on `actions FINAL`, with its parameters."""
    selection, values = scope.selection, scope.selection.values()
    parameters = Parameters(values)
    clauses = [ARRIVED, *id_filters(scope, parameters)]
    clauses += [has_value(name) for name in values if name not in AUTHOR_FIELDS]
    clauses += [conditions.as_sql(parse_condition(text), parameters) for text in selection.where]
    if selection.from_ or selection.to:
        clauses.append(_in_window(selection.from_ or EPOCH, selection.to or LATEST))
    if selection.call_id:
        calls = "SELECT arrayJoin({call_id:Array(String)}) AS name"
        clauses.append(statements.in_minutes_of("call", calls))
    clauses += [search_terms.in_minutes_of(name) for name in search_terms.FILTERS if name in values]
    if selection.reason or "none" not in (selection.undo_state or ["none"]):
        clauses.append("has_decision")
    if selection.owner:
        clauses.append(_is_owned(scope, parameters))
    if authors := {name: values[name] for name in AUTHOR_FIELDS if name in values}:
        matches_authors = " AND ".join(map(has_value, authors))
        if keys := await _with_an_effect_by(database, scope, authors, clauses, parameters):
            stored = await id_lists.store(database, keys)
            matches_authors += f" OR key IN (SELECT key FROM picks WHERE list = '{stored}')"
        clauses.append(f"({matches_authors})")
    return " AND ".join(clauses), parameters


async def _with_an_effect_by(
    database: Database,
    scope: Scope,
    authors: Mapping[str, Collection[str]],
    clauses: Sequence[str],
    parameters: Parameters,
) -> list[Key]:
    """Find the actions with several effects, one from a run with these versions, model or agent.

    The number of effects depends on the catalog, so it cannot be stored in the row.
    """
    minutes = "SELECT minute FROM action_lookups WHERE kind = 'authors'"
    if not await database.rows(f"{minutes} LIMIT 1"):  # Far quicker than the query below.
        return []
    rows = await database.rows(
        f"SELECT tenant_id, action_id FROM actions FINAL WHERE minute IN ({minutes}) "
        f"AND has_other_authors AND {' AND '.join(clauses)} {NO_TUNING}",
        **parameters,
    )
    return [
        key
        for key, action in (await actions.load(database, [Key(*row) for row in rows])).items()
        if count_effects(action, scope.catalog.tool(action.tool)) > 1
        and _has_run_by(action, authors)
    ]


def _has_run_by(action: Action, authors: Mapping[str, Collection[str]]) -> bool:
    return any(
        all(getattr(run, name) in wanted for name, wanted in authors.items())
        for run in acting_runs(action)
    )


async def oldest_page(
    database: Database, scope: Scope, limit: int, offset: int = 0, *, only_open: bool = False
) -> tuple[list[Key], int]:
    """Return a page of the selected actions, oldest first, and their total number.

    The actions are counted by hour first, so that only the hours on the page need sorting.
    """
    where, parameters = await condition(database, scope)
    source = f"FROM actions FINAL WHERE {where} AND {'open' if only_open else 1}"
    hours = await database.rows(
        f"SELECT intDiv(minute, 60), count() {source} GROUP BY 1 ORDER BY 1 {NO_TUNING}",
        **parameters,
    )
    *starts, total = accumulate((number for _, number in hours), initial=0)
    touched = [
        (hour, start)
        for (hour, number), start in zip(hours, starts, strict=True)
        if start < offset + limit and start + number > offset
    ]
    if not (limit and touched):
        return [], total
    (first, skipped), (last, _) = touched[0], touched[-1]
    rows = await database.rows(
        f"SELECT tenant_id, action_id {source} "
        f"AND minute BETWEEN {60 * first} AND {60 * last + 59} "
        f"ORDER BY ts, place LIMIT {offset - skipped}, {limit} {NO_TUNING}",
        **parameters,
    )
    return [Key(*row) for row in rows], max(total, offset + len(rows))  # More may have arrived.


async def open_outside_incident(database: Database, scope: Scope, incident: str) -> list[Key]:
    sql, parameters = await select_sql(database, scope, ["tenant_id", "action_id"])
    members = incidents.members_of(parameters.bind([incident], "Array(String)"), "key")
    rows = await database.rows(
        f"{sql} AND open AND key NOT IN ({members}) LIMIT {bounds.SQL_ROWS} {NO_TUNING}",
        **parameters,
    )
    return [Key(*row) for row in rows]


def id_filters(scope: Scope, parameters: Parameters) -> list[str]:
    """Return the conditions for the selection's id list and its incidents."""
    pair = "tenant_id AS tenant, action_id AS name"
    lists = [f"SELECT {pair} FROM picks WHERE list = '{scope.id_list}'"] if scope.id_list else []
    if names := scope.selection.incident:
        lists.append(incidents.members_of(parameters.bind(list(names), "Array(String)"), pair))
    return [statements.is_one_of(pairs) for pairs in lists]


def has_value(name: str) -> str:
    if name == "class":
        return "has({class:Array(Nullable(UInt8))}, class)"
    if name == "target":
        return "hasAny(targets, {target:Array(String)})"
    return f"{name} IN {{{name}:Array(String)}}"


def _is_owned(scope: Scope, parameters: Parameters) -> str:
    """Mirror `decisions.review_owner`: the tool's owner, or else whoever asked for the undo."""
    wanted = scope.selection.owner
    matching = [tool for tool, owner in scope.owners.items() if owner in wanted]
    tools, owned, names = (
        parameters.bind(list(items), "Array(String)") for items in (matching, scope.owners, wanted)
    )
    return f"(tool IN {tools} OR (tool NOT IN {owned} AND asker IN {names}))"


def _in_window(start: datetime, end: datetime) -> str:
    """An action is in a window if any of its times is, although its row is sorted by `ts`."""
    start, end = start.astimezone(UTC), end.astimezone(UTC)
    minutes = f"BETWEEN {minute_of(start)} AND {minute_of(end)}"
    elsewhere = (
        f"SELECT minute FROM action_lookups WHERE kind = 'time' AND term {minutes} "
        f"AND minute NOT {minutes}"
    )
    inside = f"({{0}} >= '{start:%Y-%m-%d %H:%M:%S.%f}' AND {{0}} < '{end:%Y-%m-%d %H:%M:%S.%f}')"
    return (
        f"(minute {minutes} OR minute IN ({elsewhere})) "
        f"AND ({inside.format('ts')} OR arrayExists(at -> {inside.format('at')}, other_times))"
    )
