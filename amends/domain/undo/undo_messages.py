"""Undo messages: how they are extracted from agents' events, and how a reported undo is applied."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime

from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.errors import storable_text
from amends.domain.events import models
from amends.domain.events.models import CallAsked, Event, Status
from amends.domain.undo.decisions import CLOSED, QUEUED, UNDONE, Closed, Decision, Request
from amends.domain.values.digests import short_digest
from amends.domain.values.frozen import Frozen


class UndoMessage(Frozen):
    """What an event says apart from reporting an action. The fields in use depend on `kind`.

    `request` asks to undo `action_id`, or without one, every action of `call_id` up to `ts`.
    `report` gives the `outcome` of an undo of `action_id`.
    `undoer` says that `action_id` undid another action. It counts once `action_id` is committed.
    `proposal` asks amends to run `action_id`.
    `question` asks about the writes of `call_id`, and changes nothing.
    """

    kind: Literal["request", "report", "undoer", "proposal", "question"]
    id: str
    received: AwareDatetime
    tenant_id: str
    action_id: str | None = None
    call_id: str | None = None
    ts: AwareDatetime | None = None
    outcome: Literal[Closed, "failed"] | None = None
    by: str | None = None
    ref: str | None = None
    note: str | None = None
    turn: str | None = None
    question: CallAsked | None = None
    place: int = 0

    @property
    def description(self) -> str:
        ref = f" (ref {self.ref})" if self.ref else ""
        return f"reported as {self.outcome} by {self.by or 'an agent'}{ref}"

    def as_request(self) -> Request:
        fields = {"ts": self.ts, "by": self.by, "call_id": self.call_id, "note": self.note}
        return Request(id=self.id, at=self.received).replace(**fields)


def undo_messages_in(event: Event, place: str, received: datetime) -> Iterator[UndoMessage]:
    def message(kind: str, identity: object, **fields: object) -> UndoMessage:
        digest = short_digest([kind, identity])[:16]
        fields["action_id"] = None if isinstance(event, CallAsked) else event.action_id
        header = {"kind": kind, "id": digest, "received": received, "tenant_id": event.tenant_id}
        return UndoMessage.model_validate(header | fields)

    if isinstance(event, CallAsked):
        known = CallAsked(**vars(event))  # Drops the event's unknown fields.
        yield message(
            "question", place, call_id=event.call_id, turn=event.amends_turn, question=known
        )
        return
    if isinstance(event, models.UndoRequested):
        note = event.reason and storable_text(event.reason)
        asked = {"call_id": event.call_id, "ts": event.ts or received, "note": note}
        request_id = event.request_id or place
        yield message("request", request_id, by=event.by, turn=event.amends_turn, **asked)
        return
    if isinstance(event, models.UndoReported):
        # With no ref and no time, a resent report looks like a new one, and is treated as new.
        identity = [event.outcome, event.ref, event.ts] if event.ref or event.ts else place
        yield message("report", identity, outcome=event.outcome, by=event.by, ref=event.ref)
        return
    if event.type == "action.proposed":
        yield message("proposal", event.action_id)
    if event.undo and event.undo.state in CLOSED:
        state, by, ref = event.undo.state, event.undo.by, event.undo.ref
        yield message("report", [state, ref, None], outcome=state, by=by, ref=ref)
    if isinstance(event, models.ActionRecorded) and (event.undoes or event.undoes_ref):
        yield message("undoer", event.action_id, call_id=event.call_id, outcome="reversed")


def apply_report(
    undo: Decision,
    report: UndoMessage,
    action: Action | None,
    now: datetime,
    duplicates: Iterable[Decision] = (),
) -> Decision | None:
    """Apply a reported undo. A report that was already applied changes nothing."""
    if report.id in undo.heard or report.outcome is None:
        return None
    undo = undo.replace(heard=(*undo.heard, report.id))
    if report.outcome == "failed":
        return _apply_failure(undo, report, now)
    disputed = [d for d in duplicates if d.has_wrong_amount and d.state not in UNDONE]
    if disputed and undo.state not in UNDONE:  # A report gives no amount.
        is_known = report.ref in (None, undo.ref, *(each.ref for each in disputed))
        return _note(undo if is_known else undo.with_other_undos(report.ref), report)
    return _apply_success(undo, report, report.outcome, action, now)


def _apply_success(
    undo: Decision, report: UndoMessage, outcome: Closed, action: Action | None, now: datetime
) -> Decision | None:
    if report.ref in undo.dead_refs:
        # This is usually a late report of the undo that bounced. But if the ref failed without ever
        # closing the action, it may have been retried with success, so a person must check.
        in_use = undo.round == 1 and undo.state not in UNDONE and report.place > undo.bounced_at
        return _note(undo.with_other_undos(report.ref) if in_use else undo, report)
    is_another = bool(undo.ref) and report.ref not in (None, undo.ref)
    if undo.has_wrong_amount and undo.state not in UNDONE:  # A report gives no amount.
        return _note(undo.with_other_undos(report.ref) if is_another else undo, report)
    if undo.state in ("none", "requested", "running", "unknown", "orphaned"):
        if report.place < undo.bounced_at:  # It preceded a failure that we happened to read first.
            if undo.state == "running" or undo.in_doubt:
                return _note(undo, report)  # It says nothing about our own attempt.
            detail = f"{report.description}, and then as failed"
            return bounce(undo, report.ref, detail, now, by=report.by)
        closed = (undo.with_other_undos(undo.ref) if is_another else undo).replace(
            ref=report.ref or undo.ref, rested_on=_reported_status(report, undo, action), cause=None
        )
        detail = report.description
        return closed.next_decision("reported", outcome, now, "reported", detail, by=report.by)
    if undo.state not in UNDONE:
        return _note(undo.with_other_undos(report.ref), report)
    if is_another and (undo.attempt or undo.reason == "same_effect"):
        twice = f"it was {undo.state} (ref {undo.ref}), and also {report.description}"
        both = undo.with_other_undos(undo.ref, report.ref)
        return both.next_decision("reported", "review", now, "undone_twice", twice, by=report.by)
    is_on_record = report.ref in (None, undo.ref)
    return _note(undo if is_on_record else undo.with_other_undos(report.ref), report)


def _apply_failure(undo: Decision, report: UndoMessage, now: datetime) -> Decision | None:
    is_new = not (report.ref in undo.dead_refs or _is_stale(report, undo))
    # The approval also lists the other undos of duplicates.
    others = (*undo.said_refs, *(undo.approval.seen if undo.approval else ()))
    fails_current, is_another = _fails_current_undo(report, undo, is_new), report.ref in others
    failed_ref = _match_other_undo(report, undo) if is_new and not fails_current else report.ref
    said_refs = tuple(ref for ref in undo.said_refs if ref != failed_ref)
    undo = undo.replace(said_refs=said_refs, bounced_at=max(undo.bounced_at, report.place))

    if fails_current:
        detail = report.description
        if undo.ref and report.ref not in (None, undo.ref):  # Perhaps our undo, by another ref.
            detail += f", but the undo on record has ref {undo.ref}, and may still be in effect"
            undo = undo.with_other_undos(undo.ref)
        elif is_another and not undo.ref and undo.reason is None:
            detail += ", but the compensator's own undo gave no ref, and may still be in effect"
            undo = undo.with_other_undos(None)
        return bounce(undo, report.ref, detail, now, by=report.by)
    if report.ref and report.ref not in undo.dead_refs:
        # Remember the ref: a retry may be answered with it, or its success may be reported late.
        undo = undo.replace(dead_refs=(*undo.dead_refs, report.ref))
    return _note(undo, report)


def _fails_current_undo(failure: UndoMessage, undo: Decision, is_new: bool) -> bool:
    """Whether to treat a failure report as being about the undo on record or in progress."""
    if undo.state not in (*UNDONE, "running", "unknown"):
        return False
    if failure.ref and failure.ref == undo.ref:
        return True
    is_known_as_another = failure.ref in undo.said_refs
    if undo.state in UNDONE:  # A person's `done` has no ref, and may mean that other undo.
        return is_new or (is_known_as_another and not undo.ref)
    return is_new and not is_known_as_another


def _match_other_undo(failure: UndoMessage, undo: Decision) -> str | None:
    """Return the entry of `said_refs` that failed. If a ref is missing, exactly one must fit."""
    if failure.ref in undo.said_refs:
        return failure.ref
    # After an earlier failure, a report with no ref may only be a repeat of that failure.
    may_be_any = not (failure.ref or undo.bounced_at or undo.dead_refs)
    matches = [ref for ref in undo.said_refs if may_be_any or (failure.ref and not ref)]
    return matches[0] if len(matches) == 1 else None


def _note(undo: Decision, report: UndoMessage) -> Decision | None:
    """Record a report without changing the state. A review item shows it in its detail."""
    if len(undo.heard) > bounds.REPORTS_NOTED:
        return None
    detail = f"{undo.detail}; {report.description}" if undo.state in QUEUED else undo.detail
    return undo.annotate(detail=detail)


def _is_stale(failure: UndoMessage, undo: Decision) -> bool:
    """Whether a failure predates the current undo. A duplicate's report may be applied late."""
    if undo.bounced_at and failure.place <= undo.bounced_at:
        return True
    if not (undo.request and undo.request.may_call_provider and undo.attempt):
        return False
    of_duplicate = failure.action_id != undo.action_id
    return of_duplicate and failure.received < undo.request.at and not undo.in_doubt


def bounce(
    undo: Decision, ref: str | None, detail: str, now: datetime, by: str | None = None
) -> Decision:
    """Mark the undo as failed after all. The next attempt starts a new round, with a new key."""
    dead = tuple(dict.fromkeys(filter(None, (*undo.dead_refs, undo.ref, ref))))
    approval = undo.approval and undo.approval.replace(seen=())
    reset = {"round": undo.round + 1, "dead_refs": dead, "approval": approval}
    reset |= {"ref": None, "amount": None}
    return undo.next_decision("reported", "failed", now, "did_not_hold", detail, by=by, **reset)


def reopen_mismatched(
    undo: Decision, report: UndoMessage, meant: Key, now: datetime
) -> Decision | None:
    """Reopen an action whose undoer turns out to have undone a later action, reported late."""
    if (undo.reason, undo.ref) != ("reported", report.ref) or report.id not in undo.heard:
        return None
    detail = f"it was marked as undone, but {report.action_id} actually undid {meant.action_id}"
    return undo.next_decision("reopened", "review", now, "changed", detail)


def _reported_status(report: UndoMessage, undo: Decision, action: Action | None) -> Status | None:
    """Return `rested_on`: the status that the report was about, however late it is read."""
    # A cancellation, or any report about a proposal, is about a held action unless a commit came
    # first in the log.
    if report.outcome != "cancelled" and not (undo.run and action):
        return action.status if action and report.outcome == "recorded" else None
    committed_at = action.committed_place if action else None
    return "committed" if committed_at is not None and committed_at <= report.place else "held"
