"""The hashes that stand in for an erased subject, target or args, so that equal ones still match.

They are stored, so they must never change.
"""

import hashlib
from decimal import Decimal
from functools import lru_cache
from typing import Any

from amends.domain.erasure.placeholders import ERASED
from amends.domain.values import exact_json
from amends.domain.values.digests import short_digest

START, DIGITS = "erased-", 24
# Enough to tell apart the actions with one key or ref, and too few to single out a phone number.
_ARGS_DIGITS = 8


@lru_cache(maxsize=4096)
def pseudonym(name: str) -> str:
    """Return what replaces a subject or a target. A pseudonym is its own pseudonym."""
    if name.startswith(START) and len(name) == len(START) + DIGITS:
        return name
    return START + hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:DIGITS]


def erased_args(args: object) -> str:
    """Return the JSON that replaces args. It is the same for args that duplicates may have."""
    if not (isinstance(args, dict) and args.keys() == {ERASED}):
        args = {ERASED: short_digest(_by_value(args))[:_ARGS_DIGITS]}
    return exact_json.as_text(args)


def _by_value(value: object) -> Any:
    """Spell each number in one way, since 1.50 is 15e-1."""
    if isinstance(value, dict):
        return {name: _by_value(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_by_value, value))
    if not isinstance(number := exact_json.comparison_key(value), int | Decimal):
        return value
    sign, digits, _ = (number := Decimal(number)).as_tuple()
    return [[sign, "".join(map(str, digits)).rstrip("0"), number.adjusted()]] if number else 0
