"""Reads the values of OTLP's JSON encoding: fields, ids, attributes and statuses."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic.alias_generators import to_snake

from amends.domain import bounds
from amends.domain.errors import Unreadable, quoted

_INTEGER = re.compile(r"-?\d{1,20}", re.ASCII)
_SCALARS = ("stringValue", "boolValue", "intValue", "doubleValue", "bytesValue")
_IS_ERROR = {"0": False, "UNSET": False, "1": False, "OK": False, "2": True, "ERROR": True}
_snake_case = cache(to_snake)


def field(message: object, name: str) -> Any:
    """Return a field under either spelling that protobuf allows: `traceId` or `trace_id`."""
    if not isinstance(message, dict):
        return None
    return message[name] if name in message else message.get(_snake_case(name))


def repeated(message: object, *names: str) -> Iterator[dict[str, Any]]:
    for name in names:
        if isinstance(items := field(message, name), list):
            yield from (item for item in items if isinstance(item, dict))


def attributes(message: object) -> dict[str, Any]:
    """Return the attributes by key, with each value still wrapped as an AnyValue."""
    return _by_key(repeated(message, "attributes"))


def hex_id(value: object, size: int) -> str | None:
    """Return a valid id as hex. OTLP's JSON has hex, and protobuf's JSON mapping has base64."""
    raw = b""
    if isinstance(value, str):
        with suppress(ValueError):
            is_hex = len(value) == 2 * size
            raw = bytes.fromhex(value) if is_hex else b64decode(value + "==", altchars=b"-_")
    return raw.hex() if len(raw) == size and any(raw) else None


def any_value(value: object, key: str, depth: int = 1) -> Any:
    """Convert an AnyValue to a plain JSON value, or raise Unreadable."""
    if depth >= bounds.NESTING:
        raise Unreadable(f"{key}: nested more than {bounds.NESTING} levels deep")
    if (array := field(value, "arrayValue")) is not None:
        return [any_value(item, key, depth + 1) for item in repeated(array, "values")]
    if (pairs := field(value, "kvlistValue")) is not None:
        members = _by_key(repeated(pairs, "values"))
        return {name: any_value(item, key, depth + 1) for name, item in members.items()}
    if value and (result := scalar(value)) is not None:
        return result
    if value:
        raise Unreadable(f"{key}: should be an AnyValue, such as {{'stringValue': ...}}")
    return None


def scalar(value: object) -> str | int | float | None:
    for kind in _SCALARS:
        if isinstance(inner := field(value, kind), str | int | float):
            return int(inner) if kind == "intValue" and _INTEGER.fullmatch(str(inner)) else inner
    return None


def is_error(status: object) -> bool:
    code = field(status, "code") if isinstance(status, dict) else status
    name = str(code or 0).upper() if isinstance(code, str | int | None) else ""
    if (is_failure := _IS_ERROR.get(name.removeprefix("STATUS_CODE_"))) is None:
        raise Unreadable(f"status.code: {quoted(code)} is not UNSET, OK or ERROR, nor 0, 1 or 2")
    return is_failure


def _by_key(pairs: Iterator[dict[str, Any]]) -> dict[str, Any]:
    return {key: pair.get("value") for pair in pairs if isinstance(key := pair.get("key"), str)}
