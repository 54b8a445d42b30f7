"""The console's cookie. It names a token and does not hold it, and so it dies with the token.

It is signed with a key made from the admin's token, so it works on every server that has the same.
"""

import hashlib
import hmac
import secrets
from datetime import UTC, datetime
from functools import cached_property

from amends.app.admin.tokens import Session
from amends.domain import bounds
from amends.domain.access.tokens import digest

COOKIE = "amends_session"


class Sessions:
    def __init__(self, admin_token: str) -> None:
        self._admin_token = admin_token

    def begin(self, token_name: str) -> str:
        ends = int((datetime.now(UTC) + bounds.SESSION).timestamp())
        text = f"{token_name}.{ends}.{secrets.token_hex(8)}"
        return f"{text}.{self._sign('session', text)}"

    def read(self, cookie: str) -> Session | None:
        """None if it was altered or has run out. Only `Keys` knows whether it was signed out."""
        text, _, signature = cookie.rpartition(".")
        if not _same(signature, self._sign("session", text)):
            return None
        name, ends, _ = text.split(".")
        runs_out = datetime.fromtimestamp(int(ends), UTC)
        return Session(name, digest(cookie), runs_out) if runs_out > datetime.now(UTC) else None

    def csrf(self, cookie: str) -> str:
        """What a page sends back with each change, and what no other site can know."""
        return self._sign("csrf", cookie)

    def is_csrf(self, cookie: str, given: str) -> bool:
        return _same(given, self.csrf(cookie))

    def _sign(self, purpose: str, text: str) -> str:
        return hmac.new(self._key, f"{purpose} {text}".encode(), "sha256").hexdigest()

    @cached_property
    def _key(self) -> bytes:
        """Slow to make, or a viewer could try guesses at the admin's token against a cookie."""
        return hashlib.scrypt(
            self._admin_token.encode(), salt=b"amends sessions", n=2**14, r=8, p=1
        )


def _same(given: str, right: str) -> bool:
    return hmac.compare_digest(given.encode(), right.encode())
