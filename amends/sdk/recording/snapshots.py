"""Writes any Python value as JSON, at once, so that what its owner does to it later is not seen."""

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
from amends.domain.events.tool_results import Ending, ending_beside_ref, ending_of, parsed
from amends.domain.values import exact_json

_OPTIONS = orjson.OPT_UTC_Z | orjson.OPT_SORT_KEYS
_CONVERTERS = ("model_dump", "to_dict", "_asdict", "tolist")


def snapshot(value: object) -> bytes:
    """Never raises. Equal values give equal bytes in every process, since ids are made of them."""
    try:
        # The copy is small, and orjson's own buffer is not.
        return bytes(memoryview(orjson.dumps(value, _converted, _OPTIONS)))
    except orjson.JSONEncodeError:
        return exact_json.dumps(_Walk().plain(value), sort_keys=True)


def first_gap(value: object) -> str | None:
    """The first thing in it that a snapshot would have only a placeholder for."""
    (walk := _Walk()).plain(value)
    return walk.gaps[0].strip("<>") if walk.gaps else None


def ending_of_result(result: bytes, tool: Tool, ref: object) -> Ending:
    """The status that the snapshot of a tool's result stands for."""
    try:
        read = parsed(exact_json.loads(result.decode()))
        return ending_beside_ref(ending_of(read), tool, read, ref)
    except (ValueError, RecursionError):  # It is too deep to read.
        return "committed"


def with_member(event: bytes, name: str, value: bytes) -> bytes:
    """Add a snapshot to that of an object which has other members."""
    return b"%b,%b:%b}" % (event[:-1], snapshot(name), value)


def _converted(value: Any) -> object:
    """Something closer to JSON. Never a repr, which may hold a password or a memory address."""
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


class _Walk:
    """The slow way, for what orjson refuses: odd keys, cycles, huge integers, lone surrogates."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}  # Holding them keeps their ids from being used again.
        self._has_cycle = False
        self.gaps: list[str] = []

    def plain(self, value: Any, outer: tuple[int, ...] = ()) -> object:
        if value is None or type(value) in (str, bool, float):
            return value
        self._has_cycle |= id(value) in outer
        # Objects that all link to each other have more paths than could ever be written out.
        is_repeat = self._has_cycle and id(value) in self._seen
        if is_repeat or len(outer) > 2 * bounds.NESTING:
            value = _placeholder(value)
        if isinstance(value, _Placeholder):
            self.gaps.append(value)
            return str(value)
        try:
            return self._opened(value, (*outer, id(value)))
        except Exception:  # The value's own code ran, and may raise anything.
            return self.plain(_placeholder(value))

    def _opened(self, value: Any, path: tuple[int, ...]) -> object:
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
            return self.plain(_converted(value), path)
        self._seen[id(value)] = value
        return {self._key(key): self.plain(item, path) for key, item in members}

    def _key(self, key: object) -> str:
        plain = self.plain(key)
        return plain if isinstance(plain, str) else exact_json.as_text(plain)


class _Placeholder(str):
    __slots__ = ()


def _placeholder(value: object) -> str:
    return _Placeholder(f"<{type(value).__name__}>")
