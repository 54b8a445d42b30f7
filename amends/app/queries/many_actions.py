"""Questions about many actions. None of them runs a compensator."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from amends.app.arguments import Fields, Limit, Offset
from amends.app.queries import filters
from amends.app.queries.freshness import AsOf, freshen
from amends.app.queries.rows import ActionRow, Paged, paged, row_of
from amends.app.queries.scopes import scope_of
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import Selection
from amends.projections.queries import actions, analyst, counters, decided_actions, radius, rejects
from amends.projections.sql import selections


class BlastRadius(radius.Radius, filters.Warned):
    selection: dict[str, Any]
    as_of: AsOf


class Actions(Paged, filters.Warned):
    actions: list[ActionRow]


class Orphan(TypedDict):
    action_id: str
    tenant_id: str
    tool: str | None
    cause: str | None


class Orphans(Paged, filters.Warned):
    orphans: list[Orphan]


class Stats(counters.Counters, filters.Warned):
    groups: list[dict[str, Any]]  # With `by`: each group's fields and its counters.
    selection: dict[str, Any]
    as_of: AsOf


class Rejected(TypedDict):
    at: datetime
    place: str
    reason: str
    raw: str


class Rejects(Paged):
    rejects: list[Rejected]


class Table(TypedDict):
    columns: list[str]
    rows: list[list[Any]]
    as_of: AsOf


@filters.checked(found="actions")
async def blast_radius(
    ledger: Ledger, selection: Selection, by: Fields = ("class", "tool")
) -> BlastRadius:
    """Count a selection's actions, calls, tenants and open money, in groups."""
    as_of = await freshen(ledger, only_actions=not selection.incident)
    counts = await radius.blast_radius(ledger.database, await scope_of(ledger, selection), by)
    return {**counts, "selection": selection.given(), "warnings": [], "as_of": as_of}


@filters.checked(found="total")
async def list_actions(
    ledger: Ledger,
    selection: Selection,
    open: Annotated[bool, Field(description="Only those that nobody has settled.")] = False,  # noqa: A002
    limit: Limit = 100,
    offset: Offset = 0,
) -> Actions:
    """A selection's actions, oldest first."""
    as_of, database = await freshen(ledger), ledger.database
    scope = await scope_of(ledger, selection)
    keys, total = await selections.oldest(database, scope, limit, offset, only_open=open)
    found, states = await actions.with_undos(database, keys)
    # An action that is being inserted just now may be listed, and not yet be found by its id.
    rows = [row_of(found[key], states[key]) for key in keys if key in found]
    return {"actions": rows, "warnings": [], **paged(offset, rows, total, as_of)}


@filters.checked(found="total")
async def list_orphans(
    ledger: Ledger, selection: Selection, limit: Limit = 10_000, offset: Offset = 0
) -> Orphans:
    """The actions whose cause was undone. An incident's are those that its undos left."""
    as_of = await freshen(ledger)
    scope = await scope_of(ledger, selection)
    anywhere = scope.selection.model_copy(update={"incident": ()})
    scope = replace(scope, selection=anywhere, orphaned_by=selection.incident)
    rows, total = await decided_actions.find(
        ledger.database, scope, ledger.catalog, ["orphaned"], "oldest", limit, offset
    )
    orphans = [
        Orphan(action_id=row.action_id, tenant_id=row.tenant_id, tool=row.tool, cause=row.cause)
        for row in rows
    ]
    return {"orphans": orphans, "warnings": [], **paged(offset, rows, total, as_of)}


@filters.checked(found="actions_per_class_per_day")
async def stats(ledger: Ledger, selection: Selection, by: Fields = ()) -> Stats:
    """The six counters: volume, undo rate, missed windows, failures, orphans, time to undo."""
    as_of = await freshen(ledger)
    scope = await scope_of(ledger, selection)
    count = partial(counters.count, ledger.database, scope)
    [(_, totals)] = await count((), as_of["at"])
    groups = (
        [{**fields, **counted} for fields, counted in await count(by, as_of["at"])] if by else []
    )
    return {
        **totals,
        "groups": groups,
        "selection": selection.given(),
        "warnings": [],
        "as_of": as_of,
    }


async def list_rejects(ledger: Ledger, limit: Limit = 100, offset: Offset = 0) -> Rejects:
    """The latest events that could not be read."""
    as_of = await freshen(ledger)
    found = [
        Rejected(
            at=r.at, place=r.place, reason=r.reason, raw=r.raw.decode(errors="backslashreplace")
        )
        for r in await rejects.newest(ledger.database, limit, offset)
    ]
    total, _ = await rejects.count(ledger.database, as_of["at"])
    return {"rejects": found, **paged(offset, found, total, as_of)}


async def run_sql(
    ledger: Ledger, query: Annotated[str, Field(max_length=bounds.SQL_CHARS)]
) -> Table:
    """Ask in ClickHouse SQL, read-only. The view agent_actions has one row for each action."""
    as_of = await freshen(ledger)
    columns, rows = await analyst.ask(ledger.database, query, ledger.asker)
    return {"columns": columns, "rows": rows, "as_of": as_of}
