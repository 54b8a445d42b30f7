"""Signing in, which exchanges a token for a session cookie, and signing out."""

import re

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.routing import Route

from amends.app.admin.tokens import Authenticator
from amends.domain.access.tokens import Right
from amends.domain.errors import Forbidden
from amends.server.access import BAD_TOKEN, log_required, look_up_token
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
            return _form(request, "/", None, 200)
        if _is_cross_origin(request):
            raise Forbidden("Sign in on this server's own page.")
        form = await read_form(request)
        next_url = form.get("then", "/")
        if next_url.startswith("//") or not _LOCAL_PATH.fullmatch(next_url):
            next_url = "/"
        token_id = keys.token_id(form.get("token", "").strip())
        if not (holder := await look_up_token(keys, token_id)):
            return _form(request, next_url, BAD_TOKEN, 401)
        if not holder.may(Right.READ):
            return _form(request, next_url, "An agent's token cannot sign in here.", 403)
        await end_session(request)  # The old session could not be ended once its cookie is gone.
        response = RedirectResponse(next_url, 303)
        # SameSite=Lax keeps a link from an alert signed in. It is safe, as no GET changes anything.
        is_tls = "https" in (request.url.scheme, request.headers.get("origin", "")[:5])
        cookie = sessions.begin(token_id)
        response.set_cookie(COOKIE, cookie, httponly=True, samesite="lax", secure=is_tls)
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


def _form(request: Request, next_url: str, problem: str | None, status: int) -> Response:
    return render(request, "sign_in.html", status, then=next_url, problem=problem)


def _is_cross_origin(request: Request) -> bool:
    """Without this check, another site could sign a visitor out, or in with its own token."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")  # Browsers send no Sec-Fetch-Site over plain HTTP.
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
