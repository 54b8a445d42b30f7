"""The home page: a chart of actions over time, and the blast radius of the selection."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from fastapi import Request, Response

from amends.app.gate import freezes
from amends.app.queries import charts, many_actions, selection_params
from amends.app.versions import watch
from amends.domain.actions.selection import REPEATABLE, Selection
from amends.domain.values import exact_json
from amends.domain.values.times import EPOCH, LATEST, parse_clamped_time
from amends.server.console import chart_layout
from amends.server.console.renderer import instant, render
from amends.server.console.visits import FILTERS, Pages, Visit
from amends.server.console.wording import Problem

_GROUPINGS = {
    "class,tool": "Class and tool",
    "tenant_id": "Tenant",
    "undo_state": "Undo state",
    "prompt_version": "Version",
    "agent_id": "Agent",
    "call_id": "Call",
}
_PERIODS = {"hour": timedelta(hours=1), "day": timedelta(days=1)}
_MAX_GROUPS = 200
_NO_VERSION = "prompt_version=null"

pages = Pages()


def _show_mistake(request: Request, problem: Problem) -> Response:
    pairs = request.query_params.multi_items()
    typed = [
        (name, value) for name, value in pairs if value and name in selection_params.PARAMETERS
    ]
    return render(request, "mistake.html", 400, typed=typed, problem=problem)


@pages.get("/", FILTERS, "by", "chart_from", "chart_to", refused=_show_mistake)
async def blast_radius(visit: Visit) -> Response:
    filters, by = visit.filters, visit.query.get("by", "class,tool")

    async def count_selection() -> many_actions.BlastRadius | None:
        """Skip the count if there are no filters, because counting the whole ledger is slow."""
        if not filters:
            return None
        return await visit.call(many_actions.blast_radius, selection=filters, by=by.split(","))

    radius, chart, frozen, watched = await asyncio.gather(
        count_selection(),
        visit.call(charts.activity, selection=_chart_selection(visit)),
        visit.call(freezes.list_freezes),
        visit.call(watch.list_versions, limit=4, fresh=False),
    )
    start, end = chart["start"], chart["end"]
    chart["lanes"].sort(key=lambda row: row["prompt_version"] or "")  # Keep rows in a fixed order.
    largest = max((max(series["counts"]) for series in chart["lanes"]), default=0)
    window = map(parse_clamped_time, (filters.get("from", start), filters.get("to", end)))
    groups = radius["groups"][:_MAX_GROUPS] if radius else []
    rules, versions = frozen["freezes"], filters.get("prompt_version", ())
    tenants = filters.get("tenant_id", visit.tenants)
    return visit.page(
        "radius.html",
        radius=radius,
        groups=[(group, _group_selection(filters, group, by.split(","))) for group in groups],
        by=by,
        groupings=_GROUPINGS,
        freezes=rules,
        new_versions=watched["versions"],
        unfrozen=[name for name in versions if not freezes.is_version_frozen(rules, name, tenants)],
        chart=chart,
        others=_other_conditions(filters),
        no_version=_NO_VERSION,
        most=largest,
        paths=[chart_layout.bars(series["counts"], largest) for series in chart["lanes"]],
        ticks=chart_layout.ticks(start, end),
        window=[chart_layout.percent_across(moment, start, end) for moment in window],
        view=_chart_range(start, end) | ({"by": by} if "by" in visit.query else {}),
        moves=_pan_and_zoom(start, end),
    )


def _chart_selection(visit: Visit) -> dict[str, Any]:
    """Return what to chart: the URL's range, or else the window plus its length on each side."""
    filters = visit.filters
    ends = {end: visit.query.get(f"chart_{end}") for end in ("from", "to")}
    if any(ends.values()):
        labels = {end: f"chart_{end}" for end in ends}
        ends = Selection.from_user_input(ends, datetime.now(UTC), labels).as_json()
    else:
        ends = {end: filters.get(end) for end in ("from", "to")}
        if all(ends.values()):
            start, end = map(parse_clamped_time, ends.values())
            wide = _chart_range(start - (end - start), end + (end - start))
            ends = {"from": wide["chart_from"], "to": wide["chart_to"]}
    chart_filters = filters | ends | {"where": _other_conditions(filters)}
    return {name: value for name, value in chart_filters.items() if value}


def _other_conditions(filters: Mapping[str, Any]) -> list[str]:
    """Leave out the condition that picks a row of the chart, since the other rows are drawn too."""
    return [text for text in filters.get("where", ()) if text != _NO_VERSION]


def _chart_range(start: datetime, end: datetime) -> dict[str, str]:
    return {"chart_from": instant(max(start, EPOCH)), "chart_to": instant(min(end, LATEST))}


def _pan_and_zoom(start: datetime, end: datetime) -> dict[str, dict[str, str]]:
    half = (end - start) / 2
    return {
        "← Earlier": _chart_range(start - half, end - half),
        "Zoom in": _chart_range(start + half / 2, end - half / 2),
        "Zoom out": _chart_range(start - 2 * half, end + 2 * half),
        "Later →": _chart_range(start + half, end + half),
    }


def _group_selection(
    filters: Mapping[str, Any], group: Mapping[str, Any], by: list[str]
) -> dict[str, Any]:
    """Return the selection that matches exactly the actions of one group."""
    narrowed = dict(filters)
    for name in by:
        value = group[name]
        if name in _PERIODS:
            start = parse_clamped_time(value)
            first = parse_clamped_time(narrowed.get("from", start))
            last = parse_clamped_time(narrowed.get("to", LATEST))
            narrowed["from"] = max(start, first).isoformat()
            narrowed["to"] = min(start + _PERIODS[name], last).isoformat()
        elif name == "class" or (name in REPEATABLE and value):
            narrowed[name] = [value]
        else:
            literal = f'"{value}"' if isinstance(value, str) else exact_json.as_text(value)
            narrowed["where"] = [*narrowed.get("where", ()), f"{name}={literal}"]
    return narrowed
