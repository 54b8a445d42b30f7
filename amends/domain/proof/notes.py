"""Signed notes with Ed25519 keys, in the format of https://c2sp.org/signed-note."""

import re
from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

_ED25519 = b"\1"
_VERIFIER_KEY = re.compile(r"([^\s+]+)\+[0-9a-f]{8}\+([A-Za-z0-9+/]{44})")
_SIGNATURE = re.compile(r"— ([^\s+]+) (\S+)")


class VerifierKey(NamedTuple):
    name: str
    public: bytes

    @classmethod
    def of(cls, key: Ed25519PrivateKey) -> Self:
        """The name comes from the key, so that it stays the same when the ledger moves."""
        public = key.public_key().public_bytes_raw()
        return cls(f"amends/{sha256(public).hexdigest()[:16]}", public)

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _VERIFIER_KEY.fullmatch(text)
        if match and str(key := cls(match[1], b64decode(match[2])[1:])) == text:
            return key
        raise ValueError("the key is not an Ed25519 verifier key, of the form NAME+ID+BASE64")

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.public).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{b64encode(_ED25519 + self.public).decode()}"


class Note(NamedTuple):
    text: str  # It ends with a newline.
    signatures: list[tuple[str, bytes]]  # A key's name, and then its id and the signature.

    @classmethod
    def sign(cls, text: str, key: Ed25519PrivateKey) -> Self:
        verifier = VerifierKey.of(key)
        return cls(text, [(verifier.name, verifier.id + key.sign(text.encode()))])

    @classmethod
    def parse(cls, note: str) -> Self:
        """Allow for the line endings that a shell or a mail program may have changed."""
        text, _, lines = note.replace("\r\n", "\n").strip().rpartition("\n\n")
        matches = [_SIGNATURE.fullmatch(line) for line in lines.split("\n")]
        with suppress(ValueError):
            if text and all(matches):
                signatures = [(m[1], b64decode(m[2], validate=True)) for m in matches if m]
                return cls(text + "\n", signatures)
        raise ValueError("it does not end with an empty line and a signature")

    def is_signed_by(self, key: VerifierKey) -> bool:
        """Other signatures, such as a witness's, are ignored."""
        public = Ed25519PublicKey.from_public_bytes(key.public)
        for name, signature in self.signatures:
            if (name, signature[:4]) == (key.name, key.id):
                with suppress(InvalidSignature):
                    public.verify(signature[4:], self.text.encode())
                    return True
        return False

    def __str__(self) -> str:
        lines = (f"— {name} {b64encode(value).decode()}\n" for name, value in self.signatures)
        return f"{self.text}\n{''.join(lines)}"
