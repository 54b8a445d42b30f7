"""Makes, lists, revokes and recognises tokens. They are read from the log alone, so a server
takes events while its database is down."""

import asyncio
import secrets
from datetime import UTC, datetime

from typing_extensions import TypedDict

from amends.ledger import limits
from amends.ledger.errors import AmendsError, Forbidden, Misuse, NotFound, quoted
from amends.ledger.tokens import (
    ADMIN,
    Holder,
    TokenCreated,
    TokenRevoked,
    TokenRole,
    digest,
)
from amends.ledger.words import checked_name
from amends.streams.gate import Gate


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


async def create(gate: Gate, holder: Holder, by: str, asker: Holder = ADMIN) -> NewToken:
    if checked_name(holder.name, "name") == ADMIN.name:
        raise Misuse(f"name: {ADMIN.name!r} is the name of the server's own AMENDS_TOKEN.")
    if not asker.covers(holder):
        raise Forbidden("A token with tenants can make tokens only for those tenants.")
    secret, board = new_secret(), gate.switchboard
    entry = TokenCreated(
        holder=holder, sha256=digest(secret), at=datetime.now(UTC), by=checked_name(by, "--by")
    )
    if not (await board.now()).keyring.named(holder.name):
        await board.append(entry)
    if entry.sha256 not in (await board.now()).keyring.live:
        raise AmendsError(f"There is a token {holder.name!r}. Revoke it, or take another name.")
    return {**_listed(entry), "token": secret}


async def list_tokens(gate: Gate, asker: Holder = ADMIN) -> Tokens:
    live = (await gate.switchboard.now()).keyring.live.values()
    return {"tokens": [_listed(entry) for entry in live if asker.covers(entry.holder)]}


async def revoke(gate: Gate, name: str, by: str, asker: Holder = ADMIN) -> Tokens:
    """When it returns, no server takes the token. It answers with those that are left."""
    entry = (await gate.switchboard.now()).keyring.named(name)
    if not (entry and asker.covers(entry.holder)):
        raise NotFound(f"There is no token {quoted(name)}. See `amends token list`.")
    revoked = TokenRevoked(sha256=entry.sha256, at=datetime.now(UTC), by=checked_name(by, "--by"))
    await gate.switchboard.append(revoked)
    await asyncio.sleep(limits.CONTROLS_CACHE_SECONDS)
    return await list_tokens(gate, asker)


class Keys:
    def __init__(self, gate: Gate, admin_token: str) -> None:
        self._board, self._admin = gate.switchboard, digest(admin_token)

    async def holder_of(self, token: str) -> Holder | None:
        """A new token works at once, and a revoked one for CONTROLS_CACHE_SECONDS at the most."""
        hashed = digest(token)
        if secrets.compare_digest(hashed, self._admin):
            return ADMIN
        is_known = hashed in self._board.known.keyring.live
        controls = await self._board.now(limits.CONTROLS_CACHE_SECONDS if is_known else 0)
        return entry.holder if (entry := controls.keyring.live.get(hashed)) else None


def _listed(entry: TokenCreated) -> Token:
    return {
        "name": entry.holder.name,
        "role": entry.holder.role,
        "tenants": list(entry.holder.tenants),
        "created_at": entry.at,
        "created_by": entry.by,
    }
