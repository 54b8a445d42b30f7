"""Signing in, which exchanges a token for a session cookie, and signing out."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.routing import Route

from amends.app.admin.tokens import Authenticator
from amends.domain.access.tokens import Right
from amends.domain.errors import Forbidden
from amends.server.access import log_required, look_up_token
from amends.server.console.renderer import render
from amends.server.console.visits import navigate, read_form
from amends.server.sessions import COOKIE, Sessions

_LOCAL_PATH = re.compile(r"/[\w/.]*(\?[!-~]*)?", re.ASCII)


def routes(keys: Authenticator, sessions: Sessions) -> list[Route]:
    async def end_session(request: Request) -> None:
        if session := sessions.read(request.cookies.get(COOKIE, "")):
            async with log_required("your session could not be ended"):
                await keys.sign_out(session)

    async def sign_in(request: Request) -> Response:
        if request.method != "POST":
            return render_form(request, "/")
        if _is_cross_origin(request):
            raise Forbidden("Sign in on this server's own page.")
        form = await read_form(request)
        next_url = form.get("then", "/")
        next_url = (
            next_url if _LOCAL_PATH.fullmatch(next_url) and not next_url.startswith("//") else "/"
        )
        name = keys.token_id(form.get("token", "").strip())
        if not (holder := await look_up_token(keys, name)):
            return render_form(request, next_url, "The token is not known, or was revoked.", 401)
        if not holder.may(Right.READ):
            return render_form(request, next_url, "An agent's token cannot sign in here.", 403)
        await end_session(request)  # The old session could not be ended once its cookie is gone.
        response = RedirectResponse(next_url, 303)
        # SameSite=Lax keeps a link from an alert signed in. It is safe, as no GET changes anything.
        is_tls = "https" in (request.url.scheme, request.headers.get("origin", "")[:5])
        response.set_cookie(
            COOKIE, sessions.begin(name), httponly=True, samesite="lax", secure=is_tls
        )
        return response

    async def sign_out(request: Request) -> Response:
        """Require no CSRF token, because a tab from an earlier session has a stale token."""
        if _is_cross_origin(request):
            raise Forbidden("Sign out on this server's own page.")
        await end_session(request)
        response = navigate("/sign-in")
        response.delete_cookie(COOKIE, httponly=True)
        return response

    return [
        Route("/sign-in", sign_in, methods=["GET", "POST"]),
        Route("/sign-out", sign_out, methods=["POST"]),
    ]


def render_form(
    request: Request,
    next_url: str,
    problem: str | None = None,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> Response:
    return render(request, "sign_in.html", status, headers, then=next_url, problem=problem)


def current_url(request: Request) -> str:
    query = request.scope["query_string"].decode("latin-1")
    return quote(request.scope["path"]) + (f"?{query}" if query else "")


def _is_cross_origin(request: Request) -> bool:
    """Without this check, another site could sign a visitor out, or in with its own token."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")  # Browsers send no Sec-Fetch-Site over plain HTTP.
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
