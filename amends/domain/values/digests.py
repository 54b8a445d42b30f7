"""Digests of JSON values."""

import hashlib
from collections.abc import Iterable

from amends.domain.errors import AmendsError
from amends.domain.values import exact_json


def short_digest(value: object) -> str:
    """Hash one JSON value. Stored ids and idempotency keys come from this, so never change it."""
    return hashlib.sha256(exact_json.dumps(value, sort_keys=True)).hexdigest()[:32]


def digest_of(parts: Iterable[object], so_far: str = "0") -> str:
    """Hash JSON values, ignoring their order. `so_far` is an earlier digest to add them to."""
    hashes = (hashlib.sha256(exact_json.dumps(part, sort_keys=True)).digest() for part in parts)
    return f"{sum(map(int.from_bytes, hashes), int(so_far, 16)) % 2**128:032x}"


def check_unchanged(shown: str | None, current: str) -> None:
    """Check the digest of what a person was shown, so that they confirm nothing else."""
    if shown not in (None, current):
        raise AmendsError("What you saw is out of date. Nothing was changed. Look at it again.")
