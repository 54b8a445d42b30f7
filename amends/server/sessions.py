"""The console's session cookie. It has a token's id but not the token, and ends with the token.

The signing key comes from the admin token, so a cookie works on every server with that token.
"""

import hashlib
import hmac
import secrets
from datetime import UTC, datetime
from functools import cached_property

from itsdangerous import BadSignature, TimestampSigner, want_bytes

from amends.app.admin.tokens import Session
from amends.domain import bounds
from amends.domain.access.tokens import hash_token

COOKIE = "amends_session"


class _StrictSigner(TimestampSigner):
    def verify_signature(self, value: str | bytes, sig: str | bytes) -> bool:
        """Compare the signatures as text. The library accepts any base64 spelling of a signature,
        and a sign-out records the cookie's hash, so a respelt cookie would work again."""
        return hmac.compare_digest(want_bytes(sig), self.get_signature(value))


class Sessions:
    def __init__(self, admin_token: str) -> None:
        self._admin_token = admin_token

    def begin(self, token_id: str) -> str:
        return self._signer("session").sign(f"{token_id}.{secrets.token_hex(8)}").decode()

    def read(self, cookie: str) -> Session | None:
        """Return None if the cookie was altered or has expired. This does not check sign-outs."""
        try:
            # Not `max_age`, which also refuses a new cookie from a server whose clock is ahead.
            value, signed_at = self._signer("session").unsign(cookie, return_timestamp=True)
        except BadSignature:
            return None
        token_id, expiry = value.decode().partition(".")[0], signed_at + bounds.SESSION
        return Session(token_id, hash_token(cookie), expiry) if expiry > datetime.now(UTC) else None

    def csrf_token(self, cookie: str) -> str:
        return self._signer("csrf").get_signature(cookie).decode()

    def is_csrf_token(self, cookie: str, token: str) -> bool:
        return self._signer("csrf").verify_signature(cookie, token)

    def _signer(self, purpose: str) -> _StrictSigner:
        return _StrictSigner(self._key, salt=purpose, digest_method=hashlib.sha256)

    @cached_property
    def _key(self) -> bytes:
        """Use a slow hash, or a viewer could test guesses at the admin token against a cookie."""
        return hashlib.scrypt(
            self._admin_token.encode(), salt=b"amends sessions", n=2**14, r=8, p=1
        )
