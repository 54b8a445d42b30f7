"""Lists, shows, pauses, resumes and closes incidents: the bulk undos that share a name."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

from amends.app.arguments import Author, MaxFailures, Name, Offset, PageSize, Wait, checked_note
from amends.app.gate import freezes
from amends.app.queries import scopes
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.queries.rows import Paged, page_info
from amends.app.undo import confirmation
from amends.app.undo.completion import Progress, no_progress, wait_for_undos
from amends.app.wiring import Ledger
from amends.domain.actions.action import Key
from amends.domain.actions.selection import Selection
from amends.domain.errors import AmendsError, BadQuery, Misuse, Unavailable
from amends.domain.incidents.pauses import Pauses
from amends.domain.undo.decisions import CLOSED, State
from amends.domain.undo.entries import PlanSeal, UndoControl
from amends.projections.queries import incidents, undos
from amends.projections.sql import selections


class Confirmation(TypedDict):
    at: datetime
    by: str | None
    what: str  # `undo`, `review`, or the verdict.
    count: int
    selection: dict[str, Any]
    note: str | None


class Closing(TypedDict):
    at: datetime
    by: str
    cause: str | None
    test: str | None


Tally = TypedDict(
    "Tally", {"class": int | None, "undo_state": State, "reason": str | None, "actions": int}
)


class _New(TypedDict):
    # How many open actions match one of the incident's selections but are not in the incident.
    # None if the search was not requested, or exceeded the query quota.
    new: int | None
    new_in: dict[str, Any] | None  # A selection that matches some of those actions.


class IncidentSummary(_New):
    name: str
    status: Literal["open", "paused", "settled", "closed"]  # Settled: ready to be closed.
    paused: bool
    paused_because: str | None
    actions: int
    open: int
    states: dict[str, int]
    shares: list[Tally]  # Action counts by class, undo state and reason.
    confirmations: list[Confirmation]
    closed: Closing | None


class Incident(IncidentSummary):
    orphans: int  # How many actions the incident's undos orphaned that are still unsettled.
    frozen: bool
    warning: str | None
    as_of: AsOf


class Incidents(Paged):
    incidents: list[IncidentSummary]


_NOT_KNOWN = _New(new=None, new_in=None)
_OVER_QUOTA = "The search for new actions exceeded AMENDS_QUERY_SECONDS or AMENDS_QUERY_MB."


async def list_incidents(
    ledger: Ledger,
    limit: PageSize = 20,
    offset: Offset = 0,
    new: Annotated[bool, Field(description="Count new actions (one query per incident).")] = True,
) -> Incidents:
    """List incidents, newest first."""
    as_of, plans = await try_catch_up(ledger), await scopes.load_visible_incidents(ledger)
    page = dict(list(reversed(plans.items()))[offset : offset + limit])
    summaries, _ = await _summarise_all(ledger, page, new)
    return {"incidents": summaries, **page_info(offset, summaries, len(plans), as_of)}


async def show(ledger: Ledger, name: Name) -> Incident:
    """Show an incident's progress: its actions by undo state, and whether it is paused."""
    as_of, seals = await try_catch_up(ledger), await scopes.load_plan_seals(ledger, name)
    [summary], pauses = await _summarise_all(ledger, {name: seals}, count_new=True)
    return {
        **summary,
        "orphans": await incidents.count_orphans(ledger.database, name),
        "frozen": pauses.manual_pause(None) is not None,
        "warning": _OVER_QUOTA if summary["new"] is None else None,
        "as_of": as_of,
    }


async def pause(ledger: Ledger, name: Name, by: Author, note: str | None = None) -> Incident:
    """Start no more of an incident's undos. Provider calls already under way will finish."""
    await try_catch_up(ledger)
    await scopes.load_plan_seals(ledger.with_priority(), name)
    await freezes.append_control(ledger, "pause", by, note, incident=name)
    with confirmation.after_change("paused"):
        return await show(ledger, name)


async def resume(
    ledger: Ledger,
    name: Name,
    by: Author,
    note: str | None = None,
    max_failures: MaxFailures | None = None,
    wait: Wait = True,
    progress: Progress = no_progress,
) -> Incident:
    """Resume a paused incident, and reset its circuit breaker's count of failures."""
    worker = confirmation.make_local_worker(ledger)
    await ledger.pipeline.catch_up()
    seals = await scopes.load_plan_seals(ledger, name)
    await freezes.append_control(
        ledger, "resume", by, note, incident=name, max_failures=max_failures
    )
    with confirmation.after_change("resumed"):
        if not wait:
            return await show(ledger, name)
        plans, warning = [seal.plan_id for seal in seals], None
        try:
            pending, _ = await undos.progress(ledger.database, plans)
            await wait_for_undos(ledger.with_priority(), worker, plans, pending, progress)
        except Unavailable as error:
            warning = confirmation.unfinished_warning(error)
        incident = await show(ledger, name)
    return {**incident, "warning": warning or incident["warning"]}


async def close(ledger: Ledger, name: Name, by: Author, cause: str, test: str) -> Incident:
    """Close an incident with its cause and its new test. Refused if any action is open or new."""
    for field, text in (("cause", cause), ("test", test)):
        if not checked_note(text.strip(), field):
            raise Misuse(f"{field}: cannot be empty.")
    await ledger.pipeline.catch_up()
    incident = await show(ledger, name)
    if incident["new"] is None:
        raise AmendsError(f"Cannot close {name!r}. {_OVER_QUOTA}")
    if incident["open"] or incident["new"]:
        raise AmendsError(
            f"Cannot close {name!r}: {incident['open']:,} of its actions are open, and "
            f"{incident['new']:,} new ones match it. `amends incident show` says what is next."
        )
    await freezes.append_control(ledger, "close", by, None, incident=name, cause=cause, test=test)
    with confirmation.after_change("closed"):
        return await show(ledger, name)


async def _summarise_all(
    ledger: Ledger, plans: Mapping[str, Sequence[PlanSeal]], count_new: bool
) -> tuple[list[IncidentSummary], Pauses]:
    async def find_all_new() -> dict[str, _New]:
        return {n: await _find_new(ledger, n, plans[n]) if count_new else _NOT_KNOWN for n in plans}

    new, shares, pauses, controls = await asyncio.gather(
        find_all_new(),
        incidents.count_by_state(ledger.database, plans),
        freezes.load_pauses(ledger),
        incidents.controls(ledger.database),
    )
    closings = {c.incident: c for _, c in controls if c.act == "close"}
    summaries = [_summarise(n, plans[n], shares[n], new[n], pauses, closings.get(n)) for n in plans]
    return summaries, pauses


def _summarise(
    name: str,
    seals: Sequence[PlanSeal],
    shares: Sequence[incidents.StateCount],
    new: _New,
    pauses: Pauses,
    closing: UndoControl | None,
) -> IncidentSummary:
    states = Counter[str]()
    for share in shares:
        states[share.undo_state] += share.actions
    n_open = sum(count for state, count in states.items() if state not in CLOSED)
    closed = None
    if closing and closing.at > seals[-1].request.at:  # A later plan reopens the incident.
        closed = Closing(at=closing.at, by=closing.by, cause=closing.cause, test=closing.test)
    because = None
    if control := pauses.manual_pause(name):
        because = f"{control.by} paused it" + (f": {control.note}" if control.note else "")
    elif n_open and (failures := pauses.tripped_failures(name)):
        because = f"{failures} of its undos ended failed or unknown"
    finished: Literal["closed", "settled"] = "closed" if closed else "settled"
    return {
        "name": name,
        "status": "paused" if because and n_open else "open" if n_open or new["new"] else finished,
        "paused": because is not None,
        "paused_because": because,
        "actions": states.total(),
        "open": n_open,
        **new,
        "states": dict(states.most_common()),
        "shares": [
            {"class": class_, "undo_state": state, "reason": reason, "actions": count}
            for class_, state, reason, count in shares
        ],
        "confirmations": list(map(_describe_plan, seals)),
        "closed": closed,
    }


def _describe_plan(seal: PlanSeal) -> Confirmation:
    request = seal.request
    return Confirmation(
        at=request.at,
        by=request.by,
        what=request.verdict or ("review" if request.review else "undo"),
        count=seal.expected,
        selection=seal.selection,
        note=request.note,
    )


async def _find_new(ledger: Ledger, name: str, seals: Sequence[PlanSeal]) -> _New:
    """Count open actions that match the incident's filter selections but are not in it."""
    matches: dict[Key, dict[str, Any]] = {}
    for given in {repr(s.selection): s.selection for s in seals if not s.request.verdict}.values():
        if not given.keys() & {"action_ids", "ids_from", "incident"}:
            scope = await scopes.scope_of(ledger, Selection.model_validate(given))
            try:
                keys = await selections.open_outside_incident(ledger.database, scope, name)
            except BadQuery:
                return _NOT_KNOWN
            matches |= dict.fromkeys(keys, given)
    return _New(new=len(matches), new_in=next(iter(matches.values()), None))
