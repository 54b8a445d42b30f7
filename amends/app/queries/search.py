"""Finds actions by whatever a customer gives: an id, an e-mail address, a phone number."""

from typing import Annotated, cast

from pydantic import Field

from amends.app.arguments import Offset, PageSize
from amends.app.queries.freshness import try_catch_up
from amends.app.queries.rows import ActionRow, Paged, action_row
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.matches import Match, fields_with
from amends.domain.actions.selection import Selection
from amends.domain.errors import Misuse
from amends.domain.events.models import Id
from amends.projections.queries import actions, search

PAGE = 20

Sought = Annotated[
    str,
    Field(
        description="An id, call, ref, target, subject, e-mail address, phone number or argument."
    ),
]


class FoundAction(ActionRow):
    matched: list[Match]


class Found(Paged):
    actions: list[FoundAction]
    is_cut_short: bool  # Older actions match too, and `total` does not count them.


async def find(
    ledger: Ledger,
    text: Sought,
    tenant_id: Id | None = None,
    limit: PageSize = PAGE,
    offset: Offset = 0,
) -> Found:
    """Find the actions that have a value as an id, an argument or a result, newest first."""
    if not 0 < len(text := text.strip()) <= bounds.ID_CHARS:
        raise Misuse(
            f"Give an id, a name or a number to find, of at most {bounds.ID_CHARS} characters."
        )
    as_of, database = await try_catch_up(ledger), ledger.database
    asked = Selection(tenant_id=(tenant_id,) if tenant_id else ())
    tenants = asked.within(ledger.requester.tenants).tenant_id
    page = await search.find_page(database, text, tenants, limit, offset)
    loaded, undos = await actions.load_with_undos(database, page.values)
    rows = [
        {**action_row(loaded[key], undos[key]), "matched": fields_with(loaded[key], values)}
        for key, values in page.values.items()
        if key in loaded
    ]
    return {
        "actions": cast(list[FoundAction], rows),
        "total": page.total,
        "is_cut_short": page.is_cut_short,
        "next": page.next,
        "as_of": as_of,
    }
