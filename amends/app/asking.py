"""Questions about many actions. None of them runs a compensator."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, TypedDict

from amends.app.freshness import AsOf, freshen
from amends.app.wiring import Ledger
from amends.ledger import limits
from amends.ledger.actions import Action
from amends.ledger.decisions import QUEUED, UNDONE, Decision, State
from amends.ledger.roles import STREAM_ROLES
from amends.ledger.selection import Selection
from amends.projections import actions, analyst, radius, rejects, selecting, undos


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


class ReviewItem(TypedDict):
    action_id: str
    tenant_id: str
    tool: str | None
    undo_state: State
    reason: str | None
    detail: str | None
    owner: str | None
    deadline: datetime


class Reviews(TypedDict):
    items: list[ReviewItem]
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
    rejects: int
    as_of: AsOf


async def blast_radius(ledger: Ledger, selection: Selection, by: Sequence[str]) -> BlastRadius:
    as_of = await freshen(ledger)
    counts = await radius.blast_radius(ledger.database, selection, by)
    return {**counts, "selection": selection.given(), "as_of": as_of}


async def list_actions(
    ledger: Ledger, selection: Selection, only_open: bool, limit: int
) -> Actions:
    as_of = await freshen(ledger)
    keys, total = await selecting.oldest(ledger.database, selection, limit, only_open=only_open)
    found, states = (
        await actions.load(ledger.database, keys),
        await undos.load(ledger.database, keys),
    )
    rows = [_with_undo(found[key], states[key]) for key in keys]
    return {"actions": rows, "total": total, "as_of": as_of}


async def list_orphans(ledger: Ledger, selection: Selection) -> Orphans:
    as_of = await freshen(ledger)
    orphans: list[Orphan] = [
        {
            "action_id": undo.action_id,
            "tenant_id": undo.tenant_id,
            "tool": tool,
            "cause": undo.cause,
        }
        for undo, tool in await _in_states(ledger, selection, ["orphaned"])
    ]
    return {"orphans": orphans, "as_of": as_of}


async def list_reviews(ledger: Ledger, selection: Selection) -> Reviews:
    as_of = await freshen(ledger)
    items: list[ReviewItem] = [
        {
            "action_id": undo.action_id,
            "tenant_id": undo.tenant_id,
            "tool": tool,
            "undo_state": undo.state,
            "reason": undo.reason,
            "detail": undo.detail,
            "owner": ledger.catalog.tool(tool).owner,
            "deadline": ledger.catalog.tool(tool).deadline.after(undo.first_asked or undo.at),
        }
        for undo, tool in await _in_states(ledger, selection, QUEUED)
    ]
    return {"items": sorted(items, key=lambda item: item["deadline"]), "as_of": as_of}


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


async def _in_states(
    ledger: Ledger, selection: Selection, states: Sequence[State]
) -> list[tuple[Decision, str | None]]:
    """Undos in these states, oldest action first, each with its tool if the action has arrived."""
    states = [state for state in states if state in (selection.undo_state or states)]
    if not states:
        return []
    narrowed = selection.model_copy(update={"undo_state": tuple(states)})
    tools, _ = await selecting.oldest(ledger.database, narrowed, limits.SQL_ROWS)
    standing = await undos.in_states(ledger.database, states)
    found: list[tuple[Decision, str | None]] = [
        (standing[key], tool) for key, tool in tools.items() if key in standing
    ]
    # Of an action that never arrived, only the tenant and the undo are known.
    if selection.given().keys() <= {"tenant_id", "undo_state", "reason"}:
        found += [
            (undo, None)
            for key, undo in standing.items()
            if key not in tools
            and key.tenant_id in (selection.tenant_id or [key.tenant_id])
            and undo.reason in (selection.reason or [undo.reason])
        ]
    return found
