"""Queries over many actions: counts, lists, statistics and SQL. None calls a compensator."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from amends.app.arguments import GroupBy, Offset, PageSize
from amends.app.queries import filters
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.queries.rows import ActionRow, Paged, action_row, page_info
from amends.app.queries.scopes import scope_of
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import Selection
from amends.projections.queries import actions, analyst, counters, decided_actions, radius, rejects
from amends.projections.sql import selections


class BlastRadius(radius.Radius, filters.WithWarnings):
    selection: dict[str, Any]
    as_of: AsOf


class Actions(Paged, filters.WithWarnings):
    actions: list[ActionRow]


class Orphan(TypedDict):
    action_id: str
    tenant_id: str
    tool: str | None
    cause: str | None


class Orphans(Paged, filters.WithWarnings):
    orphans: list[Orphan]


class Stats(counters.Counters, filters.WithWarnings):
    groups: list[dict[str, Any]]  # If `by` is given, each group's field values and counters.
    selection: dict[str, Any]
    as_of: AsOf


class Reject(TypedDict):
    at: datetime
    place: str
    reason: str
    raw: str


class Rejects(Paged):
    rejects: list[Reject]


class SqlResult(TypedDict):
    columns: list[str]
    rows: list[list[Any]]
    as_of: AsOf


@filters.check_spelling("actions")
async def blast_radius(
    ledger: Ledger, selection: Selection, by: GroupBy = ("class", "tool")
) -> BlastRadius:
    """Count a selection's actions, calls, tenants, open money and money moved, in groups."""
    as_of = await try_catch_up(ledger, only_actions=not selection.incident)
    counts = await radius.blast_radius(ledger.database, await scope_of(ledger, selection), by)
    return {**counts, "selection": selection.as_json(), "warnings": [], "as_of": as_of}


@filters.check_spelling("total")
async def list_actions(
    ledger: Ledger,
    selection: Selection,
    open: Annotated[bool, Field(description="List only the open actions.")] = False,  # noqa: A002
    limit: PageSize = 100,
    offset: Offset = 0,
) -> Actions:
    """List a selection's actions, oldest first."""
    as_of, database = await try_catch_up(ledger), ledger.database
    scope = await scope_of(ledger, selection)
    keys, total = await selections.oldest_page(database, scope, limit, offset, only_open=open)
    loaded, undos = await actions.load_with_undos(database, keys)
    # An action that is still being inserted may be listed before it can be loaded by its id.
    rows = [action_row(loaded[key], undos[key]) for key in keys if key in loaded]
    return {"actions": rows, "warnings": [], **page_info(offset, rows, total, as_of)}


@filters.check_spelling("total")
async def list_orphans(
    ledger: Ledger, selection: Selection, limit: PageSize = 10_000, offset: Offset = 0
) -> Orphans:
    """List actions whose cause was undone. `incident` selects the orphans of its undos."""
    as_of = await try_catch_up(ledger)
    scope = await scope_of(ledger, selection)
    without_incident = scope.selection.model_copy(update={"incident": ()})
    scope = replace(scope, selection=without_incident, orphaned_by=selection.incident)
    rows, total = await decided_actions.find_page(
        ledger.database, scope, ledger.catalog, ["orphaned"], "oldest", limit, offset
    )
    orphans = [
        Orphan(action_id=row.action_id, tenant_id=row.tenant_id, tool=row.tool, cause=row.cause)
        for row in rows
    ]
    return {"orphans": orphans, "warnings": [], **page_info(offset, rows, total, as_of)}


@filters.check_spelling("actions_per_class_per_day")
async def stats(ledger: Ledger, selection: Selection, by: GroupBy = ()) -> Stats:
    """Report volume, undo rate, missed undo windows, failures, orphans and time to undo."""
    as_of = await try_catch_up(ledger)
    scope = await scope_of(ledger, selection)
    count = partial(counters.count, ledger.database, scope)
    [(_, totals)] = await count((), as_of["at"])
    grouped = await count(by, as_of["at"]) if by else []
    groups = [{**fields, **figures} for fields, figures in grouped]
    given = selection.as_json()
    return {**totals, "groups": groups, "selection": given, "warnings": [], "as_of": as_of}


async def list_rejects(ledger: Ledger, limit: PageSize = 100, offset: Offset = 0) -> Rejects:
    """List the events that could not be read: the newest page first, and each page oldest first."""
    as_of = await try_catch_up(ledger)
    page = [
        Reject(at=r.at, place=r.place, reason=r.reason, raw=r.raw.decode(errors="backslashreplace"))
        for r in await rejects.newest(ledger.database, limit, offset)
    ]
    total, _ = await rejects.count(ledger.database, as_of["at"])
    return {"rejects": page, **page_info(offset, page, total, as_of)}


async def run_sql(
    ledger: Ledger, query: Annotated[str, Field(max_length=bounds.SQL_CHARS)]
) -> SqlResult:
    """Run a read-only ClickHouse query. The view `agent_actions` has one row for each action."""
    as_of = await try_catch_up(ledger)
    columns, rows = await analyst.run_query(ledger.database, query, ledger.requester)
    return {"columns": columns, "rows": rows, "as_of": as_of}
