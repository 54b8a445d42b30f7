"""Attempts to run a compensator: how one starts, and what its answer means."""

import hashlib
import zlib
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.catalog.model import Tool
from amends.domain.undo import retry_safety
from amends.domain.undo.compensation import Undone, Verb
from amends.domain.undo.decisions import UNDONE, Attempt, Correction, Decision, KeyUse, State
from amends.domain.undo.duplicates import covers
from amends.domain.undo.undo_messages import bounce
from amends.domain.values import exact_json

# How long an undo waits for a target that is still on its way, such as a bank debit.
_MAX_TARGET_WAIT = timedelta(days=30)

_OUTCOMES: dict[Verb, Undone] = {
    "cancel": "cancelled",
    "reverse": "reversed",
    "compensate": "compensated",
}


@dataclass(frozen=True)
class Answer:
    """How an attempt ended. Any but `done`, `accepted` and `unknown` surely changed nothing."""

    kind: Literal["done", "accepted", "busy", "waiting", "superseded", "failed", "unknown"]
    detail: str | None = None
    reason: str | None = None
    outcome: Undone | None = None
    ref: str | None = None
    amount: Decimal | None = None
    retry_after: timedelta | None = None
    result: Any = None
    read_key: bool | None = None  # Whether the call had read its key by then, if anyone saw.


def start(
    undo: Decision,
    action: Action,
    verb: Verb,
    tool: Tool,
    now: datetime,
    round_: int = 1,
    correction: Correction | None = None,
) -> Decision:
    """Claim the next attempt. The compensator is called only once this decision has counted.

    `round_` is the highest among its twins, so that it takes no key that one of them has used up.
    """
    round_ = undo.round if undo.in_doubt else max(undo.round, round_)
    previous = undo.attempt
    if previous and (previous.round, previous.verb) != (round_, verb):
        previous = None
    ongoing = previous if undo.state == "running" else None
    was_deferred = ongoing and (ongoing.busy_since or ongoing.phase == "waiting")
    number = previous.number + (not was_deferred) if previous else 1
    attempt = Attempt(
        number=number,
        last=ongoing.last if ongoing else number + bounds.ATTEMPTS - 1,
        round=round_,
        verb=verb,
        key=previous.key if previous else idempotency_key(action, verb, round_),
        status=action.status,
        phase="calling",
        until=now + tool.timeout * (3 if tool.inspect else 1),
        doubt=previous.doubt if previous else False,
        busy_since=ongoing.busy_since if ongoing else None,
        waiting_since=ongoing.waiting_since if ongoing else None,
        key_used_at=(previous.key_used_at or undo.first_asked) if previous else now,
        key_was_read=previous.key_was_read if previous else None,
        was_accepted=bool(previous and (previous.was_accepted or previous.phase == "accepted")),
        correction=correction,
    )
    detail = f"attempt {attempt.number} to {verb} it"
    changes = {"round": round_, "attempt": attempt, "may_have_run": undo.may_have_run + 1}
    return undo.next_decision("started", "running", now, None, detail, **changes)


def note_key_read(undo: Decision, attempt: Attempt) -> Decision | None:
    """Put on record that a call which is still out has read its key, in case its worker dies."""
    if undo.state != "running" or undo.attempt != attempt:
        return None
    detail, read = "the compensator has read its key", attempt.replace(key_was_read=True)
    return undo.next_decision("noted", "running", undo.at, None, detail, attempt=read)


def is_same_lease(current: KeyUse | None, leased: KeyUse) -> bool:
    """Whether nothing has followed a claim, but for notes that its call read the key, or that an
    earlier call was accepted."""
    if current is None:
        return False
    leased = leased.replace(was_accepted=current.was_accepted)
    return current in (leased, leased.replace(key_was_read=True))


def key_use_after(use: KeyUse, answer: Answer) -> dict[str, Any]:
    """The fields of a KeyUse after an answer. One call in doubt without the key spoils them all."""
    was_read = use.key_was_read
    if answer.kind in ("unknown", "accepted", "done") and answer.read_key is not None:
        was_read = answer.read_key and was_read is not False
    return {"key_was_read": was_read, "was_accepted": use.was_accepted or answer.kind == "accepted"}


def taken(duplicate: Decision, action: Action) -> bool:
    """Whether the action's effect is being undone, or may have been, under its twin's id."""
    return duplicate.state in ("running", "unknown") or covers(duplicate, action)


def withdraw(lease: Decision, before: Decision, why: str, now: datetime) -> Decision:
    """Give up a claimed attempt without making it."""
    as_before = {"attempt": before.attempt, "may_have_run": before.may_have_run}
    return lease.next_decision("withdrawn", before.state, now, None, why, **as_before)


def stand_back(lease: Decision, before: Decision, now: datetime) -> Decision:
    """Leave the effect to a twin that was claimed at the same time."""
    released = withdraw(lease, before, "the same effect is being undone under another id", now)
    state = {"state": "unknown", "reason": "same_effect"} if before.in_doubt else {}
    return released.replace(**{"state": "requested"} | state)


def give_way(
    undo: Decision, blockers: Iterable[Decision], duplicates: Container[Key], now: datetime
) -> Decision | None:
    """An undo that is blocked between two attempts stops running, if the wait may be long.

    Any blocker that is not running may need a person. A twin that is pausing too waits for it.
    """

    def may_wait_long(other: Decision) -> bool:
        is_pausing = other.attempt is not None and other.attempt.is_between_calls
        return other.state != "running" or (is_pausing and other.key in duplicates)

    if undo.state != "running" or not (blocker := next(filter(may_wait_long, blockers), None)):
        return None
    detail = f"{blocker.action_id} has to be settled first"
    if undo.in_doubt:
        detail = f"an attempt may have taken effect, and {detail}"
        return undo.next_decision("decided", "unknown", now, "in_doubt", detail)
    return undo.next_decision("withdrawn", "requested", now, None, detail)


def idempotency_key(action: Action, verb: Literal[Verb, "execute"], round_: int) -> str:
    # Two actions may share a key and differ in args. They are two effects, and a provider that
    # got one key for both would answer the second undo from its memory of the first.
    effect = [action.idempotency_key, action.args] if action.idempotency_key else action.action_id
    parts = [action.tenant_id, action.tool, verb, effect, action.external_ref, round_]
    return hashlib.sha256(exact_json.dumps(parts, sort_keys=True)).hexdigest()[:32]


def judge_attempt(
    undo: Decision, attempt: Attempt, answer: Answer, tool: Tool, patience: timedelta, now: datetime
) -> Decision | None:
    """What follows from the answer to `attempt`, given that the undo now stands at `undo`."""
    if undo.state != "running" or not is_same_lease(undo.attempt, attempt):
        return _judge_late(undo, attempt, answer, tool, now)
    if answer.ref in undo.dead_refs:  # The provider repeats the answer that it stored for the key.
        return bounce(undo, None, f"{answer.ref} was made, and reported as failed", now)
    if answer.kind == "done":
        return finish(undo, attempt, answer, tool, now)

    if undo.attempt and undo.attempt.was_accepted:
        attempt = attempt.replace(was_accepted=True)
        answer = replace(answer, ref=answer.ref or undo.ref)
    attempt = attempt.replace(**key_use_after(attempt, answer))
    doubt = attempt.doubt or answer.kind == "unknown"
    changed_nothing = answer.kind in ("failed", "busy", "waiting", "superseded")

    def step(state: State, reason: str | None, phase: dict[str, Any], **changes: Any) -> Decision:
        changes["attempt"] = attempt.replace(**{"doubt": doubt, "busy_since": None} | phase)
        changes["may_have_run"] = undo.may_have_run - changed_nothing
        return undo.next_decision(answer.kind, state, now, reason, answer.detail, **changes)

    def give_up(state_if_no_effect: State, reason: str) -> Decision:
        if doubt:
            return step("unknown", reason, {})
        return step(state_if_no_effect, reason, {}, round=undo.round + 1)

    if answer.kind == "accepted":
        # The days that it waited for its target do not count against the provider.
        since = undo.request.at if undo.request and not attempt.waiting_since else now
        until = tool.deadline.after(since)
        phase = {"phase": "accepted", "until": until}
        return step("running", None, phase, ref=answer.ref, amount=answer.amount)
    if answer.kind == "superseded":
        return give_up("review", "superseded")
    if answer.kind == "waiting":
        since = attempt.waiting_since or now
        if now >= since + _MAX_TARGET_WAIT:
            return give_up("failed", "busy")
        phase = {"phase": "waiting", "until": now + poll_pause(now - since), "waiting_since": since}
        # A read that failed days ago must not count against the next one.
        return step("running", None, phase | {"last": attempt.number + bounds.ATTEMPTS - 1})
    if answer.kind == "busy":
        since = attempt.busy_since or now
        if not (retry_at := busy_retry_at(undo, answer.retry_after, since, since + patience, now)):
            return give_up("failed", "busy")
        return step("running", None, {"phase": "pausing", "until": retry_at, "busy_since": since})
    is_harmless = not doubt or retry_safety.used_key(attempt, tool, tool.undo)
    if attempt.number < attempt.last and is_harmless:
        until = now + _jittered(bounds.RETRY_PAUSE, undo)
        return step("running", None, {"phase": "pausing", "until": until})
    return give_up("failed", answer.reason or ("in_doubt" if doubt else "declined"))


def due(attempt: Attempt) -> datetime:
    """When to look again at an attempt that this process is not making."""
    return attempt.until + (bounds.LEASE_GRACE if attempt.phase == "calling" else timedelta())


def overdue(
    undo: Decision, attempt: Attempt, tool: Tool, patience: timedelta, now: datetime
) -> Decision | None:
    """Judge a call or an accepted undo whose time ran out with no result."""
    if attempt.phase == "calling":
        lost = Answer("unknown", "the worker that started the attempt recorded no result")
        return judge_attempt(undo, attempt, lost, tool, patience, now)
    detail = "the provider accepted the undo, and had not confirmed it by the deadline"
    after = attempt.replace(doubt=True)
    return undo.next_decision("unknown", "unknown", now, "not_confirmed", detail, attempt=after)


def finish(undo: Decision, attempt: Attempt, answer: Answer, tool: Tool, now: datetime) -> Decision:
    outcome = answer.outcome or _OUTCOMES[attempt.verb]
    was_only_held = outcome == "cancelled" or (attempt.verb, outcome) == ("cancel", "compensated")
    first_check = tool.recheck and now + min(tool.recheck, bounds.RECHECK_PAUSES[0])
    return undo.next_decision(
        "finished",
        outcome,
        now,
        detail=answer.detail,
        by=undo.request and undo.request.by,
        attempt=attempt,
        rested_on=attempt.status if was_only_held else "committed",
        ref=answer.ref,
        amount=answer.amount,
        check_at=first_check if first_check and outcome != "cancelled" else None,
    )


def busy_retry_at(
    undo: Decision, retry_after: timedelta | None, since: datetime, end: datetime, now: datetime
) -> datetime | None:
    """When to try a busy provider again, or None if that would be after the `end` of patience."""
    earliest = now + max(retry_after or timedelta(), bounds.RETRY_PAUSE)
    # Unless told how long, pause for as long again as it has been busy.
    backoff = min(max(bounds.BUSY_PAUSE, now - since), bounds.LONGEST_BUSY_PAUSE)
    pause = earliest - now if retry_after else backoff
    return min(now + _jittered(pause, undo), end) if earliest <= end else None


def poll_pause(waited: timedelta) -> timedelta:
    """Half as long again as the wait so far, so that a wait of weeks takes few reads."""
    shortest, longest = bounds.POLL_PAUSES
    return min(max(waited / 2, shortest), longest)


def _jittered(pause: timedelta, undo: Decision) -> timedelta:
    """Up to a quarter longer, so that undos which failed together do not come back together."""
    return pause * (1 + zlib.crc32(ascii((undo.key, undo.seq)).encode()) / 2**34)


def _judge_late(
    undo: Decision, attempt: Attempt, answer: Answer, tool: Tool, now: datetime
) -> Decision | None:
    """The undo moved on while the call was out. Only what may have taken effect still matters."""
    if undo.reason == "undone_twice" or answer.ref in undo.dead_refs:
        return None
    if attempt.round < undo.round:
        return _judge_earlier_round(undo, attempt, answer, now)
    if answer.kind == "accepted":
        return _judge_late_acceptance(undo, attempt, answer, tool, now)
    if answer.kind != "done":
        return None
    if undo.state not in UNDONE:
        return finish(undo, attempt, answer, tool, now)
    same_key = undo.reason is None and undo.attempt is not None and undo.attempt.key == attempt.key
    if same_key or (answer.ref is not None and answer.ref == undo.ref):
        return None
    detail = (
        f"it was {undo.state} elsewhere (ref {undo.ref or 'not given'}), and then "
        f"the compensator succeeded too (ref {answer.ref or 'not given'})"
    )
    both = undo.with_other_undos(undo.ref, answer.ref)
    return both.next_decision("finished", "review", now, "undone_twice", detail)


def _judge_late_acceptance(
    undo: Decision, attempt: Attempt, answer: Answer, tool: Tool, now: datetime
) -> Decision | None:
    """The provider is working on it, though `inspect` may say for days that it is not undone."""
    latest = undo.current_attempt
    if undo.state in UNDONE or not latest or latest.key != attempt.key:
        return None
    latest = latest.replace(was_accepted=True)
    if undo.state == "unknown" or (undo.state == "running" and latest.is_between_calls):
        latest = latest.replace(phase="accepted", until=tool.deadline.after(now))
    known = {"ref": undo.ref or answer.ref, "amount": undo.amount or answer.amount}
    updated = undo.replace(attempt=latest, **known)
    return None if updated == undo else updated.annotate()


def _judge_earlier_round(
    undo: Decision, attempt: Attempt, answer: Answer, now: datetime
) -> Decision | None:
    """A report that an undo did not hold came before this answer, and may be about another."""
    if answer.kind not in ("done", "accepted", "unknown") or undo.reason == "changed":
        return None
    result = "succeeded" if answer.kind == "done" else "may have succeeded"
    detail = f"an undo was reported as failed, and then an earlier call {result}"
    if undo.state in (*UNDONE, "running") or undo.in_doubt:
        both = undo.with_other_undos(undo.ref, answer.ref)
        return both.next_decision("unknown", "review", now, "undone_twice", detail)
    in_doubt = attempt.replace(doubt=True, **key_use_after(attempt, answer))
    restored = {"round": attempt.round, "attempt": in_doubt}
    return undo.next_decision("unknown", "unknown", now, "in_doubt", detail, **restored)
