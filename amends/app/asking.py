"""Questions about many actions. None of them runs a compensator."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from typing_extensions import TypedDict

from amends.app import freezing
from amends.app.freshness import AsOf, freshen
from amends.app.scoping import in_states, scope_of
from amends.app.wiring import Ledger
from amends.ledger.actions import Action
from amends.ledger.decisions import UNDONE, Decision
from amends.ledger.roles import STREAM_ROLES
from amends.ledger.selection import Selection
from amends.projections import (
    actions,
    analyst,
    counters,
    incidents,
    radius,
    rejects,
    selecting,
    undos,
)


class BlastRadius(radius.Radius):
    selection: dict[str, Any]
    as_of: AsOf


class Actions(TypedDict):
    actions: list[dict[str, Any]]
    total: int
    as_of: AsOf


class Orphan(TypedDict):
    action_id: str
    tenant_id: str
    tool: str | None
    cause: str | None


class Orphans(TypedDict):
    orphans: list[Orphan]
    as_of: AsOf


class Stats(counters.Counters):
    groups: list[dict[str, Any]]  # With `by`: each group's fields and its counters.
    selection: dict[str, Any]
    as_of: AsOf


class Rejects(TypedDict):
    rejects: list[dict[str, Any]]
    total: int
    as_of: AsOf


class Table(TypedDict):
    columns: list[str]
    rows: list[list[Any]]
    as_of: AsOf


class Status(TypedDict):
    log: str
    database: str
    catalog: str | None
    tools: int
    events: dict[str, int]
    behind: dict[str, int]
    undos: dict[str, int]
    freezes: list[freezing.Freeze]
    rejects: int
    as_of: AsOf


async def blast_radius(ledger: Ledger, selection: Selection, by: Sequence[str]) -> BlastRadius:
    as_of = await freshen(ledger)
    counts = await radius.blast_radius(ledger.database, await scope_of(ledger, selection), by)
    return {**counts, "selection": selection.given(), "as_of": as_of}


async def list_actions(
    ledger: Ledger, selection: Selection, only_open: bool, limit: int
) -> Actions:
    as_of = await freshen(ledger)
    scope = await scope_of(ledger, selection)
    keys, total = await selecting.oldest(ledger.database, scope, limit, only_open=only_open)
    found, states = (
        await actions.load(ledger.database, keys),
        await undos.load(ledger.database, keys),
    )
    rows = [_with_undo(found[key], states[key]) for key in keys]
    return {"actions": rows, "total": total, "as_of": as_of}


async def list_orphans(ledger: Ledger, selection: Selection) -> Orphans:
    """An incident's orphans are those that its undos left."""
    as_of = await freshen(ledger)
    scope = await scope_of(ledger, selection)
    members = {
        k for name in selection.incident for k in await incidents.members(ledger.database, name)
    }
    anywhere = replace(scope, selection=selection.model_copy(update={"incident": ()}))
    orphans = [
        Orphan(action_id=undo.action_id, tenant_id=undo.tenant_id, tool=tool, cause=undo.cause)
        for undo, tool in await in_states(ledger, anywhere, ["orphaned"])
        if not members or (undo.tenant_id, undo.cause) in members
    ]
    return {"orphans": orphans, "as_of": as_of}


async def stats(ledger: Ledger, selection: Selection, by: Sequence[str] = ()) -> Stats:
    as_of = await freshen(ledger)
    count = partial(counters.count, ledger.database, await scope_of(ledger, selection))
    [(_, totals)] = await count((), as_of["at"])
    groups = (
        [{**fields, **counted} for fields, counted in await count(by, as_of["at"])] if by else []
    )
    return {**totals, "groups": groups, "selection": selection.given(), "as_of": as_of}


async def list_rejects(ledger: Ledger, limit: int) -> Rejects:
    as_of = await freshen(ledger)
    found = [
        reject.model_dump(include={"at", "place", "reason"})
        | {"raw": reject.raw.decode(errors="backslashreplace")}
        for reject in await rejects.newest(ledger.database, limit)
    ]
    return {"rejects": found, "total": await rejects.count(ledger.database), "as_of": as_of}


async def run_sql(ledger: Ledger, query: str) -> Table:
    as_of = await freshen(ledger)
    columns, rows = await analyst.ask(ledger.database, query)
    return {"columns": columns, "rows": rows, "as_of": as_of}


async def status(ledger: Ledger) -> Status:
    as_of = await freshen(ledger)
    ends, path = await ledger.log.ends(), ledger.settings.catalog_path
    events: dict[str, int] = {}
    for partition, end in ends.items():
        events[partition.topic.value] = events.get(partition.topic, 0) + end
    return {
        "log": str(ledger.log),
        "database": str(ledger.database),
        "catalog": str(path) if path else None,
        "tools": len(ledger.catalog.tools),
        "events": events,
        "behind": {role.value: ledger.pipeline.lag(role, ends) for role in STREAM_ROLES},
        "undos": await undos.counts(ledger.database),
        "freezes": (await freezing.list_freezes(ledger))["freezes"],
        "rejects": await rejects.count(ledger.database),
        "as_of": as_of,
    }


def _with_undo(action: Action, undo: Decision) -> dict[str, Any]:
    undone = undo.state in UNDONE
    return action.as_dict() | {
        "undo_state": undo.state,
        "reason": undo.reason,
        "undone_at": undo.at if undone else None,
        "undone_by": undo.by if undone else None,
        "undone_amount": undo.amount if undone else None,
        "undo_ref": undo.ref if undone else None,
    }
