"""The review queue: each item with all that it takes to decide it."""

from datetime import UTC, datetime
from typing import Any

from typing_extensions import TypedDict

from amends.app import requesting, scoping
from amends.app.freshness import AsOf, freshen
from amends.app.wiring import Ledger
from amends.ledger import corrections, verdicts
from amends.ledger.actions import Key
from amends.ledger.decisions import QUEUED, Decision, Request, State, Undos, owner
from amends.ledger.scene import Scene
from amends.ledger.selection import Selection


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
    reason: str | None
    detail: str | None
    owner: str | None
    deadline: datetime
    overdue: bool
    incident: str | None
    url: str | None
    action: dict[str, Any] | None
    fix: Fix


class Reviews(TypedDict):
    items: list[ReviewItem]
    total: int
    as_of: AsOf


async def list_reviews(ledger: Ledger, selection: Selection, limit: int = 10_000) -> Reviews:
    """Those that are due first."""
    as_of = await freshen(ledger)
    queue = await scoping.in_states(ledger, await scoping.scope_of(ledger, selection), QUEUED)
    keys = [
        undo.key for undo, _ in sorted(queue, key=lambda item: _deadline(ledger, *item))[:limit]
    ]
    scene, states = await requesting.facts(ledger, keys)
    items = [review_item(ledger, key, scene, states) for key in keys]
    return {"items": items, "total": len(queue), "as_of": as_of}


def review_item(ledger: Ledger, key: Key, scene: Scene, states: Undos) -> ReviewItem:
    action, undo, now = scene.actions.get(key), states[key], datetime.now(UTC)
    name = action.tool if action else None
    deadline = _deadline(ledger, undo, name)
    return {
        "action_id": key.action_id,
        "tenant_id": key.tenant_id,
        "tool": name,
        "undo_state": undo.state,
        "reason": undo.reason,
        "detail": undo.detail,
        "owner": owner(undo, ledger.catalog.tool(name).owner),
        "deadline": deadline,
        "overdue": deadline < now,
        "incident": undo.incidents[-1] if undo.incidents else None,
        "url": action.url if action else None,
        "action": action.as_dict() if action else None,
        "fix": _fix(ledger, key, scene, states, now),
    }


def _deadline(ledger: Ledger, undo: Decision, tool: str | None) -> datetime:
    return ledger.catalog.tool(tool).deadline.after(undo.first_asked or undo.at)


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
