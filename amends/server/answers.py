"""Every answer is JSON, and every error is `{"error": "..."}`."""

from collections.abc import Mapping

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from amends.ledger import exact_json
from amends.ledger.errors import AmendsError, Forbidden, Misuse, NotFound, TooLarge, Unavailable

RETRY_SOON = {"Retry-After": "1"}

_STATUSES: dict[type, int] = {
    Misuse: 400,
    Forbidden: 403,
    NotFound: 404,
    AmendsError: 409,
    TooLarge: 413,
    Unavailable: 503,
}

log = structlog.get_logger()


class Json(Response):
    """Numbers keep their digits."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return exact_json.dumps(content)


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Json:
    return Json({"error": message}, status, headers)


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(AmendsError)
    async def ours(request: Request, error: AmendsError) -> Json:
        status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        if status == 503:
            log.warning("a request was turned away", reason=str(error))
        return refusal(status, str(error), RETRY_SOON if status == 503 else None)

    @app.exception_handler(HTTPException)
    async def of_http(request: Request, error: HTTPException) -> Json:
        return refusal(error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def of_parameters(request: Request, error: RequestValidationError) -> Json:
        problems = (
            f"{'.'.join(map(str, each['loc'][1:] or each['loc']))}: {each['msg']}"
            for each in error.errors()[:5]
        )
        return refusal(400, "; ".join(problems))

    @app.exception_handler(ClientDisconnect)
    async def nobody_listens(request: Request, error: ClientDisconnect) -> Json:
        return refusal(400, "The body was cut short. Nothing was stored.")
