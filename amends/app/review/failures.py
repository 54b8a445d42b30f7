"""Lists the actions whose undo has failed at some time, including those that are settled since."""

from datetime import date, datetime
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from amends.app.arguments import Offset, PageSize
from amends.app.queries import scopes
from amends.app.queries.freshness import try_catch_up
from amends.app.queries.rows import ActionRow, Paged, action_row, page_info
from amends.app.wiring import Ledger
from amends.domain.actions.selection import EVERYTHING
from amends.projections.queries import actions, decided_actions

Week = Annotated[date | None, Field(description="A day of the one week to list, Monday to Sunday.")]


class Failure(TypedDict):
    action: ActionRow  # With its undo's present state.
    failed_at: list[datetime]  # Each time that the undo became `failed` or `unknown`.


class Failures(Paged):
    failures: list[Failure]


async def list_failures(
    ledger: Ledger, week: Week = None, limit: PageSize = 100, offset: Offset = 0
) -> Failures:
    """List the actions whose undo has been `failed` or `unknown`, the latest failure first."""
    as_of, scope = await try_catch_up(ledger), await scopes.scope_of(ledger, EVERYTHING)
    rows, total = await decided_actions.find_failures(
        ledger.database, scope, ledger.catalog, week, limit, offset
    )
    found, undos = await actions.load_with_undos(ledger.database, [key for key, _ in rows])
    failures = [
        Failure(action=action_row(found[key], undos[key]), failed_at=times) for key, times in rows
    ]
    return {"failures": failures, **page_info(offset, rows, total, as_of)}
