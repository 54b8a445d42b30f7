"""The console: server-rendered pages over the use cases, which htmx keeps up to date."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from fastapi import Request, Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from amends.app.admin.tokens import Authenticator
from amends.app.wiring import Ledger
from amends.server.answers import Json, api_error
from amends.server.console import (
    actions,
    bulk_forms,
    gate,
    health,
    incidents,
    queue,
    radius,
    search,
    sign_in,
    tokens,
    versions,
    wording,
)
from amends.server.console.renderer import render
from amends.server.oidc import OidcProvider
from amends.server.sessions import Sessions


def routes(
    ledger: Ledger, keys: Authenticator, sessions: Sessions, oidc: OidcProvider | None
) -> list[BaseRoute]:
    modules = (
        radius,
        versions,
        search,
        actions,
        bulk_forms,
        incidents,
        queue,
        gate,
        health,
        tokens,
    )
    return [
        *(page.route(ledger) for module in modules for page in module.pages),
        *sign_in.routes(keys, sessions, oidc),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]


def error_response(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None
) -> Response:
    """Return an error as an HTML page if a browser asked for a page, and otherwise as JSON."""
    path = request.scope["path"]
    if path.startswith("/v1/"):
        return api_error(request, status, message, headers)
    problem = wording.problem(message)
    if "text/html" not in request.headers.get("accept", ""):
        return Json(problem._asdict(), status, headers)
    if status == 401:
        query = request.scope["query_string"].decode("latin-1")
        then = quote(path) + (f"?{query}" if query else "")
        return sign_in.form(request, then, None, status, headers)
    return render(request, "error.html", status, headers, code=status, message=problem.error)
