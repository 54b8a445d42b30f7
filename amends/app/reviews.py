"""The review queue: each item with all that it takes to decide it."""

import asyncio
from datetime import UTC, datetime
from typing import Any, cast

from typing_extensions import TypedDict

from amends.app import requesting, scoping
from amends.app.arguments import Limit, Offset
from amends.app.freshness import AsOf, freshen
from amends.app.rows import ActionFields, Paged, fields_of, paged
from amends.app.wiring import Ledger
from amends.ledger import corrections, verdicts
from amends.ledger.actions import Key
from amends.ledger.decisions import QUEUED, Request, State, Undos, owner
from amends.ledger.scene import Scene
from amends.ledger.selection import Selection
from amends.projections import standings
from amends.projections.selecting import Scope


class Fix(TypedDict):
    """What `approve` would do."""

    step: str | None  # None if it cannot be approved.
    params: dict[str, Any] | None
    detail: str | None  # Why it cannot be approved, or why it would call nothing.


class ReviewItem(TypedDict):
    action_id: str
    tenant_id: str
    tool: str | None
    undo_state: State
    seq: int
    reason: str | None
    detail: str | None
    owner: str | None
    deadline: datetime
    overdue: bool
    incident: str | None
    url: str | None
    action: ActionFields | None
    fix: Fix


class Reviews(Paged):
    items: list[ReviewItem]


class Line(TypedDict):
    action_id: str
    tenant_id: str
    tool: str | None
    undo_state: State
    reason: str | None
    owner: str | None
    deadline: datetime
    overdue: bool


class Kind(TypedDict):
    owner: str | None
    undo_state: State
    reason: str | None
    items: int
    overdue: int


class Outline(Paged):
    items: list[Line]
    kinds: list[Kind]  # Of the whole queue, and not only this page.


async def list_reviews(
    ledger: Ledger, selection: Selection, limit: Limit = 100, offset: Offset = 0
) -> Reviews:
    """The review queue by deadline, each item with its action and the proposed fix."""
    as_of, scope = await _prepared(ledger, selection)
    rows, total = await standings.find(
        ledger.database, scope, ledger.catalog, QUEUED, "deadline", limit, offset
    )
    scene, states = await requesting.facts(ledger, [row.key for row in rows])
    items = [review_item(ledger, row.key, scene, states) for row in rows]
    return {"items": items, **paged(offset + len(rows), total, as_of)}


async def outline(
    ledger: Ledger, selection: Selection, limit: Limit = 100, offset: Offset = 0
) -> Outline:
    """The review queue by deadline in brief, with its counts by owner and reason."""
    as_of, scope = await _prepared(ledger, selection)
    database, catalog, now = ledger.database, ledger.catalog, as_of["at"]
    (rows, total), kinds = await asyncio.gather(
        standings.find(database, scope, catalog, QUEUED, "deadline", limit, offset),
        standings.queue_counts(database, scope, catalog, now),
    )
    items = [
        Line(
            action_id=row.action_id,
            tenant_id=row.tenant_id,
            tool=row.tool,
            undo_state=row.undo_state,
            reason=row.reason,
            owner=row.owner,
            deadline=row.deadline,
            overdue=row.deadline < now,
        )
        for row in rows
    ]
    return {
        "items": items,
        "kinds": cast(list[Kind], kinds),
        **paged(offset + len(rows), total, as_of),
    }


async def _prepared(ledger: Ledger, selection: Selection) -> tuple[AsOf, Scope]:
    as_of = await freshen(ledger)
    await ledger.pipeline.summaries.standings.update()
    return as_of, await scoping.scope_of(ledger, selection)


def review_item(ledger: Ledger, key: Key, scene: Scene, states: Undos) -> ReviewItem:
    action, undo, now = scene.actions.get(key), states[key], datetime.now(UTC)
    name = action.tool if action else None
    deadline = ledger.catalog.tool(name).deadline.after(undo.first_asked or undo.at)
    return {
        "action_id": key.action_id,
        "tenant_id": key.tenant_id,
        "tool": name,
        "undo_state": undo.state,
        "seq": undo.seq,
        "reason": undo.reason,
        "detail": undo.detail,
        "owner": owner(undo, ledger.catalog.tool(name).owner),
        "deadline": deadline,
        "overdue": deadline < now,
        "incident": undo.incidents[-1] if undo.incidents else None,
        "url": action.url if action else None,
        "action": fields_of(action),
        "fix": _fix(ledger, key, scene, states, now),
    }


def _fix(ledger: Ledger, key: Key, scene: Scene, states: Undos, now: datetime) -> Fix:
    approval = Request(id="", at=now, person=True, verdict="approve")
    proposal = verdicts.propose({key: {}}, approval, scene, states, ledger.policy)[key]
    if proposal.obstacle or not (ruling := proposal.ruling):
        return Fix(step=None, params=None, detail=proposal.obstacle)
    if not ruling.verb:
        return Fix(step=ruling.step, params=None, detail=ruling.detail)
    action = scene.actions[key]
    tool = ledger.catalog.tool(action.tool)
    params = corrections.to_send(action, tool, proposal.after, ruling.verb, scene.opted_out)
    return Fix(step=ruling.step, params=params, detail=None)
