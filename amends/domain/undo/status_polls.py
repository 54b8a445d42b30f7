"""Following an undo after its call: until an accepted one ends, and while a done one may bounce.

Providers ration reads. So the pauses between looks grow, and the time of the next look is part of
the undo's state, where a restarted worker finds it.
"""

from datetime import datetime, timedelta

from amends.domain import bounds
from amends.domain.catalog.model import READY_MADE, Tool
from amends.domain.undo import attempts
from amends.domain.undo.attempts import Answer
from amends.domain.undo.decisions import UNDONE, Decision
from amends.domain.undo.undo_messages import bounce

# Most accepted undos end within this time. Their looks come too fast to be worth recording.
_UNRECORDED_POLLING = timedelta(minutes=2)


def first_look(undo: Decision, now: datetime) -> datetime | None:
    """When to ask the provider how it stands. None if there is nothing to ask."""
    if undo.state in UNDONE:
        return undo.check_at
    is_polled = is_accepted(undo) and now < undo.at + bounds.POLL_FOR
    return (undo.check_at or now) if is_polled else None


def next_look(undo: Decision, now: datetime) -> datetime:
    """When to ask again, after a look that changed nothing."""
    return now + attempts.poll_pause(_waited(undo, now))


def is_accepted(undo: Decision) -> bool:
    """Past the deadline it is with a person, but the provider's word still settles it."""
    accepted = undo.current_attempt is not None and undo.current_attempt.phase == "accepted"
    return accepted and undo.state in ("running", "unknown")


def judge_look(
    undo: Decision, asked_about: Decision, answer: Answer, tool: Tool, now: datetime
) -> Decision | None:
    if not (undo.attempt and is_same_call(undo, asked_about)):
        return None
    if answer.kind == "failed":
        return bounce(undo, None, answer.detail or "", now)
    if undo.state not in UNDONE:
        if answer.kind == "done":
            return attempts.finish(undo, undo.attempt, answer, tool, now)
        is_recorded = _waited(undo, now) >= _UNRECORDED_POLLING
        return undo.annotate("checked", check_at=next_look(undo, now)) if is_recorded else None
    if is_pending_again(undo, answer, tool):
        # It keeps its key and its ref: it may yet arrive, so no second undo may be made.
        attempt = undo.attempt.replace(phase="accepted", doubt=True)
        reopened = _mark_unknown(undo, "not_confirmed", now).replace(attempt=attempt)
        return reopened.replace(check_at=next_look(reopened, now))
    end = undo.at + (tool.recheck or timedelta())
    if answer.kind == "unknown":  # The last recheck is owed until there has been an answer.
        poll_at = next_look(undo, now) if now < end + bounds.POLL_FOR else None
        return undo.annotate("checked", check_at=poll_at)
    shortest, longest = bounds.RECHECK_PAUSES
    poll_at = min(end, now + min(max(now - undo.at, shortest), longest))
    return undo.annotate("checked", check_at=poll_at if now < end else None)


def is_same_call(undo: Decision, earlier: Decision) -> bool:
    """Whether a look that was begun at `earlier` is about the undo as it stands."""
    attempt = undo.current_attempt
    if not (attempt and earlier.attempt and attempt.key == earlier.attempt.key):
        return False
    return undo.state in UNDONE if earlier.state in UNDONE else is_accepted(undo)


def is_pending_again(undo: Decision, answer: Answer, tool: Tool) -> bool:
    """Whether a finished undo is under way again, as a refund is that a bank has sent back.

    Only a ready-made compensator says so. An `inspect` that says nothing may just not know.
    """
    return undo.state in UNDONE and answer.kind == "accepted" and tool.undo in READY_MADE


def reopen_duplicate(
    duplicate: Decision, asked_about: Decision, answer: Answer, now: datetime
) -> Decision | None:
    """The undo that closed it under another id has failed, or is pending again."""
    if duplicate.reason != "same_effect":
        return None
    if answer.kind != "failed":
        return _mark_unknown(duplicate, "same_effect", now) if duplicate.state in UNDONE else None
    has_same_ref = duplicate.ref is not None and duplicate.ref == asked_about.ref
    shares_undo = duplicate.state in UNDONE or (duplicate.state == "unknown" and has_same_ref)
    return bounce(duplicate, None, answer.detail or "", now) if shares_undo else None


def reopen_with_duplicate(undo: Decision, duplicate: Decision, now: datetime) -> Decision | None:
    """For an id that was closed with another, just as that one's undo turned out not to hold."""
    if undo.state not in UNDONE or duplicate.at < undo.at:
        return None
    if duplicate.reason == "did_not_hold":
        return reopen_duplicate(undo, duplicate, Answer("failed", duplicate.detail), now)
    is_pending = duplicate.reason == "not_confirmed"
    return reopen_duplicate(undo, duplicate, Answer("accepted"), now) if is_pending else None


def _waited(undo: Decision, now: datetime) -> timedelta:
    """Going to a person changes the undo's time, but does not start the wait afresh."""
    return now - (undo.request.at if undo.state == "unknown" and undo.request else undo.at)


def _mark_unknown(undo: Decision, reason: str, now: datetime) -> Decision:
    detail = f"it was {undo.state}, but the provider now shows {undo.ref} as not finished"
    return undo.next_decision("reopened", "unknown", now, reason, detail, rested_on=None)
