"""Authentication. Every path needs a token or cookie unless listed here, so no route can forget."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from amends.app.admin.tokens import Authenticator
from amends.domain import bounds
from amends.domain.access.tokens import ADMIN, Right, TokenHolder
from amends.domain.errors import Unavailable
from amends.server.answers import RETRY_SOON, ErrorResponder
from amends.server.oidc import CALLBACK_PATH, START_PATH
from amends.server.sessions import COOKIE, Sessions

PUBLIC_PATHS = ("/healthz", "/readyz", "/sign-in", START_PATH, CALLBACK_PATH, "/sign-out")
PUBLIC_FILES = "/static/"  # The sign-in page needs these files.
CSRF_HEADER = "X-CSRF-Token"
BAD_TOKEN = "The token is not known, has expired, or was revoked."

_BEARER_SCHEME = HTTPBearer(auto_error=False)  # Only documents the header in the OpenAPI schema.


class AuthMiddleware:
    def __init__(
        self, app: ASGIApp, keys: Authenticator, sessions: Sessions, on_error: ErrorResponder
    ) -> None:
        self._app, self._keys, self._sessions, self._on_error = app, keys, sessions, on_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app
        if scope["path"] not in PUBLIC_PATHS and not scope["path"].startswith(PUBLIC_FILES):
            request = Request(scope)
            try:
                scope["holder"] = await self._authenticate(request)
            except HTTPException as error:
                handler = self._on_error(request, error.status_code, error.detail, error.headers)
        await handler(scope, receive, send)

    async def _authenticate(self, request: Request) -> TokenHolder:
        if request.scope.get("is_local"):  # Only the server's own user can open that socket.
            return ADMIN
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token.strip():
            if holder := await look_up_token(self._keys, self._keys.token_id(token.strip())):
                return holder
            raise _unauthorised(BAD_TOKEN)
        if cookie := request.cookies.get(COOKIE):
            return await self._authenticate_session(request, cookie)
        raise _unauthorised("Send a token, as `Authorization: Bearer TOKEN`.")

    async def _authenticate_session(self, request: Request, cookie: str) -> TokenHolder:
        session = self._sessions.read(cookie)
        async with log_required("no session can be checked"):
            holder = await self._keys.holder_of_session(session) if session else None
        if not holder:
            raise _unauthorised("The session has ended. Sign in again.")
        is_read = request.method in ("GET", "HEAD")
        csrf_token = request.headers.get(CSRF_HEADER, "")
        if not (is_read or self._sessions.is_csrf_token(cookie, csrf_token)):
            raise HTTPException(403, f"{CSRF_HEADER}: is missing or stale. Load the page again.")
        request.scope["csrf"] = self._sessions.csrf_token(cookie)
        return holder


async def look_up_token(keys: Authenticator, token_id: str) -> TokenHolder | None:
    async with log_required("no token can be checked"):
        return await keys.holder_of_token(token_id)


@asynccontextmanager
async def log_required(consequence: str) -> AsyncIterator[None]:
    """Answer 503 if the log is down or slow."""
    try:
        async with asyncio.timeout(bounds.ACKNOWLEDGE_SECONDS):
            yield
    except (Unavailable, TimeoutError):
        message = f"The log does not answer, so {consequence}."
        raise HTTPException(503, message, RETRY_SOON) from None


def authorise(request: Request, *rights: Right) -> TokenHolder:
    holder: TokenHolder = request.scope["holder"]
    holder.check(*rights)
    return holder


def _unauthorised(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _require(*rights: Right) -> Callable[..., Awaitable[TokenHolder]]:
    async def check(request: Request, _: Annotated[object, Depends(_BEARER_SCHEME)]) -> TokenHolder:
        return authorise(request, *rights)

    return check


Sender = Annotated[TokenHolder, Depends(_require(Right.SEND))]
Reader = Annotated[TokenHolder, Depends(_require(Right.READ))]
Follower = Annotated[TokenHolder, Depends(_require(Right.SEND, Right.READ))]
Operator = Annotated[TokenHolder, Depends(_require(Right.ACT))]
