"""The API's answers are JSON, and each of its errors is `{"error": "..."}`."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from typing_extensions import TypedDict

from amends.domain.errors import (
    AmendsError,
    BadQuery,
    Forbidden,
    Misuse,
    NotFound,
    TooLarge,
    TooNew,
    Unanswered,
    Unavailable,
)
from amends.domain.values import exact_json

Refuse = Callable[[Request, int, str, Mapping[str, str] | None], Response]

RETRY_SOON = {"Retry-After": "1"}

_STATUSES: dict[type, int] = {
    Misuse: 400,
    Forbidden: 403,
    NotFound: 404,
    AmendsError: 409,
    TooLarge: 413,
    BadQuery: 422,
    Unavailable: 503,
    TooNew: 503,
    Unanswered: 503,
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    b"content-security-policy": _POLICY.encode(),
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"same-origin",
    b"cache-control": b"no-store",
}

log = structlog.get_logger()


class Error(TypedDict):
    error: str


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "model": Error,
        "description": "400 a wrong parameter, 401 no valid token, 403 the wrong role, 404 no such "
        "thing, 409 it cannot be done, 413 too large, 422 a query that failed, 429 too busy.",
    },
    503: {"model": Error, "description": "The log or the database does not answer."},
}


class Json(Response):
    """Numbers keep their digits."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return exact_json.dumps(content)


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Json:
    return Json(Error(error=message), status, headers)


def _status_of(error: AmendsError) -> int:
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def answer_errors(app: FastAPI, refuse: Refuse) -> None:
    @app.exception_handler(AmendsError)
    async def ours(request: Request, error: AmendsError) -> Response:
        if (status := _status_of(error)) == 503:
            log.warning("a request was turned away", reason=str(error))
        return refuse(request, status, str(error), RETRY_SOON if status == 503 else None)

    @app.exception_handler(HTTPException)
    async def of_http(request: Request, error: HTTPException) -> Response:
        return refuse(request, error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def of_parameters(request: Request, error: RequestValidationError) -> Response:
        problems = (
            f"{'.'.join(map(str, each['loc'][1:] or each['loc']))}: {each['msg']}"
            for each in error.errors()[:5]
        )
        return refuse(request, 400, "; ".join(problems), None)

    @app.exception_handler(ClientDisconnect)
    async def nobody_listens(request: Request, error: ClientDisconnect) -> Response:
        return refusal(400, "The body was cut short.")

    @app.exception_handler(Exception)
    async def a_bug(request: Request, error: Exception) -> Response:
        return refusal(500, "amends has a bug here. The server's log says more.")


class Guarded:
    """Has a browser run only this server's own scripts, and keep no answer."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def sending(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun, own = True, dict(message["headers"])
                message["headers"] += [each for each in _HEADERS.items() if each[0] not in own]
            await send(message)

        try:
            await self._app(scope, receive, sending)
        except asyncio.CancelledError:
            if not has_begun:  # Or uvicorn would answer, in a shape of its own.
                stopped = refusal(503, "The server stopped before it had an answer.", RETRY_SOON)
                await stopped(scope, receive, sending)
            raise
