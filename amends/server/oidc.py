"""Asks an OIDC provider who a person is: the authorization code flow with PKCE, state and nonce."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Self

import httpx2
import structlog
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from fastapi import Request
from joserfc.errors import JoseError

from amends.app.settings import Settings
from amends.domain import bounds
from amends.domain.access import people
from amends.domain.access.people import Person
from amends.domain.errors import Forbidden, Misuse, Unavailable

START_PATH = "/sign-in/oidc"
CALLBACK_PATH = f"{START_PATH}/callback"

_ERROR_CODE = re.compile(r"[a-z_]{1,40}")

log = structlog.get_logger()


class OidcProvider:
    """Both steps need `request.session`, a signed cookie that ties them to one browser."""

    def __init__(self, settings: Settings, issuer: str, console_url: str) -> None:
        self._settings, self._issuer = settings, issuer
        # Never taken from a request's headers, which behind a proxy name another host or scheme.
        self.console_url = console_url.rstrip("/")
        self._client = OAuth().register(
            "oidc",
            server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            client_kwargs={
                "scope": " ".join(dict.fromkeys(["openid", *settings.oidc_scopes.split()])),
                "code_challenge_method": "S256",
                "timeout": bounds.CONNECT_SECONDS,
            },
        )

    @classmethod
    def configured_in(cls, settings: Settings) -> Self | None:
        issuer, console_url = settings.oidc_issuer, settings.console_url
        return cls(settings, issuer, console_url) if issuer and console_url else None

    async def begin(self, request: Request, then: str) -> str:
        """Return the provider's URL to which the browser should go."""
        callback = self.console_url + CALLBACK_PATH
        with _provider_errors():
            asked = await self._client.create_authorization_url(callback)
        request.session.clear()  # The cookie has room for only one sign-in.
        await self._client.save_authorize_data(request, redirect_uri=callback, then=then, **asked)
        return str(asked["url"])

    async def finish(self, request: Request) -> tuple[Person, str]:
        """Return the person whom the provider sent back, and the `then` that they began with."""
        state = request.query_params.get("state")
        begun = await self._client.framework.get_state_data(request.session, state)
        if error := request.query_params.get("error"):
            raise Forbidden(f"The provider did not sign you in ({_code(error)}).")
        if not begun:
            raise Misuse("This sign-in is over, or was not this browser's latest. Sign in again.")
        with _provider_errors():
            claims = await self._claims(request)
        person = Person(
            issuer=self._issuer,
            name=people.recorded_name(self._issuer, claims),
            groups=people.groups_in(claims.get(self._settings.oidc_groups_claim)),
            until=datetime.now(UTC) + self._settings.oidc_session,
        )
        sub = str(claims["sub"])
        log.info("person identified", key=people.person_key(self._issuer, sub), sub=sub)
        return person, begun["then"]

    async def _claims(self, request: Request) -> dict[str, Any]:
        # Before 1.10, Authlib compares neither these two nor the user info's subject by itself.
        expected = {"iss": self._issuer, "aud": self._settings.oidc_client_id}
        options = {claim: {"values": [value]} for claim, value in expected.items()}
        token = await self._client.authorize_access_token(request, claims_options=options)
        if "id_token" not in token:
            raise ValueError("the answer has no ID token")
        claims = dict(token["userinfo"])
        has_groups = self._settings.oidc_groups_claim in claims
        if has_groups or "userinfo_endpoint" not in self._client.server_metadata:
            return claims
        more = dict(await self._client.userinfo(token=token))
        if more.get("sub") != claims["sub"]:
            raise ValueError("the user info is about someone else")
        return more | claims


@contextmanager
def _provider_errors() -> Iterator[None]:
    """Anyone can load the sign-in page, so the reason, which may name hosts, is only logged."""
    try:
        yield
    except (AuthlibBaseError, JoseError, httpx2.HTTPError, ValueError, RuntimeError) as error:
        log.warning("the OIDC provider failed", reason=_reason(error))
        raise Unavailable("Single sign-on did not work. The server's log says why.") from None


def _reason(error: Exception) -> str:
    if isinstance(fault := error.__cause__ or error, JoseError):
        return f"the ID token is refused: {fault}"
    if isinstance(error, AuthlibBaseError):
        return _code(error.error)  # The description is the provider's, and may repeat the secret.
    if isinstance(error, httpx2.HTTPStatusError):
        return f"{error.request.url} answered {error.response.status_code}"
    return f"{type(error).__name__}: {error}"


def _code(error: object) -> str:
    """Anyone can put an error in a link, so show only what looks like one of OAuth's codes."""
    return str(error) if _ERROR_CODE.fullmatch(str(error)) else "no reason given"
