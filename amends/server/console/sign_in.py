"""Signing in, with a token or through an OIDC provider, and signing out."""

import re
from collections.abc import Mapping

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.routing import Route

from amends.app.admin.tokens import Authenticator
from amends.domain import bounds
from amends.domain.access.people import Person
from amends.domain.access.tokens import Right
from amends.domain.errors import AmendsError, Forbidden, NotFound
from amends.server.access import BAD_TOKEN, log_required, look_up_token
from amends.server.answers import status_of
from amends.server.console.renderer import render, url
from amends.server.console.visits import navigate, read_form
from amends.server.oidc import CALLBACK_PATH, START_PATH, OidcProvider
from amends.server.sessions import COOKIE, Sessions

_LOCAL_PATH = re.compile(r"/[\w/.]*(\?[!-~]*)?", re.ASCII)
_FLOW_COOKIE = "amends_sign_in"


def routes(keys: Authenticator, sessions: Sessions, oidc: OidcProvider | None) -> list[Route]:
    is_behind_tls = bool(oidc and oidc.console_url.startswith("https:"))

    async def end_session(request: Request) -> None:
        if session := sessions.read(request.cookies.get(COOKIE, "")):
            async with log_required("your session could not be ended"):
                await keys.sign_out(session)

    async def begin_session(request: Request, who: str | Person, then: str) -> Response:
        cookie = sessions.begin(who)
        await end_session(request)  # The old session could not be ended once its cookie is gone.
        response = RedirectResponse(then, 303)
        # SameSite=Lax keeps a link from an alert signed in. It is safe, as no GET changes anything.
        is_tls = "https" in (request.url.scheme, request.headers.get("origin", "")[:5])
        is_tls |= is_behind_tls and isinstance(who, Person)
        response.set_cookie(COOKIE, cookie, httponly=True, samesite="lax", secure=is_tls)
        return response

    async def sign_in(request: Request) -> Response:
        if request.method != "POST":
            return form(request, "/", None, 200)
        if _is_cross_origin(request):
            raise Forbidden("Sign in on this server's own page.")
        fields = await read_form(request)
        then = _local_path(fields.get("then", "/"))
        token_id = keys.token_id(fields.get("token", "").strip())
        if not (holder := await look_up_token(keys, token_id)):
            return form(request, then, BAD_TOKEN, 401)
        if not holder.may(Right.READ):
            return form(request, then, "An agent's token cannot sign in here.", 403)
        return await begin_session(request, token_id, then)

    def provider() -> OidcProvider:
        if not oidc:
            raise NotFound("This server has no single sign-on, because it has no OIDC settings.")
        return oidc

    async def go_to_provider(request: Request) -> Response:
        """A link leads here, because `form-action` would stop a form's redirect to the provider."""
        client, then = provider(), _local_path(request.query_params.get("then", "/"))
        if _is_cross_origin(request):
            return form(request, then, None, 200)
        if len(then) > bounds.RETURN_PATH_CHARS:  # It has to fit in a cookie.
            then = "/"
        try:
            return RedirectResponse(await client.begin(request, then), 303)
        except AmendsError as error:
            return form(request, then, str(error), status_of(error))

    async def return_from_provider(request: Request) -> Response:
        client, then = provider(), "/"
        try:
            person, then = await client.finish(request)
            return await begin_session(request, keys.admit(person), then)
        except AmendsError as error:
            return form(request, then, str(error), status_of(error))

    async def sign_out(request: Request) -> Response:
        """Require no CSRF token, because a tab from an earlier session has a stale token."""
        if _is_cross_origin(request):
            raise Forbidden("Sign out on this server's own page.")
        await end_session(request)
        response = navigate("/sign-in")
        response.delete_cookie(COOKIE, httponly=True)
        return response

    # No `max_age`, which refuses a cookie from a server whose clock is ahead. The code expires.
    flow = oidc and Middleware(
        SessionMiddleware, sessions.flow_key, _FLOW_COOKIE, None, START_PATH, "lax", is_behind_tls
    )
    return [
        Route("/sign-in", sign_in, methods=["GET", "POST"]),
        Route(START_PATH, go_to_provider, middleware=[flow] if flow else []),
        Route(CALLBACK_PATH, return_from_provider, middleware=[flow] if flow else []),
        Route("/sign-out", sign_out, methods=["POST"]),
    ]


def form(
    request: Request,
    then: str,
    problem: str | None,
    status: int,
    headers: Mapping[str, str] | None = None,
) -> Response:
    """The link to the provider is absolute, so that the flow begins on the host where it ends."""
    oidc: OidcProvider | None = request.app.state.oidc
    link = oidc and url(oidc.console_url + START_PATH, then=then)
    return render(
        request, "sign_in.html", status, headers, then=then, problem=problem, oidc_link=link
    )


def _local_path(text: str) -> str:
    return text if _LOCAL_PATH.fullmatch(text) and not text.startswith("//") else "/"


def _is_cross_origin(request: Request) -> bool:
    """Without this check, another site could sign a visitor out, or in with its own token."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")  # Browsers send no Sec-Fetch-Site over plain HTTP.
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
