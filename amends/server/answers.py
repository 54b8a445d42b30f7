"""JSON responses, security headers and error handling. Every API error is `{"error": "..."}`."""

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

from amends.domain import errors
from amends.domain.values import exact_json

ErrorResponder = Callable[[Request, int, str, Mapping[str, str] | None], Response]

RETRY_SOON = {"Retry-After": "1"}

_STATUSES: dict[type, int] = {
    errors.Misuse: 400,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.AmendsError: 409,
    errors.TooLarge: 413,
    errors.BadQuery: 422,
    errors.Unavailable: 503,
    errors.TooNew: 503,
    errors.OutcomeUnknown: 503,
}
_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = {
    b"content-security-policy": _CONTENT_POLICY.encode(),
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
        "description": "400 bad parameter, 401 no valid token, 403 wrong role, 404 not found, "
        "409 not possible in the current state, 413 too large, 422 query failed, 429 too busy.",
    },
    503: {"model": Error, "description": "The log or the database does not answer."},
}


class Json(Response):
    """A JSON response in which numbers keep their exact digits."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return exact_json.dumps(content)


def json_error(status: int, message: str, headers: Mapping[str, str] | None = None) -> Json:
    return Json(Error(error=message), status, headers)


def add_error_handlers(app: FastAPI, on_error: ErrorResponder) -> None:
    @app.exception_handler(errors.AmendsError)
    async def handle_amends_error(request: Request, error: errors.AmendsError) -> Response:
        status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        if status == 503:
            log.warning("a request failed with 503", reason=str(error))
        return on_error(request, status, str(error), RETRY_SOON if status == 503 else None)

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        return on_error(request, error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def handle_bad_parameters(request: Request, error: RequestValidationError) -> Response:
        problems = (
            f"{'.'.join(map(str, problem['loc'][1:] or problem['loc']))}: {problem['msg']}"
            for problem in error.errors()[:5]
        )
        return on_error(request, 400, "; ".join(problems), None)

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(request: Request, error: ClientDisconnect) -> Response:
        return json_error(400, "The body was cut short.")

    @app.exception_handler(Exception)
    async def handle_bug(request: Request, error: Exception) -> Response:
        return json_error(500, "Internal error: this is a bug in amends. See the server's log.")


class SecurityHeadersMiddleware:
    """Tells browsers to run only this server's scripts, and to cache nothing."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_started
            if message["type"] == "http.response.start":
                has_started, present = True, dict(message["headers"])
                message["headers"] += [h for h in _SECURITY_HEADERS.items() if h[0] not in present]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except asyncio.CancelledError:
            if not has_started:  # Otherwise uvicorn would send an error that is not JSON.
                stopped = json_error(503, "The server stopped before it had an answer.", RETRY_SOON)
                await stopped(scope, receive, send_with_headers)
            raise
