"""Rules for polling an accepted undo until it ends, and a finished undo while it may bounce.

Providers limit the rate of reads, so the pauses between polls grow. The time of the next poll is
stored in the decision, where a restarted worker finds it.
"""

from datetime import datetime, timedelta

from amends.domain import bounds
from amends.domain.catalog.model import BUILT_IN, Tool
from amends.domain.undo import attempts
from amends.domain.undo.attempts import Answer
from amends.domain.undo.decisions import UNDONE, Decision
from amends.domain.undo.undo_messages import bounce

# Most accepted undos end within this time, and these early polls are too frequent to record.
_UNRECORDED_POLLING = timedelta(minutes=2)


def first_poll_at(undo: Decision, now: datetime) -> datetime | None:
    """Return when to poll the provider, or None if the undo needs no polling."""
    if undo.state in UNDONE:
        return undo.check_at
    is_polled = is_accepted(undo) and now < undo.at + bounds.POLL_FOR
    return (undo.check_at or now) if is_polled else None


def next_poll_at(undo: Decision, now: datetime) -> datetime:
    return now + attempts.poll_pause(_waited(undo, now))


def is_accepted(undo: Decision) -> bool:
    """Whether the provider accepted the undo and has not finished it, even past the deadline."""
    accepted = undo.current_attempt is not None and undo.current_attempt.phase == "accepted"
    return accepted and undo.state in ("running", "unknown")


def judge_poll(
    undo: Decision, asked_about: Decision, answer: Answer, tool: Tool, now: datetime
) -> Decision | None:
    if not (undo.attempt and is_same_undo(undo, asked_about)):
        return None
    if answer.kind == "failed":
        return bounce(undo, None, answer.detail or "", now)
    if undo.state not in UNDONE:
        if answer.kind == "done":
            return attempts.finish(undo, undo.attempt, answer, tool, now)
        is_recorded = _waited(undo, now) >= _UNRECORDED_POLLING
        return undo.annotate("checked", check_at=next_poll_at(undo, now)) if is_recorded else None
    if is_pending_again(undo, answer, tool):
        # The undo may still complete. Keep its key and ref, so that no second undo is made.
        attempt = undo.attempt.replace(phase="accepted", doubt=True)
        reopened = _mark_unknown(undo, "not_confirmed", now).replace(attempt=attempt)
        return reopened.replace(check_at=next_poll_at(reopened, now))
    end = undo.at + (tool.recheck or timedelta())
    if answer.kind == "unknown":  # Poll past `end` until the provider gives an answer.
        poll_at = next_poll_at(undo, now) if now < end + bounds.POLL_FOR else None
        return undo.annotate("checked", check_at=poll_at)
    shortest, longest = bounds.RECHECK_PAUSES
    poll_at = min(end, now + min(max(now - undo.at, shortest), longest))
    return undo.annotate("checked", check_at=poll_at if now < end else None)


def is_same_undo(undo: Decision, earlier: Decision) -> bool:
    """Whether a poll that began at the decision `earlier` is still about the current undo."""
    attempt = undo.current_attempt
    if not (attempt and earlier.attempt and attempt.key == earlier.attempt.key):
        return False
    return undo.state in UNDONE if earlier.state in UNDONE else is_accepted(undo)


def is_pending_again(undo: Decision, answer: Answer, tool: Tool) -> bool:
    """Whether a finished undo is in progress again, like a refund that a bank has sent back."""
    # Trust only built-in compensators: a user's `inspect` that says nothing may just not know.
    return undo.state in UNDONE and answer.kind == "accepted" and tool.undo in BUILT_IN


def reopen_duplicate(
    duplicate: Decision, asked_about: Decision, answer: Answer, now: datetime
) -> Decision | None:
    """Reopen an id that was closed by another id's undo, which has bounced or is pending again."""
    if duplicate.reason != "same_effect":
        return None
    if answer.kind != "failed":
        return _mark_unknown(duplicate, "same_effect", now) if duplicate.state in UNDONE else None
    has_same_ref = duplicate.ref is not None and duplicate.ref == asked_about.ref
    shares_undo = duplicate.state in UNDONE or (duplicate.state == "unknown" and has_same_ref)
    return bounce(duplicate, None, answer.detail or "", now) if shares_undo else None


def reopen_with_duplicate(undo: Decision, duplicate: Decision, now: datetime) -> Decision | None:
    """Reopen an id that was closed just as the duplicate's undo bounced or became unconfirmed."""
    if undo.state not in UNDONE or duplicate.at < undo.at:
        return None
    if duplicate.reason == "did_not_hold":
        return reopen_duplicate(undo, duplicate, Answer("failed", duplicate.detail), now)
    is_pending = duplicate.reason == "not_confirmed"
    return reopen_duplicate(undo, duplicate, Answer("accepted"), now) if is_pending else None


def _waited(undo: Decision, now: datetime) -> timedelta:
    """Return the time waited so far. Becoming `unknown` changes `at`, but not the wait."""
    return now - (undo.request.at if undo.state == "unknown" and undo.request else undo.at)


def _mark_unknown(undo: Decision, reason: str, now: datetime) -> Decision:
    detail = f"it was {undo.state}, but the provider now shows {undo.ref} as not finished"
    return undo.next_decision("reopened", "unknown", now, reason, detail, rested_on=None)
