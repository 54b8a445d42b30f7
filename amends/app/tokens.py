"""Makes, lists, revokes and recognises tokens. They are read from the log alone, so a server
takes events while its database is down."""

import asyncio
import secrets
import time
from datetime import UTC, datetime

import structlog
from pydantic import ValidationError
from typing_extensions import TypedDict

from amends.app.wiring import Ledger
from amends.ledger import limits
from amends.ledger.errors import AmendsError, Forbidden, Misuse, NotFound, quoted
from amends.ledger.places import CONTROLS, Span
from amends.ledger.tokens import (
    ADMIN,
    ENTRY,
    Holder,
    Keyring,
    TokenCreated,
    TokenEntry,
    TokenRevoked,
    TokenRole,
    digest,
)
from amends.ledger.words import checked_name
from amends.streams.log import Log

log = structlog.get_logger()


class Token(TypedDict):
    name: str
    role: TokenRole
    tenants: list[str]
    created_at: datetime
    created_by: str


class NewToken(Token):
    token: str


class Tokens(TypedDict):
    tokens: list[Token]


def new_secret() -> str:
    return f"amends_{secrets.token_urlsafe(32)}"


async def create(ledger: Ledger, holder: Holder, by: str, asker: Holder = ADMIN) -> NewToken:
    if checked_name(holder.name, "name") == ADMIN.name:
        raise Misuse(f"name: {ADMIN.name!r} is the name of the server's own AMENDS_TOKEN.")
    if not asker.covers(holder):
        raise Forbidden("A token with tenants can make tokens only for those tenants.")
    secret, keys = new_secret(), Keys(ledger.log)
    entry = TokenCreated(
        holder=holder, sha256=digest(secret), at=datetime.now(UTC), by=checked_name(by, "--by")
    )
    if not (await keys.now()).named(holder.name):
        await _append(ledger.log, entry)
    if entry.sha256 not in (await keys.now()).live:
        raise AmendsError(f"There is a token {holder.name!r}. Revoke it, or take another name.")
    return {**_listed(entry), "token": secret}


async def list_tokens(ledger: Ledger, asker: Holder = ADMIN) -> Tokens:
    live = (await Keys(ledger.log).now()).live.values()
    return {"tokens": [_listed(entry) for entry in live if asker.covers(entry.holder)]}


async def revoke(ledger: Ledger, name: str, by: str, asker: Holder = ADMIN) -> Tokens:
    """When it returns, no server takes the token. It answers with those that are left."""
    entry = (await Keys(ledger.log).now()).named(name)
    if not (entry and asker.covers(entry.holder)):
        raise NotFound(f"There is no token {quoted(name)}. See `amends token list`.")
    revoked = TokenRevoked(sha256=entry.sha256, at=datetime.now(UTC), by=checked_name(by, "--by"))
    await _append(ledger.log, revoked)
    await asyncio.sleep(limits.TOKEN_CACHE_SECONDS)
    return await list_tokens(ledger, asker)


class Keys:
    """Follows the controls topic."""

    def __init__(self, source: Log, admin_token: str | None = None) -> None:
        self._log, self._admin = source, admin_token and digest(admin_token)
        self._keyring, self._position = Keyring(), 0
        self._as_of, self._reading = float("-inf"), asyncio.Lock()

    async def holder_of(self, token: str) -> Holder | None:
        """A new token works at once, and a revoked one for TOKEN_CACHE_SECONDS at the most."""
        hashed = digest(token)
        if self._admin and secrets.compare_digest(hashed, self._admin):
            return ADMIN
        is_known = hashed in self._keyring.live
        entry = (await self.now(limits.TOKEN_CACHE_SECONDS if is_known else 0)).live.get(hashed)
        return entry.holder if entry else None

    async def now(self, seconds_old: float = 0) -> Keyring:
        """All who wait while the log is being read share the next reading."""
        wanted = time.monotonic() - seconds_old
        if self._as_of <= wanted:
            async with self._reading:
                if self._as_of <= wanted:
                    began = time.monotonic()
                    await self._read()
                    self._as_of = began
        return self._keyring

    async def _read(self) -> None:
        end = (await self._log.ends())[CONTROLS]
        async for batch in self._log.read(Span(CONTROLS, self._position, end)):
            for record in batch.records:
                try:
                    self._keyring.fold(ENTRY.validate_json(record.value or b""))
                except ValidationError:
                    log.warning("a control cannot be read", place=f"{CONTROLS}@{record.offset}")
            self._position = batch.end


async def _append(target: Log, entry: TokenEntry) -> None:
    await target.append(CONTROLS.topic, [entry.model_dump_json().encode()])


def _listed(entry: TokenCreated) -> Token:
    return {
        "name": entry.holder.name,
        "role": entry.holder.role,
        "tenants": list(entry.holder.tenants),
        "created_at": entry.at,
        "created_by": entry.by,
    }
