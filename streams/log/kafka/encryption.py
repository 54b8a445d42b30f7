"""Encrypts the personal part of each record with a key of its own, which erasure destroys.

The cipher is AES-128-GCM. Keys come in blocks, which HKDF expands from a random seed, so that a
record costs the key store next to nothing. To destroy a key, its block's seed is replaced with the
list of the block's other keys.
"""

import os
from collections.abc import Collection, Sequence
from typing import Literal, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
from msgspec import DecodeError, Raw, Struct, json

from amends.domain.erasure import placeholders
from amends.domain.erasure.placeholders import Parts
from amends.domain.offsets import Topic

BLOCK_KEYS = 500  # HKDF can expand one seed to no more than 510.
_FEWEST_FOR_OWN_KEYS = 100  # Records.
_KEY_BYTES, _NONCE_BYTES = 16, 12


class KeyBlock(Struct, frozen=True, omit_defaults=True, gc=False):
    """A record of the keys topic. It has a seed until one of its keys is destroyed."""

    id: str
    size: int = 0
    seed: bytes = b""
    keys: dict[int, bytes] = {}
    lost_ms: int = 0  # The block was lost, and a person gave up the records from before this time.

    @classmethod
    def new(cls, size: int) -> Self:
        return cls(os.urandom(12).hex(), size, os.urandom(32))

    def expand(self) -> dict[int, bytes]:
        if not self.seed:
            return self.keys
        keys = HKDFExpand(SHA256(), _KEY_BYTES * self.size, b"amends record keys").derive(self.seed)
        return {n: keys[_KEY_BYTES * n : _KEY_BYTES * (n + 1)] for n in range(self.size)}

    def without(self, numbers: Collection[int]) -> "KeyBlock":
        return KeyBlock(self.id, keys={n: k for n, k in self.expand().items() if n not in numbers})

    def merge(self, other: "KeyBlock") -> "KeyBlock":
        """Keep only the keys that both versions have."""
        if self.lost_ms or other.lost_ms:
            return max(self, other, key=lambda block: block.lost_ms)
        if self.seed or other.seed:
            return other if self.seed else self
        return self.without(self.keys.keys() - other.keys.keys())


RecordKey = tuple[str, int, bytes]  # A block's id, a number in that block, and the key itself.


class Envelope(Struct, omit_defaults=True, gc=False):
    """An encrypted record. Its version stops an older amends from acting on the rest alone."""

    amends_version: Literal[2]
    type: Literal["encrypted"]
    block: str
    key: int
    placeholder: Raw
    ciphertext: bytes  # After its nonce.
    is_whole: bool = False  # It encrypts the whole record, and not only the personal part.


# A hold's first line stays outside the envelope, so that older SDKs still count the hold.
_HOLDS = Topic.HOLDS
_START = b'{"amends_version":2,"type":"encrypted",'
_encode, _decode = json.Encoder().encode, json.Decoder(Envelope).decode


class Encrypted(list[bytes]):
    """Records that are ready to be stored, once the blocks of their keys are."""

    blocks: list[KeyBlock]


def new_keys(count: int) -> tuple[list[KeyBlock], list[RecordKey]]:
    blocks = [KeyBlock.new(min(BLOCK_KEYS, count - n)) for n in range(0, count, BLOCK_KEYS)]
    return blocks, [(block.id, n, key) for block in blocks for n, key in block.expand().items()]


def encrypt_if_many(topic: Topic, values: Sequence[bytes]) -> Sequence[bytes]:
    """Use keys of their own. A few records are not worth a block, and share the writer's keys."""
    if len(values) < _FEWEST_FOR_OWN_KEYS:
        return values
    blocks, keys = new_keys(len(values))
    records = ((placeholders.split(topic, value), value) for value in values)
    result = Encrypted(encrypt(topic, p, keys.pop()) if p.personal else v for p, v in records)
    result.blocks = blocks
    return result


def encrypt(topic: Topic, parts: Parts, key: RecordKey, whole: bytes | None = None) -> bytes:
    """With `whole`, the record keeps its spaces and the order of its members, and is larger."""
    end = parts.placeholder.find(b"\n") + 1 if topic is _HOLDS else 0
    line, placeholder = parts.placeholder[:end], parts.placeholder[end:]
    block, number, secret = key
    nonce = os.urandom(_NONCE_BYTES)  # A copy of a virtual machine may use a key again.
    data = nonce + AESGCM(secret).encrypt(nonce, whole or parts.personal, placeholder)
    return line + _encode(
        Envelope(2, "encrypted", block, number, Raw(placeholder), data, bool(whole))
    )


def envelope_of(topic: Topic, stored: bytes) -> Envelope | None:
    rest = stored[stored.find(b"\n") + 1 :] if topic is _HOLDS else stored
    try:
        return _decode(rest) if rest.startswith(_START) else None
    except (DecodeError, ValueError, RecursionError):
        return None


def decrypt(topic: Topic, stored: bytes, envelope: Envelope, secret: bytes | None) -> bytes:
    """Return the record, or its placeholder if the key was destroyed.

    A damaged record is returned as it is stored, and so is rejected by its reader.
    """
    line = stored[: stored.find(b"\n") + 1] if topic is _HOLDS else b""
    placeholder, data = bytes(envelope.placeholder), envelope.ciphertext
    if secret is None:
        return line + placeholder
    try:
        text = AESGCM(secret).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], placeholder)
        return text if envelope.is_whole else placeholders.join(topic, line + placeholder, text)
    except (InvalidTag, ValueError):
        return stored
