"""The pages that list incidents and show an incident's progress through the runbook."""

import asyncio
from collections.abc import Sequence
from typing import Any

from fastapi import Response

from amends.app.gate.freezes import Freeze, is_version_frozen, list_freezes
from amends.app.incidents import customers, incident_report, lifecycle, report_outline
from amends.app.incidents.lifecycle import Incident
from amends.app.queries import many_actions
from amends.domain.incidents.steps import TITLES
from amends.server.console.visits import Pages, Visit, download, navigate

_PAGE = 20

pages = Pages()


@pages.get("/incidents", "offset")
async def list_incidents(visit: Visit) -> Response:
    answer = await visit.call(lifecycle.list_incidents, limit=_PAGE, **visit.query)
    return visit.page("incidents.html", answer=answer, offset=visit.offset, size=_PAGE)


@pages.get("/incident", "name")
async def show_incident(visit: Visit) -> Response:
    incident, frozen = await asyncio.gather(
        visit.call(lifecycle.show, **visit.query), visit.call(list_freezes)
    )
    freezes = frozen["freezes"]
    runbook = _runbook(incident, freezes)
    return visit.page(
        "incident.html", incident=incident, freezes=freezes, runbook=runbook, size=_PAGE
    )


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
    summary, sections = report_outline.summary(report), report_outline.sections(report)
    return visit.page("report.html", report=report, summary=summary, sections=sections)


@pages.get("/incident/customers.csv", "name")
async def download_customers(visit: Visit) -> Response:
    answer = await visit.call(customers.list_customers, **visit.query)
    return download("customers.csv", await asyncio.to_thread(customers.as_csv, answer))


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
    selected = [
        (version, confirmation["selection"].get("tenant_id", ()))
        for confirmation in incident["confirmations"]
        for version in confirmation["selection"].get("prompt_version", ())
    ]
    unfrozen = {name for name, tenants in selected if not is_version_frozen(freezes, name, tenants)}
    # A freeze that has been lifted still counts, since the step was done.
    past = incident["write_freezes"]
    was_frozen = bool(past) and all(is_version_frozen(past, *each) for each in selected)
    status, due = incident["status"], {o["step"] for o in incident["outcomes"] if o["open"]}
    is_clear = incident["open"] == incident["new"] == 0
    progress: dict[str, tuple[bool, bool]] = {  # Whether it is due now, and if not, is done.
        "freeze": (bool(unfrozen) and not (was_frozen or status == "closed"), was_frozen),
        "count": (bool(incident["new"]), True),
        **{str(step): (step in due, "fix" not in due) for step in TITLES},
        "verify": (
            is_clear and bool(incident["orphans"] + incident["orphans_being_undone"]),
            is_clear,
        ),
        "record": (status == "settled", status == "closed"),
    }
    return {"unfrozen": sorted(unfrozen), "titles": TITLES, "steps": progress}
