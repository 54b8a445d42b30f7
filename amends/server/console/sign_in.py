"""Trades a token for the console's cookie, and ends the session again."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.routing import Route

from amends.app.admin.tokens import Keys
from amends.domain.access.tokens import Right
from amends.domain.errors import Forbidden
from amends.server.access import needing_the_log, recognise
from amends.server.console.renderer import render
from amends.server.console.visits import go, read_form
from amends.server.sessions import COOKIE, Sessions

_OWN_PAGE = re.compile(r"/[\w/.]*(\?[!-~]*)?", re.ASCII)


def routes(keys: Keys, sessions: Sessions) -> list[Route]:
    async def end_session(request: Request) -> None:
        if session := sessions.read(request.cookies.get(COOKIE, "")):
            async with needing_the_log("your session could not be ended"):
                await keys.sign_out(session)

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
        await end_session(request)  # Once its cookie is replaced, nobody could sign it out.
        answer = RedirectResponse(then, 303)
        # Lax, so that a link in an alert opens signed in. No GET changes anything.
        is_tls = "https" in (request.url.scheme, request.headers.get("origin", "")[:5])
        answer.set_cookie(
            COOKIE, sessions.begin(name), httponly=True, samesite="lax", secure=is_tls
        )
        return answer

    async def sign_out(request: Request) -> Response:
        """It asks for no CSRF token, since a tab from an earlier session has a stale one."""
        if _is_from_elsewhere(request):
            raise Forbidden("Sign out on this server's own page.")
        await end_session(request)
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
    """Another site could otherwise sign a visitor out, or in under a token of its own."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")  # Over plain HTTP a browser sends only this.
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
