"""What can honestly be said to a customer about taking an action back."""

from datetime import datetime

from amends.ledger.actions import Action
from amends.ledger.catalog import Tool
from amends.ledger.decisions import UNDONE, Decision
from amends.ledger.times import spoken
from amends.ledger.triage import needs_approval


def promise(action: Action | None, undo: Decision, tool: Tool, now: datetime) -> str:
    if action is None:
        return "nothing can be promised until the action is reported"
    if not action.has_effect:
        return "changed nothing, so there is nothing to undo"
    remains = f"; what remains is {tool.survives}" if tool.survives else ""
    if undo.state in UNDONE:
        return f"was {undo.state}" + ("" if undo.state == "cancelled" else remains)
    if undo.state == "unknown":
        return "may or may not have been undone; a person has to check"
    if action.window_until and action.window_until < (undo.first_asked or now):
        return f"cannot be undone: the window ended at {spoken(action.window_until)}"

    until = f" until {spoken(action.window_until)}" if action.window_until else ""
    if action.status == "held" and tool.has_compensator and not action.observed_by:
        promised = f"can be cancelled{until}"
    elif needs_approval(action, tool) or not tool.has_compensator:
        return "cannot be undone" + ("; a correction can follow it" if tool.correction else "")
    else:
        promised = f"can be undone{until}{remains}"
    scripted = undo.state in ("none", "requested", "running", "orphaned") and not action.observed_by
    return promised if scripted else "can be undone only if a person decides so"
