"""Explains what an incident's unfinished undos are waiting for."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from typing_extensions import TypedDict

from amends.app.queries import scopes
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.errors import BadQuery
from amends.domain.incidents.pauses import Pauses
from amends.domain.undo.decisions import QUEUED, Decision
from amends.domain.undo.triage import rule_on
from amends.projections.queries import incidents, related_actions


class Wait(TypedDict):
    detail: str  # Completes "They wait for".
    incident: str | None  # Another incident that is in the way.
    tenant_id: str | None  # With `action_id`, an action that is in the way.
    action_id: str | None


class _Cause(NamedTuple):
    detail: str = ""
    paused: str | None = None
    action: Key | None = None


async def find_waits(ledger: Ledger, name: str, pauses: Pauses) -> list[Wait]:
    """Return the commonest causes first. An undo that only waits for its turn has none."""
    causes, free, is_moving = Counter[_Cause](), 0, False
    for undo, number in await incidents.pending_groups(ledger.database, name):
        if cause := _own_cause(undo, pauses):
            causes[cause] += number
        elif undo.state == "running":
            is_moving = True
        else:
            free += number
    if free and not is_moving:
        # Undos run newest first, so what holds up the newest holds up the rest.
        keys = await incidents.newest_requested(ledger.database, name, bounds.WAITS_EXAMINED)
        with suppress(BadQuery):  # The incident must still be shown, and paused.
            causes.update([cause async for cause in _blocking_causes(ledger, keys, pauses)])

    paused = {cause.paused for cause in causes if cause.paused}
    visible = await scopes.load_visible_incidents(ledger, paused)
    waits = []
    for (detail, incident, action), _ in causes.most_common(bounds.WAITS_LISTED):
        other = incident if incident in visible and incident != name else None
        if incident:
            which = "this incident" if incident == name else "an incident of several tenants"
            detail = f"{f'incident {other}' if other else which} to be resumed"
        tenant_id, action_id = action or (None, None)
        waits.append(Wait(detail=detail, incident=other, tenant_id=tenant_id, action_id=action_id))
    return waits


def _own_cause(undo: Decision, pauses: Pauses) -> _Cause | None:
    phase = undo.attempt.phase if undo.attempt and undo.state == "running" else None
    if phase == "calling":
        return None
    if phase == "accepted":
        return _Cause("a provider to confirm an undo that it accepted", action=undo.key)
    if pauses.manual_pause(None):
        return _Cause("the freeze of all undos to be lifted")
    if incident := pauses.pausing_incident(undo):
        return _Cause(paused=incident)
    return _Cause("a provider that is not ready", action=undo.key) if phase == "waiting" else None


async def _blocking_causes(
    ledger: Ledger, keys: list[Key], pauses: Pauses
) -> AsyncIterator[_Cause]:
    related, undos = await related_actions.load(ledger.database, keys, ledger.catalog)
    requested = [key for key in keys if undos[key].state == "requested"]
    rulings = rule_on(requested, related, undos, ledger.policy, datetime.now(UTC))
    for key, ruling in rulings.items():
        if ruling.step == "wait" and not ruling.waits_for:
            yield _Cause(f"news of {key.action_id} ({ruling.detail})", action=key)
        for blocker in (undos[other] for other in sorted(ruling.waits_for) if other not in rulings):
            if blocker.state in QUEUED:
                in_review = "superseded" if blocker.reason == "superseded" else "held-back"
                stuck = in_review if blocker.state == "review" else blocker.state
                detail = f"a verdict on the {stuck} undo of {blocker.action_id}"
                yield _Cause(detail, action=blocker.key)
            else:
                in_turn = _Cause(f"the undo of {blocker.action_id}", action=blocker.key)
                yield _own_cause(blocker, pauses) or in_turn
