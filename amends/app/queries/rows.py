"""The JSON shapes that several answers share: an action, and a page of a list."""

from collections.abc import Sized
from datetime import datetime
from decimal import Decimal
from typing import Any, NotRequired, cast

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from amends.app.queries.freshness import AsOf
from amends.domain.actions.action import Action
from amends.domain.actions.clocks import is_from_the_future
from amends.domain.events.models import Reversibility, Status
from amends.domain.undo.decisions import UNDONE, Decision, State

# A class body cannot declare `class`. The order of the bases below is that of a CSV's columns.
_ClassField = TypedDict("_ClassField", {"class": int | None})


class RunFields(TypedDict):
    """One run of an action's tool."""

    ts: datetime
    received: datetime
    status: Status
    prompt_version: str | None
    tool_version: str | None
    external_ref: str | None
    took_key: bool | None


class _FirstFields(TypedDict):
    action_id: str
    tenant_id: str
    tool: str
    ts: datetime
    call_id: str | None
    agent_id: str | None
    model: str | None
    prompt_version: str | None
    tool_version: str | None


@with_config(ConfigDict(extra="allow"))
class ActionFields(_FirstFields, _ClassField):
    """An action, with any other fields that its agent sent."""

    reversibility: Reversibility | None
    status: Status
    args: Any
    result: Any
    idempotency_key: str | None
    external_ref: str | None
    target: str | list[str] | None
    subject: str | None
    prior_state: Any
    new_state: Any
    inverse: dict[str, Any] | None
    window_until: datetime | None
    observed_by: list[str]
    caused_by: list[str]
    supersedes: str | None
    undoes: str | None
    undo: dict[str, Any] | None
    pivot: bool
    amount: Decimal | None
    currency: str | None
    caller_confirmed: bool | None
    url: str | None
    # These two appear if `ts` is well after the log received the action: the agent's clock is fast.
    ts_in_future: NotRequired[bool]
    received_at: NotRequired[datetime]
    tool_runs: NotRequired[list[RunFields]]  # Only for several runs, and never in an ActionRow.


class ActionRow(ActionFields):
    """An action with its undo status."""

    undo_state: State
    reason: str | None
    undone_at: datetime | None
    undone_by: str | None
    undone_amount: Decimal | None
    undo_ref: str | None


class Paged(TypedDict):
    total: int
    next: int | None  # The offset of the next page.
    as_of: AsOf


def page_info(offset: int, page: Sized, total: int, as_of: AsOf) -> Paged:
    end = offset + len(page)
    return {"total": total, "next": end if offset < end < total else None, "as_of": as_of}


def action_fields(action: Action | None) -> ActionFields | None:
    if action is None:
        return None
    extra = _clock_warning(action)
    if len(action.runs) > 1:
        names = RunFields.__annotations__
        extra["tool_runs"] = [{name: getattr(run, name) for name in names} for run in action.runs]
    return cast(ActionFields, action.as_dict(**extra))


def decisive_fields(action: Action | None) -> dict[str, Any] | None:
    """Return what a verdict's digest covers. A subject may come later, and changes no undo."""
    fields = action_fields(action)
    return fields and {name: value for name, value in fields.items() if name != "subject"}


def action_row(action: Action, undo: Decision) -> ActionRow:
    is_undone = undo.state in UNDONE
    row = action.as_dict(
        undo_state=undo.state,
        reason=undo.reason,
        undone_at=undo.at if is_undone else None,
        undone_by=undo.by if is_undone else None,
        undone_amount=undo.amount if is_undone else None,
        undo_ref=undo.ref if is_undone else None,
        **_clock_warning(action),
    )
    return cast(ActionRow, row)


def _clock_warning(action: Action) -> dict[str, Any]:
    is_ahead = is_from_the_future(action)
    return {"ts_in_future": True, "received_at": action.received} if is_ahead else {}
