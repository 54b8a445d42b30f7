"""One action: what it was, where its undo stands, and all that happened to it."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from typing_extensions import TypedDict

from amends.app.gate import freezes
from amends.app.gate.proposals import Countdown, countdown
from amends.app.queries import scopes
from amends.app.queries.freshness import AsOf, freshen
from amends.app.queries.rows import ActionFields, fields_of
from amends.app.review.review_queue import ReviewItem, items
from amends.app.wiring import Ledger
from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.selection import Listed
from amends.domain.events.models import Id
from amends.domain.review import corrections
from amends.domain.undo.decisions import CLOSED, QUEUED, Decision, State, Undos
from amends.domain.undo.duplicates import as_one_effect
from amends.domain.undo.promises import Standing, promise, standing
from amends.domain.undo.triage import rule_on
from amends.projections.queries import actions, related_actions, undos


class Moment(TypedDict):
    at: datetime
    event: str
    state: str | None  # A report's status, or a decision's undo state.
    reason: str | None
    detail: str | None
    by: str | None
    ref: str | None
    amount: Decimal | None
    params: dict[str, Any] | None  # Those that a person gave or approved.


class Shown(TypedDict):
    action_id: str
    tenant_id: str
    action: ActionFields | None  # None for one that was asked about and has not arrived.
    undo_state: State
    seq: int  # It grows with each step of the undo.
    reason: str | None
    detail: str | None
    promise: str
    countdown: Countdown | None  # If it is a proposal that is still held.
    review: ReviewItem | None  # If it waits for a person.
    timeline: list[Moment]
    as_of: AsOf


class Standings(TypedDict):
    undos: list[Standing]
    as_of: AsOf


async def standings(ledger: Ledger, keys: Sequence[Key]) -> Standings:
    """For an agent, so it says nothing of an action whose undo nobody has asked for."""
    as_of = await freshen(ledger)
    related, states = await related_actions.load(ledger.database, keys, ledger.catalog)
    now = datetime.now(UTC)
    found = [
        standing(
            key, states, related if states[key].seq else RelatedActions(()), ledger.policy, now
        )
        for key in keys
    ]
    return {"undos": found, "as_of": as_of}


async def show(ledger: Ledger, action_id: Id, tenant_id: Id | None = None) -> Shown:
    """One action, its undo, its promise and its timeline."""
    as_of = await freshen(ledger)
    [key] = await scopes.resolve(ledger, [Listed(action_id, tenant_id)], [])
    (related, states), history, reports = await asyncio.gather(
        related_actions.load(ledger.database, [key], ledger.catalog),
        undos.history(ledger.database, key),
        actions.reports(ledger.database, key),
    )
    action, undo = related.actions.get(key), states[key]

    timeline = [
        Moment(
            at=at,
            event="updated" if is_update else "recorded",
            state=status,
            reason=None,
            detail=None,
            by=action.agent_id if action else None,
            ref=ref,
            amount=None,
            params=None,
        )
        for at, is_update, status, ref in reports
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
            amount=d.amount,
            params=(corrections.edits(d) or None) if d.state == "requested" else None,
        )
        for at, d in history
        if not _is_a_look(d) or d.seq == undo.seq  # Of the repeated looks, only the latest.
    ]
    return {
        "action_id": key.action_id,
        "tenant_id": key.tenant_id,
        "action": fields_of(action),
        "undo_state": undo.state,
        "seq": undo.seq,
        "reason": undo.reason,
        "detail": await _holdup(ledger, key, related, states) or undo.detail,
        "promise": promise(key, related, states, ledger.policy, datetime.now(UTC)).words,
        "countdown": await _countdown(ledger, action, undo),
        "review": (await items(ledger, [key], related, states))[0]
        if undo.state in QUEUED
        else None,
        "timeline": sorted(timeline, key=lambda moment: moment["at"]),
        "as_of": as_of,
    }


def _is_a_look(step: Decision) -> bool:
    """Whether it only asked the provider how an undo stands."""
    is_waiting = step.attempt is not None and step.attempt.waiting_since is not None
    return step.event == "checked" or (is_waiting and step.event in ("started", "waiting"))


async def _countdown(ledger: Ledger, action: Action | None, undo: Decision) -> Countdown | None:
    if not (action and action.status == "held" and undo.run) or undo.state in CLOSED:
        return None
    rules = (await ledger.gate.controls_log.now()).rules
    return None if undo.run.phase == "reserved" else countdown(undo, undo.run, rules)


async def _holdup(ledger: Ledger, key: Key, related: RelatedActions, states: Undos) -> str | None:
    """What a requested undo is waiting for."""
    if (undo := states[key]).state != "requested":
        return None
    ruling = rule_on([key], related, states, ledger.policy, datetime.now(UTC))[key]
    if ruling.step == "wait":
        return ruling.detail or "no report of it has arrived"
    if others := sorted(ruling.after)[:5]:
        return "it waits for " + ", ".join(f"{k.action_id} ({states[k].state})" for k in others)
    pauses = await freezes.pauses(ledger)
    if incident := pauses.pausing(as_one_effect(related.actions.get(key), undo, related, states)):
        return f"incident {incident} is paused"
    return "undos are frozen" if pauses.pause(None) else None
