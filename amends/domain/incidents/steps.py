"""Puts each of an incident's actions into one step of the runbook, by who settled it or must."""

from typing import Literal

from amends.domain.undo.decisions import PENDING, QUEUED, State

Step = Literal["cancel", "fix", "correct", "review"]

TITLES: dict[Step, str] = {
    "cancel": "Cancel what is pending",
    "fix": "Fix by script",
    "correct": "Send corrections",
    "review": "Review",
}
MESSAGE = 4


def step_of(class_: int | None, state: State, reason: str | None) -> tuple[Step, str]:
    """Return the step, and the words that follow a count of such actions."""
    scripted: Step = "correct" if class_ == MESSAGE else "fix"
    if state == "kept":
        return "review", "kept"
    if reason == "by_hand":
        return "review", f"{state} by hand"
    if state in QUEUED:
        if state in ("failed", "unknown"):
            return "review", "failed or unknown"
        return ("correct" if class_ == MESSAGE else "review"), "waiting for a person"
    if state in ("none", *PENDING):
        return scripted, "to go"
    if reason == "reported":
        return "review", f"{state} outside amends"
    why = f" ({reason.replace('_', ' ')})" if reason else ""
    if state == "cancelled":
        return "cancel", f"cancelled{why}"
    if state == "recorded":
        return scripted, f"needed no {'correction' if class_ == MESSAGE else 'undo'}{why}"
    return scripted, f"{'corrected' if (class_, state) == (MESSAGE, 'compensated') else state}{why}"
