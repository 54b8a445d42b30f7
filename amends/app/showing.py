"""One action: what it was, where its undo stands, and all that happened to it."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, TypedDict

from amends.app.freshness import AsOf, freshen
from amends.app.wiring import Ledger
from amends.ledger.actions import Key
from amends.ledger.decisions import State
from amends.ledger.errors import AmendsError, quoted
from amends.ledger.promise import promise
from amends.projections import actions, undos


class Moment(TypedDict):
    at: datetime
    event: str
    state: str | None  # A report's status, or a decision's undo state.
    reason: str | None
    detail: str | None
    by: str | None
    ref: str | None


class Shown(TypedDict):
    action_id: str
    tenant_id: str
    action: dict[str, Any] | None  # None for one that was asked about and has not arrived.
    undo_state: State
    reason: str | None
    detail: str | None
    promise: str
    timeline: list[Moment]
    as_of: AsOf


async def resolve(ledger: Ledger, action_ids: Sequence[str], tenants: Sequence[str]) -> list[Key]:
    """Find the one action that each id names."""
    found = defaultdict(list)
    for key in sorted(await actions.named(ledger.database, action_ids)):
        if not tenants or key.tenant_id in tenants:
            found[key.action_id].append(key)
    for action_id in action_ids:
        if not found[action_id]:
            where = f" in tenant {', '.join(map(quoted, tenants))}" if tenants else ""
            raise AmendsError(f"No action has the id {action_id!r}{where}.")
        if len(found[action_id]) > 1:
            names = ", ".join(quoted(key.tenant_id) for key in found[action_id][:5])
            raise AmendsError(
                f"More than one tenant has an action {action_id!r} ({names}). Add --tenant."
            )
    return [found[action_id][0] for action_id in dict.fromkeys(action_ids)]


async def show(ledger: Ledger, action_id: str, tenant: str | None) -> Shown:
    as_of = await freshen(ledger)
    [key] = await resolve(ledger, [action_id], [tenant] if tenant else [])
    scene = await actions.scene_of(ledger.database, [key])
    states = await undos.load(ledger.database, {key, *scene.actions})
    action, undo = scene.actions.get(key), states[key]
    history = await undos.history(ledger.database, key)

    timeline = [
        Moment(
            at=at,
            event="updated" if is_update else "recorded",
            state=status,
            reason=None,
            detail=None,
            by=action.agent_id if action else None,
            ref=None,
        )
        for at, is_update, status in await actions.reports(ledger.database, key)
    ]
    timeline += [
        Moment(
            at=at,
            event=d.event,
            state=d.state,
            reason=d.reason,
            detail=d.detail,
            by=d.by,
            ref=d.ref,
        )
        for at, d in history
    ]
    return {
        "action_id": key.action_id,
        "tenant_id": key.tenant_id,
        "action": action.as_dict() if action else None,
        "undo_state": undo.state,
        "reason": undo.reason,
        "detail": undo.detail,
        "promise": promise(key, scene, states, ledger.policy, datetime.now(UTC)),
        "timeline": sorted(timeline, key=lambda moment: moment["at"]),
        "as_of": as_of,
    }
