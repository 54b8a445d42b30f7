"""The page that answers the search box."""

from fastapi import Response

from amends.app.queries import search
from amends.server.console.visits import Pages, Visit

pages = Pages()


@pages.get("/find", "text", "offset")
async def find(visit: Visit) -> Response:
    text, offset = visit.query.get("text", "").strip(), visit.offset
    answer = await visit.call(search.find, text=text, offset=offset) if text else None
    return visit.page("found.html", sought=text, answer=answer, offset=offset, size=search.PAGE)
