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
from amends.projections.sql import conditions, id_lists, statements
from amends.projections.sql.conditions import Parameters
from amends.projections.sql.statements import ARRIVED, NO_TUNING


@dataclass(frozen=True)
class Scope:
    """A selection, with what it takes to apply it."""

    selection: Selection
    owners: Mapping[str, str] = field(default_factory=dict)  # Of the tools that have one.
    id_list: uuid.UUID | None = None  # Where its listed ids are stored.
    edits: Mapping[Key, dict[str, Any]] = field(default_factory=dict)  # Each of those, with params.
    orphaned_by: Sequence[str] = ()  # Incidents. Only the standings go by it.
    catalog: Catalog = field(default_factory=Catalog)


async def has_other(database: Database, name: str, tenants: Collection[str]) -> bool:
    """Whether some action, of these tenants if there are any, has a field that amends lacks."""
    # An action never loses such a field, so an outdated row will do.
    sql = "SELECT 1 FROM actions WHERE JSONHas(ifNull(other, ''), {name:String}) "
    sql += f"AND {has_value('tenant_id') if tenants else 1} LIMIT 1"
    return bool(await database.rows(sql, name=name, tenant_id=list(tenants)))


async def selected(
    database: Database, scope: Scope, columns: Collection[str]
) -> tuple[str, Parameters]:
    """A query for the selection's actions, which ends in a condition, and its parameters."""
    where, parameters = await condition(database, scope)
    return f"SELECT {', '.join(columns)} FROM actions FINAL WHERE {where}", parameters


async def condition(database: Database, scope: Scope) -> tuple[str, Parameters]:
    """The selection as a condition on `actions FINAL`, and its parameters."""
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
    """The few actions that had several effects, one of them in a run with these versions.

    That depends on the catalog, so a row cannot say it.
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


async def oldest(
    database: Database, scope: Scope, limit: int, offset: int = 0, *, only_open: bool = False
) -> tuple[list[Key], int]:
    """A page of the selection's actions, oldest first, and how many it has in all.

    It counts them by the hour first, and then sorts only the hours that the page touches.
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


async def open_beside(database: Database, scope: Scope, incident: str) -> list[Key]:
    """The selection's open actions that are not in an incident."""
    sql, parameters = await selected(database, scope, ["tenant_id", "action_id"])
    members = incidents.members_of(parameters.bind([incident], "Array(String)"), "key")
    rows = await database.rows(
        f"{sql} AND open AND key NOT IN ({members}) LIMIT {bounds.SQL_ROWS} {NO_TUNING}",
        **parameters,
    )
    return [Key(*row) for row in rows]


def id_filters(scope: Scope, parameters: Parameters) -> list[str]:
    """Conditions on `actions`, for the filters that come down to a list of actions."""
    pair = "tenant_id AS tenant, action_id AS name"
    lists = [f"SELECT {pair} FROM picks WHERE list = '{scope.id_list}'"] if scope.id_list else []
    if names := scope.selection.incident:
        lists.append(incidents.members_of(parameters.bind(list(names), "Array(String)"), pair))
    return [statements.is_one_of(pairs) for pairs in lists]


def has_value(name: str) -> str:
    if name == "class":
        return "has({class:Array(Nullable(UInt8))}, class)"
    return f"{name} IN {{{name}:Array(String)}}"


def _is_owned(scope: Scope, parameters: Parameters) -> str:
    """As `decisions.owner` has it: by the catalog, or else by the person who asked."""
    wanted = scope.selection.owner
    matching = [tool for tool, owner in scope.owners.items() if owner in wanted]
    tools, owned, names = (
        parameters.bind(list(items), "Array(String)") for items in (matching, scope.owners, wanted)
    )
    return f"(tool IN {tools} OR (tool NOT IN {owned} AND asker IN {names}))"


def _in_window(start: datetime, end: datetime) -> str:
    """An action is in a window if any of its times is, though its row is filed under one."""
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
