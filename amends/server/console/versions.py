"""The page of new versions, and of a comparison of any two."""

from fastapi import Response

from amends.app.versions import comparison, watch
from amends.domain.errors import Misuse
from amends.server.console.visits import FILTERS, Pages, Visit

_PAGE = 20

pages = Pages()


@pages.get("/versions", FILTERS, "new", "old", "field", "offset")
async def show_versions(visit: Visit) -> Response:
    asked = {name: visit.query.get(name) for name in ("new", "old", "field")}
    answer = compared = problem = None
    if asked["new"] or asked["old"]:
        try:
            compared = await visit.call(comparison.compare, selection=visit.filters, **asked)
        except Misuse as error:  # Keep the form, so that a name can be corrected.
            problem = str(error)
    else:
        answer = await visit.call(watch.list_versions, limit=_PAGE, offset=visit.offset)
    return visit.page(
        "versions.html",
        400 if problem else 200,
        asked=asked,
        answer=answer,
        compared=compared,
        problem=problem,
        offset=visit.offset,
        size=_PAGE,
    )
