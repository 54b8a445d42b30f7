"""Following an undo after its call: until an accepted one ends, and while a done one may bounce."""

from datetime import datetime, timedelta

from amends.ledger import attempts, limits
from amends.ledger.attempts import Answer
from amends.ledger.catalog import Tool
from amends.ledger.claims import did_not_hold
from amends.ledger.decisions import UNDONE, Decision


def first_look(undo: Decision, now: datetime) -> datetime | None:
    """When to ask the provider how it stands. None if there is nothing to ask."""
    if undo.state in UNDONE:
        return undo.check_at
    return now if is_accepted(undo) and now < undo.at + limits.POLL_FOR else None


def next_look(undo: Decision, now: datetime) -> datetime:
    """When to ask again, after a look that changed nothing."""
    return now + _within(limits.POLL_PAUSES, (now - undo.at) / 2)


def is_accepted(undo: Decision) -> bool:
    """Past the deadline it is with a person, but the provider's word still settles it."""
    accepted = undo.this_round is not None and undo.this_round.phase == "accepted"
    return accepted and undo.state in ("running", "unknown")


def judge_look(
    undo: Decision, asked_about: Decision, answer: Answer, tool: Tool, now: datetime
) -> Decision | None:
    if not (undo.attempt and is_same_call(undo, asked_about)):
        return None
    if answer.kind == "failed":
        return did_not_hold(undo, None, answer.detail or "", now)
    if undo.state not in UNDONE:
        return (
            attempts.finish(undo, undo.attempt, answer, tool, now)
            if answer.kind == "done"
            else None
        )
    if answer.kind == "unknown":
        return None
    end = undo.at + (tool.recheck or timedelta())
    again = min(end, now + _within(limits.RECHECK_PAUSES, now - undo.at)) if now < end else None
    same = (undo.state, undo.at, undo.reason, undo.detail)
    return undo.then("checked", *same, by=undo.by, check_at=again)


def is_same_call(undo: Decision, earlier: Decision) -> bool:
    """Whether a look that was begun at `earlier` is about the undo as it stands."""
    if not (undo.this_round and earlier.attempt and undo.this_round.key == earlier.attempt.key):
        return False
    return undo.state in UNDONE if earlier.state in UNDONE else is_accepted(undo)


def reopen_twin(twin: Decision, detail: str, now: datetime) -> Decision | None:
    """The undo that closed it under another id did not hold."""
    closed_with_it = twin.state in UNDONE and twin.reason == "same_effect"
    return did_not_hold(twin, None, detail, now) if closed_with_it else None


def _within(bounds: tuple[timedelta, timedelta], pause: timedelta) -> timedelta:
    return min(max(pause, bounds[0]), bounds[1])
