"""The console's session cookie. It has a token's id but not the token, and ends with the token.
After single sign-on, it has the person's name and groups instead.

The signing key comes from the admin token, so a cookie works on every server with that token.
"""

import hashlib
import hmac
import secrets
import zlib
from datetime import UTC, datetime
from functools import cached_property

from itsdangerous import BadSignature, TimestampSigner, base64_decode, base64_encode, want_bytes

from amends.app.admin.tokens import Session
from amends.domain import bounds
from amends.domain.access.people import Person
from amends.domain.access.tokens import hash_token
from amends.domain.errors import TooLarge

COOKIE = "amends_session"

_PERSON = "person~"  # No token's id begins with this.


class _StrictSigner(TimestampSigner):
    def verify_signature(self, value: str | bytes, sig: str | bytes) -> bool:
        """Compare the signatures as text. The library accepts any base64 spelling of a signature,
        and a sign-out records the cookie's hash, so a respelt cookie would work again."""
        return hmac.compare_digest(want_bytes(sig), self.get_signature(value))


class Sessions:
    def __init__(self, admin_token: str) -> None:
        self._admin_token = admin_token

    def begin(self, who: str | Person) -> str:
        """Return a new cookie for a token's id, or for a person."""
        if isinstance(who, Person):
            who = _PERSON + base64_encode(zlib.compress(who.model_dump_json().encode())).decode()
        cookie = self._signer("session").sign(f"{who}.{secrets.token_hex(8)}").decode()
        if len(cookie) > bounds.COOKIE_CHARS:  # A browser would drop it without a word.
            raise TooLarge(
                "You are in more of the groups in AMENDS_OIDC_GROUPS than a session holds."
            )
        return cookie

    def read(self, cookie: str) -> Session | None:
        """Return None if the cookie was altered or has expired. This does not check sign-outs."""
        try:
            # Not `max_age`, which also refuses a new cookie from a server whose clock is ahead.
            value, signed_at = self._signer("session").unsign(cookie, return_timestamp=True)
        except BadSignature:
            return None
        who, expiry = value.decode().partition(".")[0], signed_at + bounds.SESSION
        if expiry <= datetime.now(UTC):
            return None
        if not who.startswith(_PERSON):
            return Session(who, hash_token(cookie), expiry)
        person = zlib.decompress(base64_decode(who.removeprefix(_PERSON)))
        return Session(Person.model_validate_json(person), hash_token(cookie), expiry)

    @property
    def flow_key(self) -> str:
        """The key for the cookie that a browser has while it is at the OIDC provider."""
        return self._signer("sign-in").derive_key().hex()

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
