"""A snapshot of a system's state, which can be compared with another and list the differences."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

from amends.domain.errors import quoted
from amends.domain.values.exact_json import comparison_key
from amends.testing.failures import NotProven

_SCALARS = (str, bytes, int, float, Decimal, date, time, timedelta, UUID, Enum, type(None))
_DIFFERENCES_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The state's values by path. They are copied, so later changes to the state do not show."""

    values: dict[str, object]

    @classmethod
    def of(cls, state: object) -> "Snapshot":
        return cls(dict(_flatten("state", state)))

    def __eq__(self, other: object) -> bool:
        key = comparison_key(self.values)
        return isinstance(other, Snapshot) and key == comparison_key(other.values)

    def describe_differences(self, expected: "Snapshot") -> str:
        differences = [
            f"{path} is {self._format(path)}, not {expected._format(path)}"
            for path in self.values | expected.values
            if self._meaning(path) != expected._meaning(path)
        ]
        if (more := len(differences) - _DIFFERENCES_SHOWN) > 0:
            differences[_DIFFERENCES_SHOWN:] = [f"and {more} more"]
        return "; ".join(differences)

    def _meaning(self, path: str) -> object:
        return comparison_key(self.values.get(path, ...))

    def _format(self, path: str) -> str:
        return quoted(self.values[path]) if path in self.values else "absent"


def _flatten(path: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, _SCALARS):
        yield path, value
    elif isinstance(value, Set):
        yield path, frozenset(value)
    elif is_dataclass(value):
        for field in fields(value):
            yield from _flatten(f"{path}.{field.name}", getattr(value, field.name))
    elif isinstance(value, Mapping | list | tuple):
        # An empty container is a value, unless it is the whole state: `{"a": []}` is not `{}`.
        if not value and path != "state":
            yield path, {} if isinstance(value, Mapping) else []
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten(f"{path}[{key!r}]", item)
    else:
        raise NotProven(
            f"{path} is a {type(value).__name__}, which cannot be compared with an earlier value.",
            "Have `state` return plain values, in dicts, lists, tuples, sets or dataclasses.",
        )
