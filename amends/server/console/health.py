"""The pages for health, past failures, rejected events and SQL."""

import asyncio
from collections.abc import Collection
from datetime import date, timedelta

from fastapi import Response

from amends.app.queries import health, many_actions
from amends.app.review import failures
from amends.domain.errors import BadQuery
from amends.server.console import chart_layout
from amends.server.console.visits import Pages, Visit, download
from amends.text import spreadsheets

_DAYS, _WEEKS, _FAILURES, _REJECTS, _SQL_ROWS = 30, 12, 50, 20, 500

pages = Pages()


@pages.get("/health")
async def show_health(visit: Visit) -> Response:
    stats, status = await asyncio.gather(visit.call(many_actions.stats), visit.call(health.status))
    today, volumes = status["as_of"]["at"].date(), stats["actions_per_class_per_day"]
    days = _dates_ending(_last_day(volumes, today), _DAYS, 1)
    weeks = _dates_ending(today - timedelta(days=today.weekday()), _WEEKS, 7)
    series = {
        class_: [volumes.get(str(day), {}).get(class_, 0) for day in days]
        for class_ in stats["undo_rate_per_class"]
    }
    per_week = [stats["compensation_failures_per_week"].get(str(week), 0) for week in weeks]
    return visit.page(
        "health.html",
        stats=stats,
        status=status,
        days=days,
        day_after=timedelta(days=1),
        series=series,
        weeks=weeks,
        failures=per_week,
        bars=chart_layout.bars,
    )


@pages.get("/health/failures", "week", "offset")
async def list_failures(visit: Visit) -> Response:
    answer = await visit.call(failures.list_failures, limit=_FAILURES, **visit.query)
    week = visit.query.get("week")
    return visit.page(
        "failures.html", answer=answer, week=week, offset=visit.offset, size=_FAILURES
    )


@pages.get("/rejects", "offset")
async def list_rejects(visit: Visit) -> Response:
    answer = await visit.call(many_actions.list_rejects, limit=_REJECTS, **visit.query)
    return visit.page("rejects.html", answer=answer, offset=visit.offset, size=_REJECTS)


@pages.get("/sql", "query")
async def ask_sql(visit: Visit) -> Response:
    query, answer, problem = visit.query.get("query"), None, None
    try:
        answer = await visit.call(many_actions.run_sql, query=query) if query else None
    except BadQuery as error:
        problem = str(error)
    context = {"query": query, "answer": answer, "problem": problem, "most": _SQL_ROWS}
    return visit.page("sql.html", 422 if problem else 200, **context)


@pages.get("/sql.csv", "query")
async def download_sql(visit: Visit) -> Response:
    try:
        answer = await visit.call(many_actions.run_sql, **visit.query)
    except BadQuery as error:
        return visit.page("sql.html", 422, **visit.query, answer=None, problem=str(error))
    csv = await asyncio.to_thread(spreadsheets.as_csv, answer["columns"], answer["rows"])
    return download("answer.csv", csv)


def _last_day(days: Collection[str], today: date) -> date:
    """Return the chart's last day. Skip future days if possible, since a clock may be wrong."""
    dates = sorted(map(date.fromisoformat, days))
    return ([day for day in dates if day <= today] or dates or [today])[-1]


def _dates_ending(last: date, number: int, days_apart: int) -> list[date]:
    return [last - timedelta(days=days_apart * n) for n in reversed(range(number))]
