"""Attempts to run a compensator: how an attempt starts, and what follows from its answer."""

import zlib
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.catalog.model import BUILT_IN, Tool
from amends.domain.review import corrections
from amends.domain.undo import retry_safety
from amends.domain.undo.compensation import Undone, Verb
from amends.domain.undo.decisions import UNDONE, Attempt, Correction, Decision, KeyUse, State
from amends.domain.undo.duplicates import covers
from amends.domain.undo.undo_messages import bounce
from amends.domain.values.digests import short_digest
from amends.domain.values.money import amount_in

# How long to wait for a target that cannot be undone yet, such as a pending bank debit.
_MAX_TARGET_WAIT = timedelta(days=30)

_OUTCOMES: dict[Verb, Undone] = {
    "cancel": "cancelled",
    "reverse": "reversed",
    "compensate": "compensated",
}


@dataclass(frozen=True)
class Answer:
    """How an attempt ended. Only `done`, `accepted` and `unknown` may have changed anything."""

    kind: Literal["done", "accepted", "busy", "waiting", "superseded", "failed", "unknown"]
    detail: str | None = None
    reason: str | None = None
    outcome: Undone | None = None
    ref: str | None = None
    amount: Decimal | None = None
    retry_after: timedelta | None = None
    result: Any = None
    read_key: bool | None = None  # Whether the compensator read its key. None means unknown.


def start(
    undo: Decision,
    action: Action,
    verb: Verb,
    tool: Tool,
    now: datetime,
    round_: int = 1,
    correction: Correction | None = None,
) -> Decision:
    """Return the lease for the next attempt. Call the compensator only if the lease counts.

    `round_` is the highest round among the duplicates, so that no used-up key is used again.
    """
    round_ = undo.round if undo.in_doubt else max(undo.round, round_)
    previous = undo.attempt
    if previous and (previous.round, previous.verb) != (round_, verb):
        previous = None
    ongoing = previous if undo.state == "running" else None
    was_deferred = ongoing and (ongoing.busy_since or ongoing.phase == "waiting")
    number = previous.number + (not was_deferred) if previous else 1  # Deferrals cost no attempt.
    attempt = Attempt(
        number=number,
        last=ongoing.last if ongoing else number + bounds.ATTEMPTS - 1,
        round=round_,
        verb=verb,
        key=previous.key if previous else idempotency_key(action, verb, round_),
        status=action.status,
        phase="calling",
        until=now + tool.timeout * (3 if tool.inspect else 1),  # `inspect` runs before and after.
        doubt=previous.doubt if previous else False,
        busy_since=ongoing.busy_since if ongoing else None,
        waiting_since=ongoing.waiting_since if ongoing else None,
        key_used_at=(previous.key_used_at or undo.first_asked) if previous else now,
        key_was_read=previous.key_was_read if previous else None,
        was_accepted=bool(previous and (previous.was_accepted or previous.phase == "accepted")),
        correction=correction,
        **_amount_asked(undo, action, verb, tool),
    )
    detail = f"attempt {attempt.number} to {verb} it"
    changes = {"round": round_, "attempt": attempt, "may_have_run": undo.may_have_run + 1}
    return undo.next_decision("started", "running", now, None, detail, **changes)


def _amount_asked(undo: Decision, action: Action, verb: Verb, tool: Tool) -> dict[str, Any]:
    """Return an attempt's fields for the params' amount, or in a reversal for the action's."""
    if (part := amount_in(corrections.merged_params(action, tool, undo))) is not None:
        return {"amount": part}
    if verb != "reverse" or tool.undo in BUILT_IN:  # These ask the provider how much is owed.
        return {}
    # A person who approves is told that it is for the full amount.
    is_exact = undo.approval is not None or undo.has_wrong_amount
    return {"amount": action.amount, "may_be_less": not is_exact}


def note_key_read(undo: Decision, attempt: Attempt) -> Decision | None:
    """Record that a running compensator has read its key, in case its worker dies."""
    if undo.state != "running" or undo.attempt != attempt:
        return None
    detail, read = "the compensator has read its key", attempt.replace(key_was_read=True)
    return undo.next_decision("noted", "running", undo.at, None, detail, attempt=read)


def is_same_lease(current: KeyUse | None, leased: KeyUse) -> bool:
    """Whether `current` is still the leased attempt, apart from notes about its key's use."""
    if current is None:
        return False
    leased = leased.replace(was_accepted=current.was_accepted)
    return current in (leased, leased.replace(key_was_read=True))


def key_use_after(use: KeyUse, answer: Answer) -> dict[str, Any]:
    """Return the new `KeyUse` fields. Once `key_was_read` is False, it stays False."""
    was_read = use.key_was_read
    if answer.kind in ("unknown", "accepted", "done") and answer.read_key is not None:
        was_read = answer.read_key and was_read is not False
    return {"key_was_read": was_read, "was_accepted": use.was_accepted or answer.kind == "accepted"}


def is_handled_by_duplicate(duplicate: Decision, action: Action) -> bool:
    """Whether the action's effect is being undone, or may have been, under a duplicate's id."""
    return duplicate.state in ("running", "unknown") or covers(duplicate, action)


def release_lease(lease: Decision, before: Decision, why: str, now: datetime) -> Decision:
    """Give up a lease without calling the compensator."""
    as_before = {"attempt": before.attempt, "may_have_run": before.may_have_run}
    return lease.next_decision("withdrawn", before.state, now, None, why, **as_before)


def yield_to_duplicate(lease: Decision, before: Decision, now: datetime) -> Decision:
    """Give up a lease because a duplicate got one at the same time."""
    why = "a duplicate of this action is already being undone"
    released = release_lease(lease, before, why, now)
    state = {"state": "unknown", "reason": "same_effect"} if before.in_doubt else {}
    return released.replace(**{"state": "requested"} | state)


def stop_if_blocked(
    undo: Decision, blockers: Iterable[Decision], duplicates: Container[Key], now: datetime
) -> Decision | None:
    """Take an undo out of `running` if it is blocked between attempts and the wait may be long."""

    def may_wait_long(other: Decision) -> bool:
        # A blocker that is not running may need a person, and a paused duplicate waits for us.
        is_pausing = other.attempt is not None and other.attempt.is_between_calls
        return other.state != "running" or (is_pausing and other.key in duplicates)

    if undo.state != "running" or not (blocker := next(filter(may_wait_long, blockers), None)):
        return None
    detail = f"the undo of {blocker.action_id} has to be settled first"
    if undo.in_doubt:
        detail = f"an attempt may have taken effect, and {detail}"
        return undo.next_decision("decided", "unknown", now, "in_doubt", detail)
    return undo.next_decision("withdrawn", "requested", now, None, detail)


def idempotency_key(action: Action, verb: Literal[Verb, "execute"], round_: int) -> str:
    # Include the args: two actions with one key and different args are two effects. If their undos
    # shared a key, the provider would answer the second with its stored answer to the first.
    effect = [action.idempotency_key, action.args] if action.idempotency_key else action.action_id
    parts = [action.tenant_id, action.tool, verb, effect, action.external_ref, round_]
    return short_digest(parts)


def judge_attempt(
    undo: Decision, attempt: Attempt, answer: Answer, tool: Tool, patience: timedelta, now: datetime
) -> Decision | None:
    """Return the decision that follows from the answer to `attempt`. `undo` is the latest."""
    if undo.state != "running" or not is_same_lease(undo.attempt, attempt):
        return _judge_late(undo, attempt, answer, tool, now)
    if answer.ref in undo.dead_refs:  # The provider replayed its answer for an undo that bounced.
        return bounce(undo, None, f"undo {answer.ref} was made, but was reported as failed", now)
    if answer.kind == "done":
        return finish(undo, attempt, answer, tool, now)
    answer = _with_known_amount(answer, undo)
    if answer.kind == "accepted" and attempt.is_wrong_amount(answer.amount):
        return _doubt_amount(undo, attempt, answer, now)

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
        # Time spent waiting for the target does not count towards the provider's deadline.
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
        # Reset the allowance of attempts, so that a failure days ago does not use it up.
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


def due_at(attempt: Attempt) -> datetime:
    """Return when to check again on an attempt that this process is not making."""
    return attempt.until + (bounds.LEASE_GRACE if attempt.phase == "calling" else timedelta())


def judge_overdue(
    undo: Decision, attempt: Attempt, tool: Tool, patience: timedelta, now: datetime
) -> Decision | None:
    """Judge an attempt whose lease, or whose deadline after acceptance, ended with no result."""
    if attempt.phase == "calling":
        lost = Answer("unknown", "the worker that started the attempt recorded no result")
        return judge_attempt(undo, attempt, lost, tool, patience, now)
    detail = "the provider accepted the undo, and had not confirmed it by the deadline"
    after = attempt.replace(doubt=True)
    return undo.next_decision("unknown", "unknown", now, "not_confirmed", detail, attempt=after)


def finish(undo: Decision, attempt: Attempt, answer: Answer, tool: Tool, now: datetime) -> Decision:
    answer = _with_known_amount(answer, undo)
    if attempt.is_wrong_amount(answer.amount):
        return _doubt_amount(undo, attempt, answer, now)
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


def _with_known_amount(answer: Answer, undo: Decision) -> Answer:
    """An answer with no amount takes back no earlier answer to the same key."""
    return replace(answer, amount=undo.amount) if answer.amount is None else answer


def _doubt_amount(undo: Decision, attempt: Attempt, answer: Answer, now: datetime) -> Decision:
    """Leave it to a person. As an attempt in doubt, it keeps its key and blocks earlier undos."""
    detail = f"the compensator was asked for {attempt.amount:f}, and reported {answer.amount:f}"
    # The phase `accepted` would have the provider polled for an answer that changes nothing.
    attempt = attempt.replace(doubt=True, phase="calling", **key_use_after(attempt, answer))
    known = {"attempt": attempt, "ref": answer.ref or undo.ref, "amount": answer.amount}
    undo = undo.replace(rested_on=None, **known)
    return undo.next_decision("unknown", "unknown", now, "wrong_amount", detail)


def busy_retry_at(
    undo: Decision, retry_after: timedelta | None, since: datetime, end: datetime, now: datetime
) -> datetime | None:
    """Return when to try a busy provider again, or None if that would be after `end`."""
    earliest = now + max(retry_after or timedelta(), bounds.RETRY_PAUSE)
    # Without a Retry-After, pause for as long as the provider has been busy so far.
    backoff = min(max(bounds.BUSY_PAUSE, now - since), bounds.LONGEST_BUSY_PAUSE)
    pause = earliest - now if retry_after else backoff
    return min(now + _jittered(pause, undo), end) if earliest <= end else None


def poll_pause(waited: timedelta) -> timedelta:
    """Pause for half the time waited so far, so that a wait of weeks needs few polls."""
    shortest, longest = bounds.POLL_PAUSES
    return min(max(waited / 2, shortest), longest)


def _jittered(pause: timedelta, undo: Decision) -> timedelta:
    """Add up to a quarter, so that undos that failed together do not retry together."""
    return pause * (1 + zlib.crc32(ascii((undo.key, undo.seq)).encode()) / 2**34)


def _judge_late(
    undo: Decision, attempt: Attempt, answer: Answer, tool: Tool, now: datetime
) -> Decision | None:
    """Judge an answer that came after the undo changed. Only a possible effect still matters."""
    if undo.reason == "undone_twice" or answer.ref in undo.dead_refs:
        return None
    if attempt.round < undo.round:
        return _judge_earlier_round(undo, attempt, answer, now)
    # A webhook, which gives no amount, may have closed the undo just before the answer came.
    is_on_record = undo.reason in (None, "reported") and answer.ref in (None, undo.ref)
    if undo.state in UNDONE and is_on_record and attempt.is_wrong_amount(answer.amount):
        return _doubt_amount(undo, attempt, answer, now)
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
    """Record that the provider is working on the undo, which `inspect` may not show for days."""
    latest = undo.current_attempt
    if undo.state in UNDONE or not latest or latest.key != attempt.key:
        return None
    latest = latest.replace(was_accepted=True)
    if undo.state == "unknown" or (undo.state == "running" and latest.is_between_calls):
        latest = latest.replace(phase="accepted", until=tool.deadline.after(now))
    amount = answer.amount if undo.amount is None else undo.amount
    updated = undo.replace(attempt=latest, ref=undo.ref or answer.ref, amount=amount)
    return None if updated == undo else updated.annotate()


def _judge_earlier_round(
    undo: Decision, attempt: Attempt, answer: Answer, now: datetime
) -> Decision | None:
    """Judge an answer whose round has ended. The bounce that ended it may be of another undo."""
    if answer.kind not in ("done", "accepted", "unknown") or undo.reason == "changed":
        return None
    result = "succeeded" if answer.kind == "done" else "may have succeeded"
    detail = f"an undo was reported as failed, but an attempt begun before that {result}"
    if undo.state in (*UNDONE, "running") or undo.in_doubt:
        both = undo.with_other_undos(undo.ref, answer.ref)
        return both.next_decision("unknown", "review", now, "undone_twice", detail)
    in_doubt = attempt.replace(doubt=True, **key_use_after(attempt, answer))
    restored = {"round": attempt.round, "attempt": in_doubt}
    return undo.next_decision("unknown", "unknown", now, "in_doubt", detail, **restored)
