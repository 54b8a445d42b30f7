"""Tokens and their rights on a server. The log contains only a hash of each token."""

import hashlib
import heapq
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import AwareDatetime, model_validator

from amends.domain.errors import Forbidden
from amends.domain.events.models import Id
from amends.domain.values.frozen import Frozen, Versioned

TokenRole = Literal["agent", "viewer", "operator", "admin"]

# This many are kept even if they have expired, so that one entry from a server whose clock is far
# ahead does not make recent sessions valid again.
SIGN_OUTS_KEPT = 1000


class Right(StrEnum):
    SEND = "send events"
    READ = "read the ledger"
    ACT = "undo, review or freeze"
    ADMINISTER = "manage tokens"


_RIGHTS: dict[TokenRole, set[Right]] = {
    "agent": {Right.SEND},
    "viewer": {Right.READ},
    "operator": {Right.SEND, Right.READ, Right.ACT},
    "admin": set(Right),
}


class TokenHolder(Frozen):
    name: str
    role: TokenRole
    tenants: tuple[Id, ...] = ()  # Empty means every tenant.
    expires_at: AwareDatetime | None = None

    def has_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    def may(self, right: Right) -> bool:
        return right in _RIGHTS[self.role]

    def check(self, *rights: Right) -> None:
        """Raise Forbidden unless the token has at least one of the rights."""
        if not any(map(self.may, rights)):
            raise Forbidden(f"The role {self.role} may not {rights[0]}.")

    def may_access(self, tenant_id: str) -> bool:
        return not self.tenants or tenant_id in self.tenants

    @property
    def default_tenant(self) -> str:
        """The tenant for events that name none: the token's tenant, if it has exactly one."""
        return self.tenants[0] if len(self.tenants) == 1 else "default"

    def with_tenant(self, fields: dict[str, Any]) -> dict[str, Any]:
        is_default = fields.get("tenant_id", "default") == "default"
        return fields | {"tenant_id": self.default_tenant} if is_default else fields

    def covers(self, other: "TokenHolder") -> bool:
        """Return whether this token may access every tenant that the other may."""
        return not self.tenants or (
            bool(other.tenants) and all(map(self.may_access, other.tenants))
        )


# Anyone who has the server's own AMENDS_TOKEN, or can reach the log without a server.
ADMIN = TokenHolder(name="admin", role="admin")


class TokenCreated(Versioned):
    """A token that expires has a type of its own. An amends that knows no expiry skips that type,
    and so refuses the token. It would ignore a new field, and accept the token for ever."""

    type: Literal["token.created", "token.created_expiring"] = "token.created"
    holder: TokenHolder
    sha256: str
    at: AwareDatetime
    by: str

    @model_validator(mode="after")
    def _type_shows_expiry(self) -> Self:
        if (self.type == "token.created") != (self.holder.expires_at is None):
            raise ValueError("the type and the expiry disagree")
        return self


class TokenRevoked(Versioned):
    type: Literal["token.revoked"] = "token.revoked"
    sha256: str
    at: AwareDatetime
    by: str
    # If set, this signs out the console session whose cookie has that hash, and revokes no token.
    session_runs_out: AwareDatetime | None = None


def hash_token(token: str) -> str:
    """A fast hash is enough for 256 random bits, and the time of a look-up reveals nothing."""
    return hashlib.sha256(token.encode(errors="backslashreplace")).hexdigest()


class SignOuts:
    """The hashes of console sessions that were signed out, until they would have expired."""

    def __init__(self) -> None:
        self._hashes: set[str] = set()
        self._by_end: list[tuple[datetime, str]] = []

    def add(self, sha256: str, at: datetime, runs_out: datetime) -> None:
        if sha256 not in self._hashes:
            self._hashes.add(sha256)
            heapq.heappush(self._by_end, (runs_out, sha256))
        while len(self._by_end) > SIGN_OUTS_KEPT and self._by_end[0][0] < at:
            self._hashes.remove(heapq.heappop(self._by_end)[1])

    def __contains__(self, sha256: str) -> bool:
        return sha256 in self._hashes


class Keyring:
    """The tokens that are not revoked. Of two tokens with the same name, the first in the log
    counts, unless it had expired when the second was created."""

    def __init__(self) -> None:
        self.live: dict[str, TokenCreated] = {}  # By their hash. Some may have expired.
        self._names: dict[str, TokenCreated] = {}
        self._seen: set[str] = set()  # A retried append must not bring a revoked token back.
        self.signed_out = SignOuts()

    def apply(self, entry: TokenCreated | TokenRevoked) -> None:
        if isinstance(entry, TokenRevoked) and entry.session_runs_out:
            self.signed_out.add(entry.sha256, entry.at, entry.session_runs_out)
            return
        if isinstance(entry, TokenRevoked):
            if revoked := self.live.pop(entry.sha256, None):
                del self._names[revoked.holder.name]
        elif entry.sha256 not in self._seen and self.is_free(entry.holder.name, entry.at):
            if expired := self.named(entry.holder.name):
                del self.live[expired.sha256]
            self.live[entry.sha256] = self._names[entry.holder.name] = entry
        self._seen.add(entry.sha256)

    def named(self, name: str) -> TokenCreated | None:
        return self._names.get(name)

    def is_free(self, name: str, now: datetime) -> bool:
        return not (entry := self.named(name)) or entry.holder.has_expired(now)

    def valid(self, now: datetime) -> list[TokenCreated]:
        return [entry for entry in self.live.values() if not entry.holder.has_expired(now)]
