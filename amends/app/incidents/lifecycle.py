"""Incidents: confirmed bulk undos, from the confirmation to the record."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field
from typing_extensions import TypedDict

from amends.app.arguments import Limit, MaxFailures, Name, Offset, Wait, Who
from amends.app.gate import freezes
from amends.app.names_and_notes import checked_note
from amends.app.queries import scopes
from amends.app.queries.freshness import AsOf, freshen
from amends.app.queries.rows import Paged, paged
from amends.app.undo import confirmation
from amends.app.undo.completion import Progress, unwatched, wait_for
from amends.app.wiring import Ledger
from amends.domain.actions.action import Key
from amends.domain.actions.selection import Selection
from amends.domain.errors import AmendsError, BadQuery, Misuse, Unavailable
from amends.domain.incidents.pauses import Pauses
from amends.domain.undo.decisions import CLOSED, State
from amends.domain.undo.entries import Control, PlanSeal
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


Share = TypedDict(
    "Share", {"class": int | None, "undo_state": State, "reason": str | None, "actions": int}
)


class Summary(TypedDict):
    name: str
    status: Literal["open", "paused", "settled", "closed"]  # Settled: only the record is lacking.
    paused: bool
    paused_because: str | None
    actions: int
    open: int
    # Open actions that match a selection of its, and were not confirmed. None if nobody looked,
    # or the query was stopped at a limit.
    new: int | None
    new_in: dict[str, Any] | None  # That selection.
    states: dict[str, int]
    shares: list[Share]  # The same, by class and reason too.
    confirmations: list[Confirmation]
    closed: Closing | None


class Incident(Summary):
    orphans: int  # What its undos left orphaned, and nobody has settled.
    frozen: bool
    warning: str | None
    as_of: AsOf


class Incidents(Paged):
    incidents: list[Summary]


class _New(NamedTuple):
    number: int | None
    selection: dict[str, Any] | None


_NOT_KNOWN = _New(None, None)
_TOO_HEAVY = "The look for new actions was stopped at AMENDS_QUERY_SECONDS or AMENDS_QUERY_MB."


async def list_incidents(
    ledger: Ledger,
    limit: Limit = 20,
    offset: Offset = 0,
    new: Annotated[bool, Field(description="Look for new actions, a query each.")] = True,
) -> Incidents:
    """Incidents, the newest first."""
    as_of, plans = await freshen(ledger), await scopes.incidents_seen(ledger)
    page = dict(list(reversed(plans.items()))[offset : offset + limit])
    found, _ = await _summaries(ledger, page, new)
    return {"incidents": found, **paged(offset, found, len(plans), as_of)}


async def show(ledger: Ledger, name: Name) -> Incident:
    """How far an incident is."""
    as_of = await freshen(ledger)
    [summary], pauses = await _summaries(ledger, {name: await scopes.seals_of(ledger, name)}, True)
    return {
        **summary,
        "orphans": await incidents.orphans_left(ledger.database, name),
        "frozen": pauses.pause(None) is not None,
        "warning": _TOO_HEAVY if summary["new"] is None else None,
        "as_of": as_of,
    }


async def pause(ledger: Ledger, name: Name, by: Who, note: str | None = None) -> Incident:
    """Start no more of an incident's undos. Calls that are out will finish."""
    await freshen(ledger)
    await scopes.seals_of(ledger.urgently(), name)
    await freezes.control(ledger, "pause", by, note, incident=name)
    with confirmation.already_done("paused"):
        return await show(ledger, name)


async def resume(
    ledger: Ledger,
    name: Name,
    by: Who,
    note: str | None = None,
    max_failures: MaxFailures | None = None,
    wait: Wait = True,
    progress: Progress = unwatched,
) -> Incident:
    """Lift a pause, and count failures from zero."""
    worker = confirmation.own_worker(ledger)
    await ledger.pipeline.catch_up()
    seals = await scopes.seals_of(ledger, name)
    await freezes.control(ledger, "resume", by, note, incident=name, max_failures=max_failures)
    with confirmation.already_done("resumed"):
        if not wait:
            return await show(ledger, name)
        plans, warning = [seal.plan_id for seal in seals], None
        try:
            pending, _ = await undos.progress(ledger.database, plans)
            await wait_for(ledger.urgently(), worker, plans, pending, progress)
        except Unavailable as error:
            warning = confirmation.left_to_workers(error)
        incident = await show(ledger, name)
    return {**incident, "warning": warning or incident["warning"]}


async def close(ledger: Ledger, name: Name, by: Who, cause: str, test: str) -> Incident:
    """Record an incident's cause and its new test. Refused while anything in it is open or new."""
    for field, text in (("cause", cause), ("test", test)):
        if not checked_note(text.strip(), field):
            raise Misuse(f"{field}: cannot be empty.")
    await ledger.pipeline.catch_up()
    incident = await show(ledger, name)
    if incident["new"] is None:
        raise AmendsError(f"Cannot close {name!r}. {_TOO_HEAVY}")
    if incident["open"] or incident["new"]:
        raise AmendsError(
            f"Cannot close {name!r}: {incident['open']:,} of its actions are open, and "
            f"{incident['new']:,} new ones match it. `amends incident show` says what is next."
        )
    await freezes.control(ledger, "close", by, None, incident=name, cause=cause, test=test)
    with confirmation.already_done("closed"):
        return await show(ledger, name)


async def _summaries(
    ledger: Ledger, plans: Mapping[str, Sequence[PlanSeal]], look_for_new: bool
) -> tuple[list[Summary], Pauses]:
    async def news() -> list[_New]:
        return [await _new(ledger, n, plans[n]) if look_for_new else _NOT_KNOWN for n in plans]

    new, shares, pauses, controls = await asyncio.gather(
        news(),
        incidents.shares(ledger.database, plans),
        freezes.pauses(ledger),
        incidents.controls(ledger.database),
    )
    closings = {c.incident: c for _, c in controls if c.act == "close"}
    return [
        _summary(name, plans[name], shares[name], its_new, pauses, closings.get(name))
        for name, its_new in zip(plans, new, strict=True)
    ], pauses


def _summary(
    name: str,
    seals: Sequence[PlanSeal],
    shares: Sequence[incidents.Share],
    new: _New,
    pauses: Pauses,
    closing: Control | None,
) -> Summary:
    states = Counter[str]()
    for share in shares:
        states[share.undo_state] += share.actions
    open_ = sum(count for state, count in states.items() if state not in CLOSED)
    closed = None
    if closing and closing.at > seals[-1].request.at:
        closed = Closing(at=closing.at, by=closing.by, cause=closing.cause, test=closing.test)
    because = None
    if by_hand := pauses.pause(name):
        because = f"{by_hand.by} paused it" + (f": {by_hand.note}" if by_hand.note else "")
    elif open_ and (failures := pauses.tripped(name)):
        because = f"{failures} of its undos ended failed or unknown"
    at_rest: Literal["closed", "settled"] = "closed" if closed else "settled"
    return {
        "name": name,
        "status": "paused" if because and open_ else "open" if open_ or new.number else at_rest,
        "paused": because is not None,
        "paused_because": because,
        "actions": states.total(),
        "open": open_,
        "new": new.number,
        "new_in": new.selection,
        "states": dict(states.most_common()),
        "shares": [
            {
                "class": s.class_,
                "undo_state": s.undo_state,
                "reason": s.reason,
                "actions": s.actions,
            }
            for s in shares
        ],
        "confirmations": list(map(_confirmation, seals)),
        "closed": closed,
    }


def _confirmation(seal: PlanSeal) -> Confirmation:
    request = seal.request
    return Confirmation(
        at=request.at,
        by=request.by,
        what=request.verdict or ("review" if request.review else "undo"),
        count=seal.expected,
        selection=seal.selection,
        note=request.note,
    )


async def _new(ledger: Ledger, name: str, seals: Sequence[PlanSeal]) -> _New:
    """The open actions that its selections find now, and that it lacks. A list of ids finds no
    more than it did."""
    found: dict[Key, dict[str, Any]] = {}
    for chosen in {repr(s.selection): s.selection for s in seals if not s.request.verdict}.values():
        if not chosen.keys() & {"action_ids", "ids_from", "incident"}:
            scope = await scopes.scope_of(ledger, Selection.model_validate(chosen))
            try:
                keys = await selections.open_beside(ledger.database, scope, name)
            except BadQuery:
                return _NOT_KNOWN
            found |= dict.fromkeys(keys, chosen)
    return _New(len(found), next(iter(found.values()), None))
