"""Tokens and cookies. Every path needs one unless it is listed here, so no route can forget."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from amends.app.admin.tokens import Keys
from amends.domain import bounds
from amends.domain.access.tokens import ADMIN, Holder, Right
from amends.domain.errors import Unavailable
from amends.server.answers import RETRY_SOON, Refuse
from amends.server.sessions import COOKIE, Sessions

PUBLIC = ("/healthz", "/readyz", "/sign-in", "/sign-out")
PUBLIC_FILES = "/static/"  # The sign-in page needs them.
CSRF_HEADER = "X-CSRF-Token"

_IN_THE_SCHEMA = HTTPBearer(auto_error=False)


class Door:
    def __init__(self, app: ASGIApp, keys: Keys, sessions: Sessions, refuse: Refuse) -> None:
        self._app, self._keys, self._sessions, self._refuse = app, keys, sessions, refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["path"] not in PUBLIC and not scope["path"].startswith(PUBLIC_FILES):
            request = Request(scope)
            try:
                scope["holder"] = ADMIN if scope.get("is_local") else await self._admit(request)
            except HTTPException as no:
                answer = self._refuse(request, no.status_code, no.detail, no.headers)
        await answer(scope, receive, send)

    async def _admit(self, request: Request) -> Holder:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token.strip():
            if holder := await recognise(self._keys, self._keys.name_of(token.strip())):
                return holder
            raise _unknown("The token is not known, or was revoked.")
        if cookie := request.cookies.get(COOKIE):
            return await self._in_session(request, cookie)
        raise _unknown("Send a token, as `Authorization: Bearer TOKEN`.")

    async def _in_session(self, request: Request, cookie: str) -> Holder:
        session = self._sessions.read(cookie)
        async with needing_the_log("no session can be checked"):
            holder = await self._keys.holder_in(session) if session else None
        if not holder:
            raise _unknown("The session has ended. Sign in again.")
        is_read = request.method in ("GET", "HEAD")
        csrf_token = request.headers.get(CSRF_HEADER, "")
        if not (is_read or self._sessions.is_csrf_token(cookie, csrf_token)):
            raise HTTPException(403, f"{CSRF_HEADER}: is missing or stale. Load the page again.")
        request.scope["csrf"] = self._sessions.csrf_token(cookie)
        return holder


async def recognise(keys: Keys, name: str) -> Holder | None:
    async with needing_the_log("no token can be checked"):
        return await keys.holder_of(name)


@asynccontextmanager
async def needing_the_log(consequence: str) -> AsyncIterator[None]:
    """Answers 503 if the log is down or slow."""
    try:
        async with asyncio.timeout(bounds.ACKNOWLEDGE_SECONDS):
            yield
    except (Unavailable, TimeoutError):
        message = f"The log does not answer, so {consequence}."
        raise HTTPException(503, message, RETRY_SOON) from None


def holder_of(request: Request) -> Holder:
    found: Holder = request.scope["holder"]
    return found


def _unknown(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _with(*rights: Right) -> Callable[..., Awaitable[Holder]]:
    async def holder(request: Request, _: Annotated[object, Depends(_IN_THE_SCHEMA)]) -> Holder:
        (found := holder_of(request)).check(*rights)
        return found

    return holder


Sender = Annotated[Holder, Depends(_with(Right.SEND))]
Reader = Annotated[Holder, Depends(_with(Right.READ))]
Follower = Annotated[Holder, Depends(_with(Right.SEND, Right.READ))]
Operator = Annotated[Holder, Depends(_with(Right.ACT))]
