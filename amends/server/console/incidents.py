"""The pages that list incidents and show an incident's progress through the runbook."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastapi import Response

from amends.app.gate.freezes import Freeze, is_version_frozen, list_freezes
from amends.app.incidents import incident_report, lifecycle
from amends.app.incidents.lifecycle import Incident
from amends.app.queries import many_actions
from amends.domain.undo.decisions import PENDING, QUEUED
from amends.server.console.visits import Pages, Visit, navigate

_PAGE = 20
_MESSAGE = 4
_OTHER_CLASSES = [0, 1, 2, 3, 5, None]

pages = Pages()


class Count(NamedTuple):
    actions: int
    filters: dict[str, Any]  # The selection that lists those actions.


@pages.get("/incidents", "offset")
async def list_incidents(visit: Visit) -> Response:
    answer = await visit.call(lifecycle.list_incidents, limit=_PAGE, new=False, **visit.query)
    return visit.page("incidents.html", answer=answer, offset=visit.offset, size=_PAGE)


@pages.get("/incident", "name")
async def show_incident(visit: Visit) -> Response:
    incident, frozen = await asyncio.gather(
        visit.call(lifecycle.show, **visit.query), visit.call(list_freezes)
    )
    freezes = frozen["freezes"]
    runbook = _runbook(incident, freezes)
    return visit.page("incident.html", incident=incident, freezes=freezes, runbook=runbook)


@pages.get("/incident/orphans", "name", "offset")
async def list_orphans(visit: Visit) -> Response:
    name = visit.query.get("name", "")
    answer = await visit.call(
        many_actions.list_orphans, selection={"incident": name}, limit=_PAGE, offset=visit.offset
    )
    return visit.page("orphans.html", answer=answer, name=name, offset=visit.offset, size=_PAGE)


@pages.get("/incident/report", "name")
async def report_incident(visit: Visit) -> Response:
    report = await visit.call(incident_report.build_report, **visit.query)
    return visit.page("report.html", report=report)


@pages.post("/incident/pause", "name")
async def pause(visit: Visit) -> Response:
    await visit.call(lifecycle.pause, **visit.query)
    return navigate()


@pages.post("/incident/resume", "name")
async def resume(visit: Visit) -> Response:
    await visit.call(lifecycle.resume, **visit.query)
    return navigate()


@pages.post("/incident/close", "name")
async def close(visit: Visit) -> Response:
    form = await visit.form()
    await visit.call(lifecycle.close, **visit.query, cause=form.get("cause"), test=form.get("test"))
    return navigate()


def _runbook(incident: Incident, freezes: Sequence[Freeze]) -> dict[str, Any]:
    def count(states: Sequence[str], classes: Sequence[int | None] = ()) -> Count:
        actions = sum(
            share["actions"]
            for share in incident["shares"]
            if share["undo_state"] in states and (not classes or share["class"] in classes)
        )
        filters = {"incident": incident["name"], "undo_state": states, "class": classes}
        return Count(actions, filters)

    versions: dict[str, bool] = {}  # Each selected prompt version, and whether it is frozen.
    for selection in (confirmation["selection"] for confirmation in incident["confirmations"]):
        for name in selection.get("prompt_version", ()):
            is_stopped = is_version_frozen(freezes, name, selection.get("tenant_id", ()))
            versions[name] = versions.get(name, True) and is_stopped
    pending, to_correct = count(PENDING), count(QUEUED, [_MESSAGE])
    failed = count(["failed", "unknown"])
    to_review = count(QUEUED, _OTHER_CLASSES)
    is_clear, is_closed = incident["open"] == incident["new"] == 0, incident["status"] == "closed"
    is_frozen = bool(versions) and all(versions.values())
    is_reviewing = bool(to_review.actions or incident["orphans"])
    progress = {  # For each step: whether it is due now, and if not, whether it is done.
        "freeze": (bool(versions) and not (is_frozen or is_closed), is_frozen),
        "count": (bool(incident["new"]), True),
        "cancel": (False, not pending.actions),
        "fix": (bool(pending.actions), not failed.actions),
        "correct": (bool(to_correct.actions), True),
        "review": (is_reviewing, not pending.actions),
        "verify": (False, is_clear),
        "record": (is_clear and not is_closed, is_closed),
    }
    return {
        "versions": versions,
        "cancelled": count(["cancelled"]),
        "pending": pending,
        "fixed": count(["reversed"]),
        "failed": failed,
        "corrected": count(["compensated"], [_MESSAGE]),
        "to_correct": to_correct,
        "to_review": to_review,
        "settled": count(["compensated", "recorded", "kept"], _OTHER_CLASSES),
        "steps": progress,
    }
