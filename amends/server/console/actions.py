"""The pages that list actions and show a single action."""

import asyncio
from functools import partial
from typing import Any

from fastapi import Response

from amends.app.queries import charts, many_actions, one_action
from amends.domain import bounds
from amends.domain.errors import TooLarge
from amends.domain.values.exact_json import comparison_key
from amends.server.console import chart_layout
from amends.server.console.visits import ACTION, FILTERS, Pages, Visit, download
from amends.text import spreadsheets

_PAGE = 50

pages = Pages()


@pages.get("/actions", FILTERS, "open", "offset")
async def list_actions(visit: Visit) -> Response:
    answer = await visit.call(
        many_actions.list_actions, selection=visit.filters, limit=_PAGE, **visit.query
    )
    only = {"open": "true"} if visit.query.get("open") == "true" else {}
    return visit.page("actions.html", answer=answer, only=only, offset=visit.offset, size=_PAGE)


@pages.get("/actions.csv", FILTERS, "open")
async def download_actions(visit: Visit) -> Response:
    maximum = bounds.LISTED_ACTIONS
    find = partial(visit.call, many_actions.list_actions, selection=visit.filters, **visit.query)
    if (await find(limit=0))["total"] > maximum:  # Refuse, since a truncated CSV looks complete.
        raise TooLarge(f"A download has at most {maximum:,} actions. Add a filter, or use SQL.")
    answer = await find(limit=maximum)
    csv = await asyncio.to_thread(spreadsheets.actions_as_csv, answer["actions"])
    return download("actions.csv", csv)


@pages.get("/action", *ACTION)
async def show_action(visit: Visit) -> Response:
    shown = await visit.call(one_action.show, **visit.action)
    return visit.page("action.html", shown=shown, changes=field_changes(shown))


@pages.get("/action/lineage", *ACTION)
async def draw_lineage(visit: Visit) -> Response:
    lineage = await visit.call(charts.lineage, **visit.action)
    graph = chart_layout.graph(lineage)
    return visit.page("lineage.html", lineage=lineage, graph=graph, action=visit.action)


@pages.get("/action/call", FILTERS, "action_id")
async def show_call(visit: Visit) -> Response:
    answer = await visit.call(many_actions.list_actions, selection=visit.filters, limit=_PAGE)
    return visit.page("call.html", answer=answer, current_id=visit.query.get("action_id"))


def field_changes(shown: one_action.ActionDetails) -> list[tuple[str, Any, Any, bool]]:
    """Return each field of the target: its name, old value, new value, and whether they differ."""
    action = shown["action"]
    before, after = (
        state if isinstance(state, dict) else {} if state is None else {"state": state}
        for state in ((action["prior_state"], action["new_state"]) if action else ({}, {}))
    )
    rows = ((name, before.get(name), after.get(name)) for name in {**before, **after})
    return [(name, old, new, comparison_key(old) != comparison_key(new)) for name, old, new in rows]
