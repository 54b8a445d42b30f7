"""Reopens a closed action when later reports show an effect that its closing did not cover."""

from collections.abc import Sequence
from datetime import datetime

from amends.domain.actions import effects
from amends.domain.actions.action import Action
from amends.domain.catalog.model import Tool
from amends.domain.undo.decisions import CLOSED, UNDONE, Decision

# The reasons that a reopened action can have while it is in review.
REOPENED_REASONS = ("changed", "conflict")


def reopen(undo: Decision, action: Action, tool: Tool, now: datetime) -> Decision | None:
    if undo.state not in CLOSED or not (detail := _describe_late_effect(undo, action, tool)):
        return None
    reset = {"rested_on": None, "ref": None, "approval": None, "round": undo.round + 1}
    return undo.next_decision("reopened", "review", now, "changed", detail, **reset)


def close_again(
    undo: Decision, history: Sequence[Decision], action: Action, tool: Tool
) -> Decision | None:
    """Reverse a reopening if the replay that caused it turned out to change nothing.

    A replay reopens an action when it starts, because a replay that is killed never reports again.
    If the action stayed in review after the replay failed, an approval would undo it a second time.
    """
    closings = [n for n, decision in enumerate(history[:-1]) if decision.state in CLOSED]
    if not closings or history[-1].seq != undo.seq or undo.reason not in REOPENED_REASONS:
        return None
    closed, following = history[closings[-1] : closings[-1] + 2]
    was_reopened = following.event == "reopened" and undo.round == closed.round + 1
    is_untouched = (undo.attempt, undo.heard) == (closed.attempt, closed.heard)
    if undo.state != "review" or not (was_reopened and is_untouched):
        return None
    if _describe_late_effect(closed, action, tool):
        return None
    return closed.replace(seq=undo.seq + 1, event="closed", incidents=undo.incidents)


def _describe_late_effect(undo: Decision, action: Action, tool: Tool) -> str | None:
    if not action.has_effect:
        return None
    was = f"it was {undo.state}" + (f" (ref {undo.ref})" if undo.ref else "")
    several = effects.describe_multiple_effects(action, tool)
    if several and not _was_settled_by_hand(undo, since=effects.latest_effect_at(action)):
        return f"{was}, but {several}"
    # The compensator acted at some time between its first attempt and the record of its success.
    called_at = undo.current_attempt and undo.current_attempt.key_used_at
    since = undo.at if effects.took_key(action, tool) else called_at or undo.at
    if undo.state in UNDONE and effects.may_have_acted_since(action, tool, since):
        return f"{was}, but it ran again after that"
    if undo.rested_on in (None, "committed"):
        return None
    if action.status == "committed" and action.was_uncommitted:
        return f"it was {undo.state} while {undo.rested_on}, and then reported as committed"
    if undo.rested_on == "failed" and action.status != "committed":
        return f"it was {undo.state} while failed, and a replay has left it {action.status}"
    return None


def _was_settled_by_hand(undo: Decision, since: datetime) -> bool:
    request = undo.request
    return request is not None and not request.may_call_provider and request.at >= since
