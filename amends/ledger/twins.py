"""Twins are several ids for one effect. One call closes them all."""

from amends.ledger.actions import Action
from amends.ledger.decisions import UNDONE, Decision
from amends.ledger.events import STATUSES


def covers(undo: Decision, action: Action) -> bool:
    """Whether a twin's undo took this action back too. Cancelling a hold undoes no commit."""
    reached = STATUSES.index(undo.rested_on or "committed")
    return undo.state in UNDONE and reached >= STATUSES.index(action.status)


def close_twin(undo: Decision, twin: Action, by: Decision) -> Decision | None:
    """One call closes every id of its effect."""
    if undo.state in (*UNDONE, "running") or not covers(by, twin):
        return None
    detail = f"undone as {by.action_id}"
    shared = {"by": by.by, "ref": by.ref, "rested_on": by.rested_on, "cause": None}
    return undo.then("decided", by.state, by.at, "same_effect", detail, **shared)
