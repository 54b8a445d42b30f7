"""A digest of what a person was shown, so that their word counts only for that."""

import hashlib
from collections.abc import Iterable

from amends.domain.errors import AmendsError
from amends.domain.values import exact_json


def digest_of(parts: Iterable[object], so_far: str = "0") -> str:
    """Of JSON values, in any order. `so_far` is the digest of other values, to go on from."""
    hashes = (hashlib.sha256(exact_json.dumps(part, sort_keys=True)).digest() for part in parts)
    return f"{sum(map(int.from_bytes, hashes), int(so_far, 16)) % 2**128:032x}"


def check_unchanged(shown: str | None, current: str) -> None:
    if shown not in (None, current):
        raise AmendsError("It is no longer as you saw it. Nothing was changed. Look at it again.")
