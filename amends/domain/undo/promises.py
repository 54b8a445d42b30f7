"""What an agent can truthfully tell a customer about undoing an action."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog, Tool
from amends.domain.undo.decisions import PENDING, UNDONE, Decision, Request, Run, State, Undos
from amends.domain.undo.plans import amount_undone, part_undone
from amends.domain.undo.rulings import Policy
from amends.domain.undo.triage import triage
from amends.domain.values.times import format_duration, format_time

Outlook = Literal["undoable", "final", "uncertain", "undone", "nothing"]


class Standing(TypedDict):
    """The status of an action's undo, as an agent is told it."""

    action_id: str
    tenant_id: str
    tool: str | None
    undo_state: State
    reason: str | None
    promise: str
    outlook: Outlook
    until: str | None  # When the action stops being undoable, in ISO 8601.


class Summary(TypedDict):
    """A call's writes by outlook, oldest first. Writes that left nothing to undo are omitted."""

    final: list[Standing]
    undoable: list[Standing]
    uncertain: list[Standing]
    undone: list[Standing]
    until: str | None  # The earliest `until` of the undoable writes.


class Promise(NamedTuple):
    outlook: Outlook
    words: str
    until: datetime | None = None


def status_of(
    key: Key, undos: Undos, related: RelatedActions, policy: Policy, now: datetime
) -> Standing:
    action, undo = related.actions.get(key), undos[key]
    promised = promise_of_action(key, related, undos, policy, now)
    return {
        "action_id": key.action_id,
        "tenant_id": key.tenant_id,
        "tool": action.tool if action else None,
        "undo_state": undo.state,
        "reason": undo.reason,
        "promise": promised.words,
        "outlook": promised.outlook,
        "until": f"{promised.until:%Y-%m-%dT%H:%M:%SZ}" if promised.until else None,
    }


def summarise_writes(statuses: Sequence[Standing]) -> Summary:
    def having(outlook: Outlook) -> list[Standing]:
        return [status for status in statuses if status["outlook"] == outlook]

    return {
        "final": having("final"),
        "undoable": having("undoable"),
        "uncertain": having("uncertain"),
        "undone": having("undone"),
        "until": min(filter(None, (status["until"] for status in statuses)), default=None),
    }


def promise_of_action(
    key: Key, related: RelatedActions, undos: Undos, policy: Policy, now: datetime
) -> Promise:
    """Describe what the decision table would rule if a person asked for the undo now."""
    action, undo = related.actions.get(key), undos[key]
    tool = policy.catalog.tool(action.tool if action else None)
    if undo.state in UNDONE:
        return _promise_of_undone(action, undo, tool)
    if undo.state == "running":
        return Promise("uncertain", "is being undone, which is not confirmed yet")
    if undo.has_wrong_amount:
        return Promise("uncertain", "may have been undone for another amount than was asked")
    if undo.state == "kept" or (undo.state == "recorded" and action and action.has_effect):
        return Promise("final", "was not undone, and stands")
    has_run = undo.awaits_verdict_on_run and action is not None and action.status == "committed"
    if undo.state == "unknown" and not has_run:
        done = "run" if undo.awaits_verdict_on_run else "been undone"
        return Promise("uncertain", f"may or may not have {done}; a person has to check")
    if action is None:
        return Promise("uncertain", "nothing can be promised without the action's report")

    asked = undo.replace(request=Request(id="", at=now, person=True), approval=None)
    ruling = triage(key, related, Undos([asked], beneath=undos), policy, now)
    if ruling.step == "record":
        return Promise("nothing", "leaves nothing to undo")
    if undo.run and action.is_held_by_amends and (undo.is_unrun or undo.run.phase == "permitted"):
        return _promise_of_proposal(undo, undo.run, now)
    if ruling.step == "wait":
        return Promise("uncertain", "nothing can be promised until its outcome is reported")
    if action.is_erased:
        return Promise("final", "cannot be undone: its data was erased")
    if ruling.reason == "expired":
        return Promise("final", f"cannot be undone: {ruling.detail}")
    if ruling.reason in ("needs_approval", "no_compensator", "past_pivot"):
        return Promise("final", _cannot_be_undone(tool))
    if not ruling.calls_provider or undo.state not in ("none", "orphaned", *PENDING):
        return Promise("uncertain", "can be undone only if a person decides so")
    until = f" until {format_time(end)}" if (end := action.window_until) else ""
    until += _by_whom(tool)
    if ruling.step == "cancel":
        lapses_at = format_time(action.ts + tool.hold) if tool.hold else None
        lapses = f"; if not committed by {lapses_at}, it lapses" if lapses_at else ""
        return Promise("undoable", f"can be cancelled{until}{lapses}", end)
    return Promise("undoable", f"can be undone{until}{_remains(tool)}", end)


def promise_of_tool(catalog: Catalog, name: str) -> str:
    """Describe, from the catalog alone, whether a tool's future actions can be undone."""
    if not (tool := catalog.tools.get(name)):
        return "nothing can be promised, since the catalog does not list it"
    if tool.class_ == 0:
        return "leaves nothing to undo"
    is_final = tool.class_ >= 4 or tool.reversibility == "irreversible" or tool.pivot
    window = f" for {format_duration(tool.window)}" if tool.window is not None else ""
    if is_final or not tool.has_compensator or tool.window == timedelta():
        words = _cannot_be_undone(tool)
    else:
        words = f"can be undone{window}{_by_whom(tool)}{_remains(tool)}"
    if tool.pivot:
        words += ", and neither can the rest of its call then"
    if tool.hold:
        words += f"; a hold that is not committed lapses after {format_duration(tool.hold)}"
    if tool.delay:
        delay = format_duration(tool.delay)
        return f"if proposed, can be cancelled for {delay}; after that it {words}"
    return words


def _promise_of_undone(action: Action | None, undo: Decision, tool: Tool) -> Promise:
    if undo.state == "cancelled":
        return Promise("undone", "was cancelled")
    if action is None and (part := amount_undone(undo)) is not None:
        return Promise("undone", f"was {undo.state} for {part:f}")
    if action and (part := part_undone(action, undo)) is not None:
        words = f"was {undo.state} in part, {part:f} of {action.amount:f}{_remains(tool)}"
        return Promise("final", words)
    return Promise("undone", f"was {undo.state}{_remains(tool)}")


def _promise_of_proposal(undo: Decision, run: Run, now: datetime) -> Promise:
    if run.due > now:
        return Promise("undoable", f"can be cancelled until {format_time(run.due)}", run.due)
    if undo.state != "none":
        return Promise("undoable", "has not run, and can be cancelled")
    return Promise("uncertain", "may run at any moment, and can be cancelled only until then")


def _cannot_be_undone(tool: Tool) -> str:
    return "cannot be undone" + ("; a correction can follow it" if tool.correction else "")


def _by_whom(tool: Tool) -> str:
    return ", but only by a person" if tool.undo_by == "person" else ""


def _remains(tool: Tool) -> str:
    return f"; what remains is {tool.survives}" if tool.survives else ""
