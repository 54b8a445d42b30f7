"""Attempts to run a compensator: how one starts, and what its answer means."""

import hashlib
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from amends.ledger import exact_json, limits
from amends.ledger.actions import Action
from amends.ledger.catalog import Tool
from amends.ledger.compensation import Undone, Verb
from amends.ledger.decisions import UNDONE, Attempt, Decision, State
from amends.ledger.triage import covers

_OUTCOMES: dict[Verb, Undone] = {
    "cancel": "cancelled",
    "reverse": "reversed",
    "compensate": "compensated",
}


@dataclass(frozen=True)
class Answer:
    """How an attempt ended. Only `failed`, `busy` and `superseded` surely changed nothing."""

    kind: Literal["done", "accepted", "busy", "superseded", "failed", "unknown"]
    detail: str | None = None
    reason: str | None = None
    outcome: Undone | None = None
    ref: str | None = None
    amount: Decimal | None = None
    retry_after: timedelta | None = None


def start(undo: Decision, action: Action, verb: Verb, tool: Tool, now: datetime) -> Decision:
    """Claim the next attempt. The compensator is called only once this decision has counted."""
    last = undo.attempt
    if last and last.verb != verb and last.doubt:
        detail = (
            f"an attempt to {last.verb} it may have taken effect, and it is now {action.status}"
        )
        return undo.then("decided", "unknown", now, "changed", detail)
    if last and last.verb != verb:
        last = None
    attempt = Attempt(
        number=(last.number + (last.busy_since is None)) if last else 1,
        verb=verb,
        key=last.key if last else idempotency_key(action, verb, undo.round),
        status=action.status,
        phase="calling",
        until=now + tool.timeout * (3 if tool.inspect else 1),
        doubt=last.doubt if last else False,
        busy_since=last.busy_since if last else None,
    )
    detail = f"attempt {attempt.number} to {verb} it"
    return undo.then("started", "running", now, detail=detail, attempt=attempt)


def taken(twin: Decision, action: Action) -> bool:
    """Whether the action's effect is being undone, or may have been, under its twin's id."""
    return twin.state in ("running", "unknown") or covers(twin, action)


def stand_back(undo: Decision, now: datetime) -> Decision:
    """Give up a claimed attempt without making it."""
    detail = "the same effect is being undone under another id"
    if undo.attempt and undo.attempt.doubt:
        return undo.then("decided", "unknown", now, "same_effect", detail)
    return undo.then("yielded", "requested", now, detail=detail, attempt=None)


def idempotency_key(action: Action, verb: Verb, round_: int) -> str:
    # Two actions may share a key and differ in args. They are two effects, and a provider that
    # got one key for both would answer the second undo from its memory of the first.
    effect = [action.idempotency_key, action.args] if action.idempotency_key else action.action_id
    parts = [action.tenant_id, action.tool, verb, effect, action.external_ref, round_]
    return hashlib.sha256(exact_json.dumps(parts, sort_keys=True)).hexdigest()[:32]


def params(action: Action, tool: Tool) -> dict[str, Any]:
    given = dict((action.inverse or {}).get("params") or {})
    if tool.correction and (message := tool.correction.fill(action.as_dict())):
        given["message"] = message
    return given


def judge_attempt(
    undo: Decision, attempt: Attempt, answer: Answer, tool: Tool, patience: timedelta, now: datetime
) -> Decision | None:
    """What follows from the answer to `attempt`, given that the undo now stands at `undo`."""
    if undo.state != "running" or undo.attempt != attempt:
        return _judge_late(undo, attempt, answer, now)
    if answer.kind == "done":
        return _finish(undo, attempt, answer, now)

    doubt = attempt.doubt or answer.kind == "unknown"

    def go_on(phase: str, until: datetime, busy_since: datetime | None = None) -> Decision:
        changes = {"phase": phase, "until": until, "doubt": doubt, "busy_since": busy_since}
        after = attempt.model_copy(update=changes)
        return undo.then(answer.kind, "running", now, detail=answer.detail, attempt=after)

    def give_up(if_sure: State, reason: str) -> Decision:
        after = attempt.model_copy(update={"doubt": doubt})
        state = "unknown" if doubt else if_sure
        return undo.then(answer.kind, state, now, reason, answer.detail, attempt=after)

    if answer.kind == "accepted":
        return go_on("accepted", tool.deadline.after(undo.first_asked or now))
    if answer.kind == "superseded":
        return give_up("review", "superseded")
    if answer.kind == "busy":
        since = attempt.busy_since or now
        # Unless told how long, pause for as long again as it has been busy.
        pause = answer.retry_after or max(limits.BUSY_PAUSE, now - since)
        until = now + max(pause, limits.RETRY_PAUSE)
        return (
            go_on("pausing", until, since)
            if until <= since + patience
            else give_up("failed", "busy")
        )
    if attempt.number < limits.ATTEMPTS and (tool.idempotent or not doubt):
        return go_on("pausing", now + limits.RETRY_PAUSE)
    return give_up("failed", answer.reason or ("in_doubt" if doubt else "declined"))


def due(attempt: Attempt) -> datetime:
    """When to look again at an attempt that this process is not making."""
    return attempt.until + (limits.LEASE_GRACE if attempt.phase == "calling" else timedelta())


def overdue(
    undo: Decision, attempt: Attempt, tool: Tool, patience: timedelta, now: datetime
) -> Decision | None:
    """Judge a call or an accepted undo whose time ran out with no result."""
    if attempt.phase == "calling":
        lost = Answer("unknown", "the worker that started the attempt recorded no result")
        return judge_attempt(undo, attempt, lost, tool, patience, now)
    detail = "the provider accepted the undo, and had not confirmed it by the deadline"
    after = attempt.model_copy(update={"doubt": True})
    return undo.then("unknown", "unknown", now, "not_confirmed", detail, attempt=after)


def _finish(undo: Decision, attempt: Attempt, answer: Answer, now: datetime) -> Decision:
    return undo.then(
        "finished",
        answer.outcome or _OUTCOMES[attempt.verb],
        now,
        detail=answer.detail,
        by=undo.request and undo.request.by,
        attempt=attempt,
        rested_on=attempt.status,
        ref=answer.ref,
        amount=answer.amount,
    )


def _judge_late(undo: Decision, attempt: Attempt, answer: Answer, now: datetime) -> Decision | None:
    """The undo moved on while the call was out. Only a success still matters."""
    if answer.kind != "done" or undo.reason in ("did_not_hold", "undone_twice"):
        return None
    if undo.state not in UNDONE:
        return _finish(undo, attempt, answer, now)
    same_key = undo.reason is None and undo.attempt is not None and undo.attempt.key == attempt.key
    if same_key or (answer.ref is not None and answer.ref == undo.ref):
        return None
    detail = (
        f"it was {undo.state} elsewhere (ref {undo.ref or 'not given'}), and then "
        f"the compensator succeeded too (ref {answer.ref or 'not given'})"
    )
    return undo.then("finished", "review", now, "undone_twice", detail)
