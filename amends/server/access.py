"""Tokens. Every path needs one unless it is listed here, so no new route can forget to ask."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from amends.app.tokens import Keys
from amends.ledger import limits
from amends.ledger.errors import Forbidden, Unavailable
from amends.ledger.tokens import Holder, Right
from amends.server.answers import RETRY_SOON, Json, refusal

PUBLIC = ("/healthz", "/readyz")

_IN_THE_SCHEMA = HTTPBearer(auto_error=False)


class Door:
    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app, self._keys = app, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        turned_away = None if scope["path"] in PUBLIC else await self._admit(scope)
        await (turned_away or self._app)(scope, receive, send)

    async def _admit(self, scope: Scope) -> Json | None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            return _unknown("Send a token, as `Authorization: Bearer TOKEN`.")
        try:
            async with asyncio.timeout(limits.ACKNOWLEDGE_SECONDS):
                scope["holder"] = await self._keys.holder_of(token.strip())
        except (Unavailable, TimeoutError):
            return refusal(503, "The log does not answer, so no token can be checked.", RETRY_SOON)
        return None if scope["holder"] else _unknown("The token is not known, or was revoked.")


def _unknown(message: str) -> Json:
    return refusal(401, message, {"WWW-Authenticate": "Bearer"})


def _with(*rights: Right) -> Callable[..., Awaitable[Holder]]:
    async def holder(request: Request, _: Annotated[object, Depends(_IN_THE_SCHEMA)]) -> Holder:
        found: Holder = request.scope["holder"]
        if not any(map(found.may, rights)):
            raise Forbidden(f"A token with the role {found.role} may not {rights[0]}.")
        return found

    return holder


Sender = Annotated[Holder, Depends(_with(Right.SEND))]
Reader = Annotated[Holder, Depends(_with(Right.READ))]
Follower = Annotated[Holder, Depends(_with(Right.SEND, Right.READ))]
Admin = Annotated[Holder, Depends(_with(Right.ADMINISTER))]
