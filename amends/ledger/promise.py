"""What can honestly be said to a customer about taking an action back."""

from datetime import datetime

from typing_extensions import TypedDict

from amends.ledger.actions import Key
from amends.ledger.decisions import PENDING, UNDONE, Request, State, Undos
from amends.ledger.plans import part_asked
from amends.ledger.rulings import Policy
from amends.ledger.scene import Scene
from amends.ledger.times import spoken
from amends.ledger.triage import triage


class Standing(TypedDict):
    """What an agent that asked for an undo is told."""

    action_id: str
    tenant_id: str
    tool: str | None
    undo_state: State
    reason: str | None
    promise: str


def standing(key: Key, undos: Undos, scene: Scene, policy: Policy, now: datetime) -> Standing:
    action, undo = scene.actions.get(key), undos[key]
    return {
        "action_id": key.action_id,
        "tenant_id": key.tenant_id,
        "tool": action.tool if action else None,
        "undo_state": undo.state,
        "reason": undo.reason,
        "promise": promise(key, scene, undos, policy, now),
    }


def promise(key: Key, scene: Scene, undos: Undos, policy: Policy, now: datetime) -> str:
    """Put into words what the decision table would rule, were a person to ask now."""
    action, undo = scene.actions.get(key), undos[key]
    tool = policy.catalog.tool(action.tool if action else None)
    remains = f"; what remains is {tool.survives}" if tool.survives else ""
    if undo.state == "cancelled":
        return "was cancelled"
    if undo.state in UNDONE:
        part = part_asked(undo) if undo.amount is None else undo.amount
        if part is not None and action is None:
            remains = f" for {part:f}"
        elif part is not None and action and action.amount is not None and part < action.amount:
            remains = f" in part, {part:f} of {action.amount:f}{remains}"
        return f"was {undo.state}{remains}"
    if undo.state == "running":
        return "is being undone, which is not confirmed yet"
    if undo.state == "kept" or (undo.state == "recorded" and action and action.has_effect):
        return "was not undone, and stands"
    if undo.state == "unknown":
        return "may or may not have been undone; a person has to check"
    if action is None:
        return "nothing can be promised without the action's report"

    asked = undo.but(request=Request(id="", at=now, person=True), approval=None)
    ruling = triage(key, scene, Undos([asked], beneath=undos), policy, now)
    until = f" until {spoken(action.window_until)}" if action.window_until else ""
    if ruling.step == "record":
        return "leaves nothing to undo"
    if ruling.step == "wait":
        return "nothing can be promised until its outcome is reported"
    if ruling.reason == "expired":
        return f"cannot be undone: {ruling.detail}"
    if ruling.reason in ("needs_approval", "no_compensator", "past_pivot"):
        return "cannot be undone" + ("; a correction can follow it" if tool.correction else "")
    if not ruling.runs or undo.state not in ("none", "orphaned", *PENDING):
        return "can be undone only if a person decides so"
    return (
        f"can be cancelled{until}" if ruling.step == "cancel" else f"can be undone{until}{remains}"
    )
