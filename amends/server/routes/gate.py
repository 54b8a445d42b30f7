"""The routes where agents read freezes, request holds and follow their undos."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request
from typing_extensions import TypedDict

from amends.app.gate import freezes
from amends.app.gate.hold_requests import HoldService
from amends.app.queries import call_writes, one_action
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.access.tokens import TokenHolder
from amends.domain.actions.action import Key
from amends.domain.errors import NotFound, quoted
from amends.domain.events.models import CallAsked, Id
from amends.domain.gate.write_checks import GateSummary
from amends.domain.values import exact_json
from amends.server.access import Follower, Sender
from amends.server.answers import Json
from amends.server.bodies import BodyReader


class Held(TypedDict, total=False):
    action_id: str  # Report under this id. It differs from the one sent only after an approval.
    outcome: str
    is_repeat: bool
    ts: datetime  # For a repeat, the time of the first request.
    result: object  # With `replayed`: what the action returned. Do not run it again.
    error: str
    reason: str


def routes(ledger: Ledger, bodies: BodyReader) -> APIRouter:
    router, holds = APIRouter(prefix="/v1", tags=["agents"]), HoldService(ledger)

    @router.get("/freezes", response_model=freezes.Freezes)
    async def list_freezes(asker: Follower) -> Json:
        """List the freezes of writes and of the executor. Poll once a second, not per write."""
        return Json({"freezes": freezes.describe_freezes((await holds.summary_for(asker)).freezes)})

    @router.get("/gate", response_model=GateSummary)
    async def read_notice(asker: Follower) -> Json:
        """List the freezes, and which writes need a hold because of a limit, approval or replay."""
        return Json((await holds.summary_for(asker)).model_dump(mode="json"))

    @router.post("/holds", status_code=201, response_model=Held, responses={409: {"model": Held}})
    async def hold(request: Request, sender: Sender) -> Json:
        """Atomically reserve budget for an action and record it as held. Run it only after 201."""
        async with bodies.read(request) as body:
            parsed, grant = await holds.request_hold(sender, bytes(body))
        answer = Held(action_id=grant.action_id, outcome=grant.outcome, is_repeat=grant.is_repeat)
        if grant.ts:
            answer["ts"] = grant.ts
        if grant.result is not None:
            answer["result"] = exact_json.loads(grant.result)
        if grant.admits(is_proposal=bool(parsed and parsed.is_proposal)):
            return Json(answer, 201)
        return Json({**answer, "error": grant.detail, "reason": grant.reason}, 409)

    @router.get("/undo-requests", response_model=one_action.UndoStatuses)
    async def follow_undos(
        follower: Follower,
        action_id: Annotated[list[str], Query(max_length=bounds.FOLLOWED_ACTIONS)],
        tenant_id: str = "default",
    ) -> Json:
        """Get the status of requested undos, each with a sentence for the customer."""
        keys = [Key(_resolve_tenant(follower, tenant_id), name) for name in action_id]
        return Json(await one_action.list_undo_statuses(ledger.for_requester(follower), keys))

    @router.get("/call-writes", response_model=call_writes.CallWrites)
    async def list_call_writes(
        follower: Follower,
        call_id: Id,
        tenant_id: Id = "default",
        last: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
        amends_turn: Id | None = None,
        is_step: bool = False,
        latest_write: Id | None = None,
    ) -> Json:
        """Get the undo status of a call's writes. `last` skips those another turn asked to undo."""
        question = CallAsked(
            type="call.asked",
            tenant_id=_resolve_tenant(follower, tenant_id),
            call_id=call_id,
            last=last,
            amends_turn=amends_turn,
            is_step=is_step,
            latest_write=latest_write,
        )
        return Json(await call_writes.find_writes(ledger.for_requester(follower), question))

    return router


def _resolve_tenant(asker: TokenHolder, requested: str) -> str:
    tenant_id = asker.default_tenant if requested == "default" else requested
    if not asker.may_access(tenant_id):
        raise NotFound(f"The token is not for the tenant {quoted(tenant_id)}.")
    return tenant_id
