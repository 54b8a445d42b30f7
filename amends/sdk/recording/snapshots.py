"""Serialises any Python value as JSON immediately, so that later changes to it are not recorded."""

import dataclasses
from base64 import b64encode
from collections import deque
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import orjson

from amends.domain import bounds
from amends.domain.catalog.model import Tool
from amends.domain.events import tool_results
from amends.domain.values import exact_json

_OPTIONS = orjson.OPT_UTC_Z | orjson.OPT_SORT_KEYS
_CONVERTERS = ("model_dump", "to_dict", "_asdict", "tolist")


def snapshot(value: object) -> bytes:
    """This never raises. Equal values give equal bytes in every process, as action ids require."""
    try:
        # Copy the bytes, because orjson's own buffer is much larger than its content.
        return bytes(memoryview(orjson.dumps(value, _convert, _OPTIONS)))
    except orjson.JSONEncodeError:
        return exact_json.dumps(_SlowConverter().plain(value), sort_keys=True)


def first_unserialisable(value: object) -> str | None:
    """Return the type name of the first part that a snapshot would replace with a placeholder."""
    (converter := _SlowConverter()).plain(value)
    return converter.placeholders[0].strip("<>") if converter.placeholders else None


def status_implied_by(result: bytes, tool: Tool, ref: object) -> tool_results.ResultStatus:
    """Return the status that the snapshot of a tool's result implies."""
    try:
        value = tool_results.parse_result(exact_json.loads(result.decode()))
        return tool_results.status_given_ref(tool_results.status_of_result(value), tool, value, ref)
    except (ValueError, RecursionError):  # The result is nested too deeply to read.
        return "committed"


def with_member(event: bytes, name: str, value: bytes) -> bytes:
    """Add a member, given as a snapshot, to the snapshot of a non-empty object."""
    return b"%b,%b:%b}" % (event[:-1], snapshot(name), value)


def _convert(value: Any) -> object:
    """Convert one step towards JSON. Never use a repr, which may contain a password or address."""
    if isinstance(value, Decimal | PurePath | UUID | timedelta):
        return str(value)
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    if isinstance(value, set | frozenset):
        return sorted(value, key=snapshot)
    if isinstance(value, float):
        return float(value)
    if not isinstance(value, type):
        for name in _CONVERTERS:
            if hasattr(type(value), name):
                return getattr(value, name)()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | deque | range):
        return list(value)
    return _placeholder(value)


class _SlowConverter:
    """Converts what orjson refuses: keys that are not text, cycles, huge ints, lone surrogates."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}  # The references keep the ids from being reused.
        self._has_cycle = False
        self.placeholders: list[str] = []

    def plain(self, value: Any, ancestors: tuple[int, ...] = ()) -> object:
        if value is None or type(value) in (str, bool, float):
            return value
        self._has_cycle |= id(value) in ancestors
        # Objects that all link to each other have more paths than could ever be written out.
        is_repeat = self._has_cycle and id(value) in self._seen
        if is_repeat or len(ancestors) > 2 * bounds.NESTING:
            value = _placeholder(value)
        if isinstance(value, _Placeholder):
            self.placeholders.append(value)
            return str(value)
        try:
            return self._unpack(value, (*ancestors, id(value)))
        except Exception:  # The value's own code ran, and may raise anything.
            return self.plain(_placeholder(value))

    def _unpack(self, value: Any, path: tuple[int, ...]) -> object:
        if isinstance(value, Enum):
            return self.plain(value.value, path)
        if isinstance(value, str):
            return str(value)
        if isinstance(value, int):
            return int(str(value))  # Python refuses to write more than a few thousand digits.
        if isinstance(value, date | time):
            return value.isoformat().replace("+00:00", "Z")
        if isinstance(value, list) or type(value) is tuple:
            self._seen[id(value)] = value
            return [self.plain(item, path) for item in value]
        if isinstance(value, dict):
            members = list(value.items())
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = (field.name for field in dataclasses.fields(value))
            members = [(name, getattr(value, name)) for name in names if not name.startswith("_")]
        else:
            return self.plain(_convert(value), path)
        self._seen[id(value)] = value
        return {self._key(key): self.plain(item, path) for key, item in members}

    def _key(self, key: object) -> str:
        plain = self.plain(key)
        return plain if isinstance(plain, str) else exact_json.as_text(plain)


class _Placeholder(str):
    __slots__ = ()


def _placeholder(value: object) -> str:
    return _Placeholder(f"<{type(value).__name__}>")
