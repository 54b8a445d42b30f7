"""Queries by action id: the action's fields, its undo status and its timeline."""

import asyncio
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from typing_extensions import TypedDict

from amends.app.gate import freezes
from amends.app.gate.proposals import Countdown, make_countdown
from amends.app.queries import scopes
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.queries.rows import ActionFields, ActionRow, action_fields, action_row
from amends.app.review.review_queue import ReviewItem, build_items
from amends.app.review.waiting_undos import WaitingUndo, waiting_for
from amends.app.wiring import Ledger
from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.selection import IdListRow
from amends.domain.events.models import Id
from amends.domain.review import corrections
from amends.domain.undo.decisions import CLOSED, QUEUED, Decision, State, Undos
from amends.domain.undo.duplicates import merge_duplicates
from amends.domain.undo.promises import Standing, promise_of_action, status_of
from amends.domain.undo.triage import rule_on
from amends.projections.queries import actions, related_actions
from amends.projections.queries import undos as undo_queries

_MOST_MENTIONS = 10


class TimelineEntry(TypedDict):
    at: datetime
    event: str
    state: str | None  # A report's status, or a decision's undo state.
    reason: str | None
    detail: str | None
    by: str | None
    ref: str | None
    amount: Decimal | None
    params: dict[str, Any] | None  # The compensator params that a person gave or approved.


class ActionDetails(TypedDict):
    action_id: str
    tenant_id: str
    action: ActionFields | None  # None if its undo was requested but no report has arrived.
    undo_state: State
    seq: int  # Increases with each decision about the action.
    reason: str | None
    detail: str | None
    promise: str
    countdown: Countdown | None  # Set for a proposal that is still held.
    review: ReviewItem | None  # Set while the action is in the review queue.
    waiting: list[WaitingUndo]  # While it is in that queue, the undos that wait for it.
    mentioned: list[ActionRow]  # The other actions that `detail` names.
    timeline: list[TimelineEntry]
    as_of: AsOf


class UndoStatuses(TypedDict):
    undos: list[Standing]
    as_of: AsOf


async def list_undo_statuses(ledger: Ledger, keys: Sequence[Key]) -> UndoStatuses:
    """Return undo statuses to an agent, revealing nothing about actions with no decision."""
    as_of = await try_catch_up(ledger)
    related, undos = await related_actions.load(ledger.database, keys, ledger.catalog)
    hidden, now = RelatedActions(()), datetime.now(UTC)
    statuses = [
        status_of(key, undos, related if undos[key].seq else hidden, ledger.policy, now)
        for key in keys
    ]
    return {"undos": statuses, "as_of": as_of}


async def show(ledger: Ledger, action_id: Id, tenant_id: Id | None = None) -> ActionDetails:
    """Show one action, its undo status, whether it can still be undone, and its timeline."""
    as_of = await try_catch_up(ledger)
    [key] = await scopes.resolve(ledger, [IdListRow(action_id, tenant_id)], [])
    (related, undos), decisions, reports = await asyncio.gather(
        related_actions.load(ledger.database, [key], ledger.catalog),
        undo_queries.history(ledger.database, key),
        actions.load_reports(ledger.database, key),
    )
    action, undo = related.actions.get(key), undos[key]

    timeline = [
        TimelineEntry(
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
        TimelineEntry(
            at=at,
            event=d.event,
            state=d.state,
            reason=d.reason,
            detail=d.detail,
            by=d.by,
            ref=d.ref,
            amount=d.amount,
            params=(corrections.person_params(d) or None) if d.state == "requested" else None,
        )
        for at, d in decisions
        if not _is_status_poll(d) or d.seq == undo.seq  # Polls repeat, so show only a current one.
    ]
    review_items = await build_items(ledger, [key], related, undos) if undo.state in QUEUED else []
    detail = await _explain_wait(ledger, key, related, undos) or undo.detail
    return {
        "action_id": key.action_id,
        "tenant_id": key.tenant_id,
        "action": action_fields(action),
        "undo_state": undo.state,
        "seq": undo.seq,
        "reason": undo.reason,
        "detail": detail,
        "promise": promise_of_action(key, related, undos, ledger.policy, datetime.now(UTC)).words,
        "countdown": await _load_countdown(ledger, action, undo),
        "review": review_items[0] if review_items else None,
        "waiting": await waiting_for(ledger, key, related, undos) if review_items else [],
        "mentioned": await _load_mentioned(
            ledger, key, detail or "", [*related.actions], undo.cause
        ),
        "timeline": sorted(timeline, key=lambda entry: entry["at"]),
        "as_of": as_of,
    }


async def _load_mentioned(
    ledger: Ledger, key: Key, detail: str, related: Sequence[Key], cause: str | None
) -> list[ActionRow]:
    """A stored detail is only text, so each of its words is tried as an id."""
    words = [cause, *re.findall(r"(\S+?)[,:;]?(?=\s|$)", detail)]
    words += [name for _, name in related if " " in name and name in detail]
    keys = [Key(key.tenant_id, word) for word in dict.fromkeys(words) if word]
    found, undos = await actions.load_with_undos(ledger.database, keys)
    others = [other for other in keys if other in found and other != key]
    return [action_row(found[other], undos[other]) for other in others[:_MOST_MENTIONS]]


def _is_status_poll(decision: Decision) -> bool:
    is_waiting = decision.attempt is not None and decision.attempt.waiting_since is not None
    return decision.event == "checked" or (is_waiting and decision.event in ("started", "waiting"))


async def _load_countdown(
    ledger: Ledger, action: Action | None, undo: Decision
) -> Countdown | None:
    if not (action and action.status == "held" and undo.run) or undo.state in CLOSED:
        return None
    rules = (await ledger.gate.controls_log.current()).rules
    return None if undo.run.phase == "reserved" else make_countdown(undo, undo.run, rules)


async def _explain_wait(
    ledger: Ledger, key: Key, related: RelatedActions, undos: Undos
) -> str | None:
    if (undo := undos[key]).state != "requested":
        return None
    ruling = rule_on([key], related, undos, ledger.policy, datetime.now(UTC))[key]
    if ruling.step == "wait":
        return ruling.detail or "no report of it has arrived, or retention has removed it"
    if blockers := sorted(ruling.waits_for)[:5]:
        return "it waits for " + ", ".join(f"{k.action_id} ({undos[k].state})" for k in blockers)
    pauses = await freezes.load_pauses(ledger)
    merged = merge_duplicates(related.actions.get(key), undo, related, undos)
    if incident := pauses.pausing_incident(merged):
        return f"incident {incident} is paused"
    return "undos are frozen" if pauses.manual_pause(None) else None
