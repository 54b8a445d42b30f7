"""Lists, shows, pauses, resumes and closes incidents: the bulk undos that share a name."""

import asyncio
import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

from amends.app.arguments import Author, MaxFailures, Name, Offset, PageSize, Wait, checked_note
from amends.app.gate import freezes
from amends.app.incidents import runbook, waits
from amends.app.queries import scopes
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.queries.rows import Paged, page_info
from amends.app.undo import confirmation
from amends.app.undo.completion import Progress, no_progress, wait_for_undos
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.selection import Selection
from amends.domain.errors import AmendsError, BadQuery, Misuse, Unavailable, quoted
from amends.domain.incidents.closings import closings_by_plan
from amends.domain.incidents.pauses import Pauses
from amends.domain.undo.decisions import CLOSED, PENDING, State
from amends.domain.undo.entries import PlanSeal, UndoControl
from amends.projections.queries import incidents, undos
from amends.projections.sql import selections
from amends.text.phrases import count, count_new

NewActions = dict[Key, dict[str, Any]]  # Each with a selection that it matches.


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


class ActionKey(TypedDict):
    tenant_id: str
    action_id: str


class IncidentSummary(TypedDict):
    name: str
    status: Literal["open", "paused", "settled", "closed"]  # Settled: ready to be closed.
    paused: bool
    paused_because: str | None
    actions: int
    open: int
    # How many open actions match one of the incident's selections but are not in the incident.
    # None if the search was not requested, or exceeded the query quota.
    new: int | None
    new_in: dict[str, Any] | None  # A selection that matches some of those actions.
    new_actions: list[ActionKey]  # Only the first few.
    orphans: int  # How many actions the incident's undos orphaned that are still unsettled.
    states: dict[str, int]
    shares: list[Tally]  # Action counts by class, undo state and reason.
    outcomes: list[runbook.Outcome]  # The same actions, each in one step of the runbook.
    confirmations: list[Confirmation]
    closed: Closing | None  # The latest closing. It stays when the incident reopens.
    closings: list[Closing]  # Oldest first.


class Incident(IncidentSummary):
    orphans_being_undone: int  # Not in `orphans`, but still open, as when their undo has failed.
    undone_in_part: int  # Closed, although less than their amount was given back.
    frozen: bool
    write_freezes: list[runbook.WriteFreeze]
    waits: list[waits.Wait]
    turned_away: list[incidents.TurnedAway]  # Only the oldest, if there are many.
    turned_away_count: int | None  # None if the search exceeded the query quota.
    warning: str | None
    as_of: AsOf


class Incidents(Paged):
    incidents: list[IncidentSummary]


_OVER_QUOTA = "The search for {} actions exceeded AMENDS_QUERY_SECONDS or AMENDS_QUERY_MB."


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
    """Show an incident's progress, what it waits for, and what it left behind."""
    as_of, seals = await try_catch_up(ledger), await scopes.load_plan_seals(ledger, name)

    async def find_turned_away() -> tuple[list[incidents.TurnedAway], int | None]:
        try:
            return await incidents.turned_away(
                ledger.database, name, seals, bounds.TURNED_AWAY_LISTED
            )
        except BadQuery:
            return [], None

    (summaries, pauses), (turned_away, total), being_undone, in_part = await asyncio.gather(
        _summarise_all(ledger, {name: seals}, with_new=True),
        find_turned_away(),
        incidents.count_orphans_being_undone(ledger.database, name),
        incidents.count_undone_in_part(ledger.database, name),
    )
    summary: IncidentSummary = summaries[0]
    closed = closing_in_force(summary)
    is_waiting = summary["states"].keys() & PENDING
    unknown = "new" if summary["new"] is None else "turned-away" if total is None else None
    return {
        **summary,
        "orphans_being_undone": being_undone,
        "undone_in_part": in_part,
        "frozen": pauses.manual_pause(None) is not None,
        "write_freezes": await runbook.find_freezes(ledger, name, closed and closed["at"]),
        "waits": await waits.find_waits(ledger, name, pauses) if is_waiting else [],
        "turned_away": turned_away,
        "turned_away_count": total,
        "warning": unknown and _OVER_QUOTA.format(unknown),
        "as_of": as_of,
    }


def closing_in_force(incident: IncidentSummary) -> Closing | None:
    """Return the latest closing, unless the incident has reopened since."""
    return incident["closed"] if incident["status"] == "closed" else None


def headline(incident: Incident) -> str:
    """Sum an incident up, so that what it left behind is never missed."""
    actions, turned_away = count(incident["actions"], "action"), incident["turned_away_count"]
    orphans = incident["orphans"] + incident["orphans_being_undone"]
    behind = [f"{count(orphans, 'orphan')} open"] if orphans else []
    if incident["undone_in_part"]:
        behind.append(f"{incident['undone_in_part']:,} undone only in part")
    if turned_away != 0:
        writes = count(turned_away, "write") if turned_away else "an unknown number of writes"
        behind.append(f"{writes} turned away")
    but = f", but {' and '.join(behind)}" if behind else ""
    return f"{actions}, {incident['open']:,} open, {count_new(incident['new'])}{but}"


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
    if closing := closing_in_force(incident):
        raise _closed_already(name, closing)
    if incident["new"] is None:
        raise AmendsError(f"Cannot close {name!r}. {_OVER_QUOTA.format('new')}")
    if incident["open"] or incident["new"]:
        raise AmendsError(
            f"Cannot close {name!r}: it has {count(incident['open'], 'open action')}, and matches "
            f"{count(incident['new'], 'new one')}. `amends incident show` says what is next."
        )
    await freezes.append_control(ledger, "close", by, None, incident=name, cause=cause, test=test)
    with confirmation.after_change("closed"):
        await ledger.pipeline.catch_up()
        incident = await show(ledger, name)
    first = incident["closed"]
    if first and (first["by"], first["cause"], first["test"]) != (by, cause, test):
        raise _closed_already(name, first)
    return incident


def _closed_already(name: str, closing: Closing) -> AmendsError:
    return AmendsError(
        f"{closing['by']} has closed {name!r} already, at {closing['at']:%Y-%m-%d %H:%M:%S} UTC, "
        f"with the cause {quoted(closing['cause'])}. Nothing was changed."
    )


async def _summarise_all(
    ledger: Ledger, plans: Mapping[str, Sequence[PlanSeal]], with_new: bool
) -> tuple[list[IncidentSummary], Pauses]:
    async def find_all_new() -> dict[str, NewActions]:
        found = {}
        for name in plans if with_new else ():
            with suppress(BadQuery):
                found[name] = await find_new(ledger, name, plans[name])
        return found

    new, shares, orphans, pauses, controls = await asyncio.gather(
        find_all_new(),
        incidents.count_by_state(ledger.database, plans),
        incidents.count_orphans(ledger.database, plans),
        freezes.load_pauses(ledger),
        incidents.controls(ledger.database),
    )
    return [
        _summarise(name, seals, shares[name], new.get(name), orphans[name], pauses, controls)
        for name, seals in plans.items()
    ], pauses


def _summarise(
    name: str,
    seals: Sequence[PlanSeal],
    shares: Sequence[incidents.StateCount],
    new: NewActions | None,
    orphans: int,
    pauses: Pauses,
    controls: Sequence[tuple[int, UndoControl]],
) -> IncidentSummary:
    states = Counter[str]()
    for share in shares:
        states[share.undo_state] += share.actions
    n_open = sum(number for state, number in states.items() if state not in CLOSED)
    by_plan = closings_by_plan(
        [seal.request.seal_offset or 0 for seal in seals],
        ((offset, c) for offset, c in controls if (c.act, c.incident) == ("close", name)),
    )
    closings = [Closing(at=c.at, by=c.by, cause=c.cause, test=c.test) for c in by_plan.values()]
    because = None
    if control := pauses.manual_pause(name):
        because = f"{control.by} paused it" + (f": {control.note}" if control.note else "")
    elif n_open and (failures := pauses.tripped_failures(name)):
        because = f"{failures} of its undos ended failed or unknown"
    finished: Literal["closed", "settled"] = "closed" if len(seals) in by_plan else "settled"
    first_new = heapq.nsmallest(bounds.NEW_LISTED, new or ())
    return {
        "name": name,
        "status": "paused" if because and n_open else "open" if n_open or new else finished,
        "paused": because is not None,
        "paused_because": because,
        "actions": states.total(),
        "open": n_open,
        "new": None if new is None else len(new),
        "new_in": new[first_new[0]] if new else None,
        "new_actions": [ActionKey(tenant_id=tenant, action_id=id_) for tenant, id_ in first_new],
        "orphans": orphans,
        "states": dict(states.most_common()),
        "shares": [
            {"class": class_, "undo_state": state, "reason": reason, "actions": number}
            for class_, state, reason, number, _ in shares
        ],
        "outcomes": runbook.list_outcomes(name, shares),
        "confirmations": list(map(_describe_plan, seals)),
        "closed": closings[-1] if closings else None,
        "closings": closings,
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


async def find_new(ledger: Ledger, name: str, seals: Sequence[PlanSeal]) -> NewActions:
    """Find the open actions that match the incident's filter selections but are not in it."""
    matches: NewActions = {}
    for given in {repr(s.selection): s.selection for s in seals if not s.request.verdict}.values():
        if not given.keys() & {"action_ids", "ids_from", "incident"}:
            scope = await scopes.scope_of(ledger, Selection.model_validate(given))
            keys = await selections.open_outside_incident(ledger.database, scope, name)
            matches |= dict.fromkeys(keys, given)
    return matches
