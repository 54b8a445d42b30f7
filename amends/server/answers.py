"""Responses, security headers and error handling.

An API error is `{"error": "..."}`, except that OTLP requires a `google.rpc.Status`.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message as Protobuf
from google.rpc import code_pb2, status_pb2
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from typing_extensions import TypedDict

from amends.domain import errors
from amends.domain.values import exact_json

ErrorResponder = Callable[[Request, int, str, Mapping[str, str] | None], Response]

RETRY_SOON = {"Retry-After": "1"}
PROTOBUF = "application/x-protobuf"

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
_OTLP_PATH = "/v1/traces"
_RPC_CODES = {
    400: code_pb2.INVALID_ARGUMENT,
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    405: code_pb2.UNIMPLEMENTED,
    408: code_pb2.DEADLINE_EXCEEDED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    415: code_pb2.INVALID_ARGUMENT,
    429: code_pb2.RESOURCE_EXHAUSTED,
    500: code_pb2.INTERNAL,
    503: code_pb2.UNAVAILABLE,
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


class Status(TypedDict):
    """A `google.rpc.Status`."""

    code: int
    message: str


OTLP_ERRORS = {
    status: described | {"model": Status, "content": {PROTOBUF: {}}}
    for status, described in ERRORS.items()
}


class Json(Response):
    """A JSON response in which numbers keep their exact digits."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return exact_json.dumps(content)


def json_error(status: int, message: str, headers: Mapping[str, str] | None = None) -> Json:
    return Json(Error(error=message), status, headers)


def api_error(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Return an error in the shape that the request's route has."""
    if request.scope["path"] != _OTLP_PATH:
        return json_error(status, message, headers)
    code = _RPC_CODES.get(status, code_pb2.UNKNOWN)
    error = status_pb2.Status(code=code, message=errors.storable_text(message))
    return otlp_answer(request, error, status, headers)


def otlp_answer(
    request: Request, answer: Protobuf, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Answer in the request's encoding."""
    if "protobuf" in media_type_of(request):
        return Response(answer.SerializeToString(), status, headers, PROTOBUF)
    return Json(MessageToDict(answer), status, headers)


def media_type_of(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def status_of(error: errors.AmendsError) -> int:
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def add_error_handlers(app: FastAPI, on_error: ErrorResponder) -> None:
    @app.exception_handler(errors.AmendsError)
    async def handle_amends_error(request: Request, error: errors.AmendsError) -> Response:
        if (status := status_of(error)) == 503:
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
        return api_error(request, 400, "The body was cut short.")

    @app.exception_handler(Exception)
    async def handle_bug(request: Request, error: Exception) -> Response:
        return api_error(
            request, 500, "Internal error: this is a bug in amends. See the server's log."
        )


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
            # Otherwise uvicorn would send an error in plain text.
            if scope["type"] == "http" and not has_started:
                reason = "The server stopped before it had an answer."
                stopped = api_error(Request(scope), 503, reason, RETRY_SOON)
                await stopped(scope, receive, send_with_headers)
            raise
