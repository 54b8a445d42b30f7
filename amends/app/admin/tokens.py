"""Creates, lists, revokes and verifies tokens. This uses only the log, never the database."""

import asyncio
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

from pydantic import Field, ValidationError
from typing_extensions import TypedDict

from amends.app.arguments import Author, Name, checked_name
from amends.app.settings import Settings
from amends.domain import bounds, errors
from amends.domain.access import tokens
from amends.domain.access.people import Person, looks_like_person
from amends.domain.access.tokens import ADMIN, TokenHolder, TokenRole, hash_token
from amends.domain.errors import Misuse, explain_validation, quoted
from amends.domain.events.models import Id
from amends.domain.values.times import format_time, parse_time_or_ahead
from amends.streams.gate.gate import Gate
from amends.text.phrases import count

Expiry = Annotated[
    str | None, Field(description="A duration such as 30d, or a time. Without it, never.")
]


class Token(TypedDict):
    name: str
    role: TokenRole
    tenants: list[str]
    created_at: datetime
    created_by: str
    expires_at: datetime | None


class NewToken(Token):
    token: str


class Tokens(TypedDict):
    tokens: list[Token]


def new_secret() -> str:
    return f"amends_{secrets.token_urlsafe(32)}"


async def create(
    gate: Gate,
    name: str,
    role: TokenRole,
    tenants: Annotated[Sequence[Id], Field(description="Empty means all tenants.")] = (),
    by: Author = ADMIN.name,
    asker: TokenHolder = ADMIN,
    expires: Expiry = None,
) -> NewToken:
    """Create a token. Its secret is in the answer, and is never shown again."""
    now = datetime.now(UTC)
    expires_at = _checked_expiry(expires, now, asker)
    try:
        holder = TokenHolder(name=name, role=role, tenants=tuple(tenants), expires_at=expires_at)
    except ValidationError as error:
        raise Misuse(explain_validation(error)) from None
    if checked_name(holder.name, "name") == ADMIN.name:
        raise Misuse(f"name: {ADMIN.name!r} is the name of the server's own AMENDS_TOKEN.")
    if looks_like_person(holder.name):
        raise Misuse("name: cannot contain '(sso ', which marks a person who has signed in.")
    if not asker.covers(holder):
        raise errors.Forbidden("A token with tenants can make tokens only for those tenants.")
    secret, controls_log = new_secret(), gate.controls_log
    entry = tokens.TokenCreated(
        type="token.created_expiring" if expires_at else "token.created",
        holder=holder,
        sha256=hash_token(secret),
        at=now,
        by=checked_name(by, "--by"),
    )
    if (await controls_log.current()).keyring.is_free(holder.name, now):
        await controls_log.append(entry)
    if entry.sha256 not in (await controls_log.current()).keyring.live:
        raise errors.AmendsError(
            f"name: a token {holder.name!r} exists. Revoke it, or use another."
        )
    return {**_describe(entry), "token": secret}


async def list_tokens(gate: Gate, asker: TokenHolder = ADMIN) -> Tokens:
    """List the valid tokens."""
    valid = (await gate.controls_log.current()).keyring.valid(datetime.now(UTC))
    return {"tokens": [_describe(entry) for entry in valid if asker.covers(entry.holder)]}


async def revoke(gate: Gate, name: Name, by: Author, asker: TokenHolder = ADMIN) -> Tokens:
    """Revoke a token on every server, and list the remaining ones."""
    entry = (await gate.controls_log.current()).keyring.named(name)
    if not (entry and asker.covers(entry.holder)):
        raise errors.NotFound(f"There is no token {quoted(name)}. See `amends token list`.")
    now, by = datetime.now(UTC), checked_name(by, "--by")
    await gate.controls_log.append(tokens.TokenRevoked(sha256=entry.sha256, at=now, by=by))
    await asyncio.sleep(bounds.CONTROLS_CACHE_SECONDS)
    return await list_tokens(gate, asker)


class Session(NamedTuple):
    who: str | Person  # A token's id, or a person from single sign-on.
    sha256: str  # The hash of the console's cookie.
    expires_at: datetime


class Authenticator:
    def __init__(self, gate: Gate, admin_token: str, settings: Settings) -> None:
        self._controls_log, self._admin_digest = gate.controls_log, hash_token(admin_token)
        self._issuer, self._groups = settings.oidc_issuer, settings.oidc_groups or {}

    def admit(self, person: Person) -> Person:
        """Return the person with only the groups that give rights. Raises Forbidden if none do."""
        if not person.holder(self._groups):
            raise errors.Forbidden(
                f"You are {person.name}, and none of your groups has access to amends. "
                f"The provider named {count(len(person.groups), 'group')}. "
                "Ask an admin to add you to one that is in AMENDS_OIDC_GROUPS."
            )
        return person.with_only(self._groups)

    def token_id(self, token: str) -> str:
        """Return a token's id: its hash, or a fixed name for the admin's, which may be weak."""
        hashed = hash_token(token)
        return ADMIN.name if secrets.compare_digest(hashed, self._admin_digest) else hashed

    async def holder_of_token(self, token_id: str) -> TokenHolder | None:
        """Look up a token. A new one works at once, and a revoked one until the cache expires."""
        if token_id == ADMIN.name:
            return ADMIN
        is_known = token_id in self._controls_log.last_read.keyring.live
        max_age = bounds.CONTROLS_CACHE_SECONDS if is_known else 0
        controls = await self._controls_log.current(max_age)
        entry = controls.keyring.live.get(token_id)
        return entry.holder if entry and not entry.holder.has_expired(datetime.now(UTC)) else None

    async def holder_of_session(self, session: Session) -> TokenHolder | None:
        """Return the session's holder, or None if it was signed out or its rights have ended."""
        keyring = (await self._controls_log.current(bounds.CONTROLS_CACHE_SECONDS)).keyring
        if session.sha256 in keyring.signed_out:
            return None
        if isinstance(who := session.who, str):
            return await self.holder_of_token(who)
        is_current = who.issuer == self._issuer and datetime.now(UTC) < who.until
        return who.holder(self._groups) if is_current else None

    async def sign_out(self, session: Session) -> None:
        """End the session, and wait until every server's cache has expired."""
        if holder := await self.holder_of_session(session):
            revoked = tokens.TokenRevoked(
                sha256=session.sha256,
                session_runs_out=session.expires_at,
                at=datetime.now(UTC),
                by=holder.name,
            )
            await self._controls_log.append(revoked)
            await asyncio.sleep(bounds.CONTROLS_CACHE_SECONDS)


def _checked_expiry(text: str | None, now: datetime, asker: TokenHolder) -> datetime | None:
    try:
        expiry = None if text is None else parse_time_or_ahead(text, now)
    except ValueError as error:
        raise Misuse(f"expires: {error}.") from None
    if expiry and expiry <= now:
        raise Misuse(f"expires: {format_time(expiry)} is not in the future.")
    if asker.expires_at and not (expiry and expiry <= asker.expires_at):
        raise errors.Forbidden(
            f"expires: your own token expires at {format_time(asker.expires_at)}, "
            "and cannot make one that lasts longer."
        )
    return expiry


def _describe(entry: tokens.TokenCreated) -> Token:
    return {
        "name": entry.holder.name,
        "role": entry.holder.role,
        "tenants": list(entry.holder.tenants),
        "created_at": entry.at,
        "created_by": entry.by,
        "expires_at": entry.holder.expires_at,
    }
