"""Trades a token for the console's cookie."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.routing import Route

from amends.app.tokens import Keys
from amends.ledger.errors import Forbidden
from amends.ledger.tokens import Right
from amends.server.access import recognise
from amends.server.console.rendering import render
from amends.server.console.visits import go, read_form
from amends.server.sessions import COOKIE, Sessions

_OWN_PAGE = re.compile(r"/[\w/.]*(\?[!-~]*)?", re.ASCII)


def routes(keys: Keys, sessions: Sessions) -> list[Route]:
    async def sign_in(request: Request) -> Response:
        if request.method != "POST":
            return form(request, "/")
        if _is_from_elsewhere(request):
            raise Forbidden("Sign in on this server's own page.")
        given = await read_form(request)
        then = given.get("then", "/")
        then = then if _OWN_PAGE.fullmatch(then) and not then.startswith("//") else "/"
        name = keys.name_of(given.get("token", "").strip())
        if not (holder := await recognise(keys, name)):
            return form(request, then, "The token is not known, or was revoked.", 401)
        if not holder.may(Right.READ):
            return form(request, then, "That is an agent's token, which may not read.", 403)
        answer = RedirectResponse(then, 303)
        # Lax, so that a link in an alert opens signed in. No GET changes anything.
        is_tls = "https" in (request.url.scheme, request.headers.get("origin", "")[:5])
        answer.set_cookie(
            COOKIE, sessions.begin(name), httponly=True, samesite="lax", secure=is_tls
        )
        return answer

    async def sign_out(request: Request) -> Response:
        answer = go("/sign-in")
        answer.delete_cookie(COOKIE, httponly=True)
        return answer

    return [
        Route("/sign-in", sign_in, methods=["GET", "POST"]),
        Route("/sign-out", sign_out, methods=["POST"]),
    ]


def form(
    request: Request,
    then: str,
    problem: str | None = None,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> Response:
    return render(request, "sign_in.html", status, headers, then=then, problem=problem)


def here(request: Request) -> str:
    query = request.scope["query_string"].decode("latin-1")
    return quote(request.scope["path"]) + (f"?{query}" if query else "")


def _is_from_elsewhere(request: Request) -> bool:
    """Another site could otherwise sign a visitor in under a token of its own."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")  # Over plain HTTP a browser sends only this.
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
