"""Reads and writes JSON without changing the digits of numbers.

The standard library reads, because orjson reads `84.10` as `84.1` and `2**70` as a float, and
refuses `NaN` and lone surrogates. orjson writes, except for the rare value that it refuses.
"""

import json
import re
from collections.abc import Hashable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any

import orjson

_UNSORTED = orjson.OPT_UTC_Z
_SORTED = _UNSORTED | orjson.OPT_SORT_KEYS
_SORTED_LINE = _SORTED | orjson.OPT_APPEND_NEWLINE
# These two turn `1e5`, `NaN` and `Infinity`, with the delimiters around them, into `,e,`.
_TO_MARKS = bytes.maketrans(b"EaI:[]}", b"eee,,,,")
_DROPPED = b"0123456789.+- \t\r\nNnfity"
# More digits than a float keeps, a trailing zero, or a number so small that it gets an exponent.
_LOSES_DIGITS = re.compile(rb"\.(?:(?<=\d{7}\.)\d+|\d{10,}|\d+0|0000\d+)[\s,\]}]")


class Number(float):
    """A float that is written as it was read, so that `Decimal(str(number))` is exact."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type["Number"], tuple[str]]:
        return Number, (self._text,)


# NaN and Infinity are not JSON, so they become text. Raw control characters are accepted.
_decoder = partial(json.JSONDecoder, parse_float=Number, parse_constant=str, strict=False)
scan = _decoder().raw_decode
_decode_any_length = _decoder(parse_int=lambda s: Number(s) if len(s) > 99 else int(s)).decode


def loads(text: str) -> Any:
    """Parse JSON. Raises ValueError if it is invalid, and RecursionError for extreme nesting."""
    text = text.strip()
    try:
        value, end = scan(text)
    except json.JSONDecodeError:
        raise
    except ValueError:  # An integer of more digits than Python converts.
        return _decode_any_length(text)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def as_text(value: object, sort_keys: bool = False) -> str:
    """Write compact JSON. Times end in Z, and a Decimal is text."""
    try:
        return orjson.dumps(value, _encode_number, _SORTED if sort_keys else _UNSORTED).decode()
    except orjson.JSONEncodeError:
        return _encode_slowly(value, sort_keys)


def dumps(value: object, sort_keys: bool = False) -> bytes:
    # Go through text, because orjson leaves each result in a buffer of several kilobytes.
    return as_text(value, sort_keys).encode()


def as_sorted_line(value: object) -> bytes:
    """Write one line fast. Copy the result and drop it, because its buffer is oversized."""
    try:
        return orjson.dumps(value, _encode_number, _SORTED_LINE)
    except orjson.JSONEncodeError:
        return _encode_slowly(value, True).encode() + b"\n"


def comparison_key(value: object) -> Hashable:
    """Return a key for comparing JSON: `1.50` is `1.5`, keys are unordered, `true` is not `1`."""
    if isinstance(value, dict):
        return frozenset((key, comparison_key(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(comparison_key, value))
    if isinstance(value, float):
        with suppress(InvalidOperation):  # The exponent is too large even for Decimal.
            return Decimal(repr(value))
    return (bool, value) if isinstance(value, bool) else value


def floats_are_exact(raw: bytes) -> bool:
    """Return whether plain floats would keep every number's digits. May wrongly return False."""
    return raw.translate(_TO_MARKS, _DROPPED).find(b",e,") < 0 and not _LOSES_DIGITS.search(raw)


def _encode_number(value: object) -> object:
    if isinstance(value, Number):
        return orjson.Fragment(value._text)
    if isinstance(value, Decimal):
        return format(value, "f")
    raise TypeError(f"{type(value).__name__} is not JSON")


def _encode_slowly(value: object, sort_keys: bool) -> str:
    if isinstance(value, dict):
        keys = sorted(value) if sort_keys else value
        members = (f"{json.dumps(key)}:{_encode_slowly(value[key], sort_keys)}" for key in keys)
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(_encode_slowly(item, sort_keys) for item in value) + "]"
    if isinstance(value, float | Decimal | datetime):
        return as_text(value)
    return json.dumps(value)
