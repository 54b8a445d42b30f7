"""The routes that only ask."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field, create_model

from amends.app import asking, showing
from amends.app.wiring import Ledger
from amends.ledger import limits
from amends.ledger.actions import Key
from amends.ledger.errors import NotFound, quoted
from amends.ledger.selection import REPEATABLE, Selection
from amends.server.access import Follower, Reader
from amends.server.answers import Json


class _Listing(BaseModel):
    # A misspelt filter that was passed over would widen the answer.
    model_config = ConfigDict(extra="forbid")

    from_: str | None = Field(None, alias="from", description="A time, or 2h for two hours ago.")
    to: str | None = None
    open: bool = False
    limit: int = Field(100, ge=0, le=limits.LISTED_ACTIONS)


_FILTERS: dict[str, Any] = dict.fromkeys(REPEATABLE, (list[str], []))
_Parameters = create_model("Parameters", __base__=_Listing, **_FILTERS)


def routes(ledger: Ledger) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/actions", response_model=asking.Actions)
    async def list_actions(
        reader: Reader,
        asked: Annotated[_Parameters, Query()],
    ) -> Json:
        """Actions, oldest first. Each filter but `from` and `to` may be repeated."""
        given = BaseModel.model_dump(asked, by_alias=True)
        only_open, limit = given.pop("open"), given.pop("limit")
        selection = Selection.typed(given, datetime.now(UTC)).within(reader.tenants)
        return Json(await asking.list_actions(ledger, selection, only_open, limit))

    @router.get("/undo-requests", response_model=showing.Standings)
    async def follow_undos(
        follower: Follower,
        action_id: Annotated[list[str], Query(max_length=limits.FOLLOWED_ACTIONS)],
        tenant_id: str = "default",
    ) -> Json:
        """How the undos that an agent has asked for stand, with a sentence for the customer."""
        if not follower.reaches(tenant_id):
            raise NotFound(f"The token is not for the tenant {quoted(tenant_id)}.")
        return Json(await showing.standings(ledger, [Key(tenant_id, each) for each in action_id]))

    return router
