"""The routes for tokens."""

from fastapi import APIRouter, Request
from pydantic import ConfigDict, ValidationError

from amends.app import tokens
from amends.app.wiring import Ledger
from amends.ledger.errors import Misuse, explain
from amends.ledger.tokens import Holder
from amends.server.access import Admin
from amends.server.answers import Json
from amends.server.bodies import Bodies


class _Wanted(Holder):
    # With `tenant` for `tenants` passed over, the token would reach every tenant.
    model_config = ConfigDict(extra="forbid")


def routes(ledger: Ledger, bodies: Bodies) -> APIRouter:
    router = APIRouter(prefix="/v1/tokens")
    schema = {"content": {"application/json": {"schema": _Wanted.model_json_schema()}}}

    @router.post("", response_model=tokens.NewToken, openapi_extra={"requestBody": schema})
    async def create_token(request: Request, admin: Admin) -> Json:
        """The answer has the token, which is never shown again."""
        async with bodies.read(request) as body:
            try:
                wanted = _Wanted.model_validate_json(body)
            except ValidationError as error:
                raise Misuse(explain(error)) from None
        made = await tokens.create(ledger.gate, wanted, admin.name, admin)
        return Json(made, headers={"Cache-Control": "no-store"})

    @router.get("", response_model=tokens.Tokens)
    async def list_tokens(admin: Admin) -> Json:
        return Json(await tokens.list_tokens(ledger.gate, admin))

    @router.delete("/{name:path}", response_model=tokens.Tokens)
    async def revoke_token(name: str, admin: Admin) -> Json:
        return Json(await tokens.revoke(ledger.gate, name, admin.name, admin))

    return router
