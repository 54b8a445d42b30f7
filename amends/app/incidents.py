"""Incidents: confirmed bulk undos, from the confirmation to the record."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from typing_extensions import TypedDict

from amends.app import freezing, requesting, scoping
from amends.app.freshness import AsOf, freshen
from amends.app.waiting import Progress, unwatched
from amends.app.wiring import Ledger
from amends.ledger import limits
from amends.ledger.actions import Key
from amends.ledger.brakes import Brakes
from amends.ledger.decisions import CLOSED
from amends.ledger.entries import Control, PlanSeal
from amends.ledger.errors import AmendsError, Misuse
from amends.ledger.selection import Selection
from amends.ledger.words import checked_note
from amends.projections import incidents, selecting, undos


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


class Summary(TypedDict):
    name: str
    status: Literal["open", "paused", "settled", "closed"]  # Settled: only the record is lacking.
    paused: bool
    paused_because: str | None
    actions: int
    open: int
    new: int  # Open actions that match a selection of its, and were not confirmed.
    new_in: dict[str, Any] | None  # That selection.
    states: dict[str, int]
    confirmations: list[Confirmation]
    closed: Closing | None


class Incident(Summary):
    orphans: int  # What its undos left orphaned, and nobody has settled.
    frozen: bool
    warning: str | None
    as_of: AsOf


class Incidents(TypedDict):
    incidents: list[Summary]
    total: int
    as_of: AsOf


async def list_incidents(ledger: Ledger, limit: int) -> Incidents:
    """The newest first."""
    as_of = await freshen(ledger)
    plans: dict[str, list[PlanSeal]] = {}
    for seal in await incidents.seals(ledger.database):
        plans.setdefault(seal.request.incident or "", []).append(seal)
    brakes, controls = await freezing.brakes(ledger), await _controls(ledger)
    found = [
        (await _summary(ledger, name, plans[name], brakes, controls))[0]
        for name in list(reversed(plans))[:limit]
    ]
    return {"incidents": found, "total": len(plans), "as_of": as_of}


async def show(ledger: Ledger, name: str) -> Incident:
    as_of = await freshen(ledger)
    seals, brakes = await scoping.seals_of(ledger, name), await freezing.brakes(ledger)
    summary, members = await _summary(ledger, name, seals, brakes, await _controls(ledger))
    orphans = (await undos.in_states(ledger.database, ["orphaned"])).values()
    return {
        **summary,
        "orphans": sum((o.tenant_id, o.cause) in members for o in orphans if o.key not in members),
        "frozen": brakes.pause(None) is not None,
        "warning": None,
        "as_of": as_of,
    }


async def pause(ledger: Ledger, name: str, by: str, note: str | None) -> Incident:
    """Calls that are out will finish. No other starts."""
    await freshen(ledger)
    await scoping.seals_of(ledger, name)
    await freezing.control(ledger, "pause", by, note, incident=name)
    return await show(ledger, name)


async def resume(
    ledger: Ledger,
    name: str,
    by: str,
    note: str | None = None,
    max_failures: int | None = None,
    progress: Progress = unwatched,
) -> Incident:
    """Lift a pause, start the breaker's count again, and wait as `undo` does."""
    worker = requesting.own_worker(ledger)
    await ledger.pipeline.catch_up()
    await scoping.seals_of(ledger, name)
    await freezing.control(ledger, "resume", by, note, incident=name, max_failures=max_failures)
    members = await incidents.members(ledger.database, name)
    ended, _ = await requesting.see_through(ledger, members, worker, progress)
    return {**await show(ledger, name), "warning": ended.get("warning")}


async def close(ledger: Ledger, name: str, by: str, cause: str, test: str) -> Incident:
    for flag, text in (("--cause", cause), ("--test", test)):
        if not checked_note(text.strip(), flag):
            raise Misuse(f"{flag} cannot be empty.")
    await ledger.pipeline.catch_up()
    incident = await show(ledger, name)
    if incident["open"] or incident["new"]:
        raise AmendsError(
            f"Cannot close {name!r}: {incident['open']:,} of its actions are open, and "
            f"{incident['new']:,} new ones match it. `amends incident show` says what is next."
        )
    await freezing.control(ledger, "close", by, None, incident=name, cause=cause, test=test)
    return await show(ledger, name)


async def _controls(ledger: Ledger) -> list[Control]:
    return [control for _, control in await incidents.controls(ledger.database)]


async def _summary(
    ledger: Ledger, name: str, seals: Sequence[PlanSeal], brakes: Brakes, controls: list[Control]
) -> tuple[Summary, set[Key]]:
    members = await incidents.members(ledger.database, name)
    standing = await undos.load(ledger.database, members)
    states = Counter[str](standing[key].state for key in members)
    open_ = sum(count for state, count in states.items() if state not in CLOSED)
    new = await _matching(ledger, seals)
    for key in members:
        new.pop(key, None)
    closings = [c for c in controls if (c.incident, c.act) == (name, "close")]
    closed = None
    if closings and (last := closings[-1]).at > seals[-1].request.at:
        closed = Closing(at=last.at, by=last.by, cause=last.cause, test=last.test)
    because = None
    if by_hand := brakes.pause(name):
        because = f"{by_hand.by} paused it" + (f": {by_hand.note}" if by_hand.note else "")
    elif open_ and (failures := brakes.tripped(name)):
        because = f"{failures} of its undos ended failed or unknown"
    at_rest: Literal["closed", "settled"] = "closed" if closed else "settled"
    summary: Summary = {
        "name": name,
        "status": "paused" if because and open_ else "open" if open_ or new else at_rest,
        "paused": because is not None,
        "paused_because": because,
        "actions": len(members),
        "open": open_,
        "new": len(new),
        "new_in": next(iter(new.values()), None),
        "states": dict(states.most_common()),
        "confirmations": list(map(_confirmation, seals)),
        "closed": closed,
    }
    return summary, set(members)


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


async def _matching(ledger: Ledger, seals: Sequence[PlanSeal]) -> dict[Key, dict[str, Any]]:
    """The open actions that each selection finds now. A list of ids finds no more than it did."""
    found: dict[Key, dict[str, Any]] = {}
    for chosen in {repr(s.selection): s.selection for s in seals if not s.request.verdict}.values():
        if not chosen.keys() & {"action_ids", "ids_from", "incident"}:
            scope = await scoping.scope_of(ledger, Selection.model_validate(chosen))
            keys, _ = await selecting.oldest(
                ledger.database, scope, limits.SQL_ROWS, only_open=True
            )
            found |= dict.fromkeys(keys, chosen)
    return found
