"""Keeps the catalog's redacted fields out of events and out of rejects.

Names are compared without their case, spaces, dashes and underscores, which exports change.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from amends.ledger import limits
from amends.ledger.events import JSON_FIELDS
from amends.ledger.templates import Path

REDACTED = "[redacted]"

_FILLER = r"[\s_-]"
_TRACE_NAMES = {"args": ("inputs", "input", "arguments"), "result": ("output", "content")}


def folded(name: str) -> Path:
    """The steps of a dotted name, in the form in which they are compared."""
    return _folded(name) if len(name) <= limits.ID_CHARS else _folded.__wrapped__(name)


@lru_cache(maxsize=4096)
def _folded(name: str) -> Path:
    return tuple("".join(name.lower().split()).replace("_", "").replace("-", "").split("."))


def redact(fields: dict[str, Any], paths: Iterable[Path], within: Collection[str] = ()) -> None:
    """Replace the value at each path, in place. A path through a list covers every item.

    With `within`, no other field is looked at.
    """
    for path in paths:
        steps = folded(".".join(path))
        _redact_members(fields, within or fields, steps)
        if steps[0] == "args" and not within:  # An event with both keeps `inputs` as another field.
            _redact_members(fields, fields, ("inputs", *steps[1:]))


def is_redacted(path: Path, paths: Iterable[Path]) -> bool:
    """Whether one of the paths removes it, or what holds it."""
    steps = folded(".".join(path))
    return any(steps[: len(each)] == each for each in map(folded, map(".".join, paths)))


def _redact_members(value: dict[str, Any], keys: Iterable[str], path: Path) -> None:
    for key in keys:
        steps = folded(key)  # A flattened export has keys such as `args.card`.
        if steps[0] == path[0] and steps[: len(path)] == path[: len(steps)] and key in value:
            value[key] = _redact(value[key], path[len(steps) :])


def _redact(value: Any, path: Path) -> Any:
    if not path:
        return None if value is None else REDACTED
    step, rest = path[0], path[1:]
    if isinstance(value, dict):
        _redact_members(value, value, path)
    elif isinstance(value, list):
        value[:] = [_redact(item, rest if step == str(n) else path) for n, item in enumerate(value)]
    elif isinstance(value, str) and _any_of(frozenset([step])).search(value):
        return REDACTED  # JSON inside text, as models write arguments, and perhaps broken.
    return value


def last_names(paths: Iterable[Path]) -> frozenset[str]:
    """The folded name that ends each path. For a whole field, also what traces call it."""
    names: set[str] = set()
    for path in paths:
        name = next((step for step in reversed(path) if not step.isdecimal()), "")
        names.update(folded(name), _TRACE_NAMES.get(name, ()))
    return frozenset(names)


def without_names(value: Any, names: frozenset[str]) -> Any:
    """A copy with these names redacted at any depth, for a record whose shape is not known."""
    if isinstance(value, dict):
        return {
            key: without_names(each, names) if names.isdisjoint(folded(key)) else REDACTED
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [without_names(each, names) for each in value]
    if isinstance(value, str) and (found := _any_of(names).search(value)):
        # Text that ends with the name, as the tool `charge_card` does, has no value after it.
        return value if found.end() == len(value) else REDACTED
    return value


def cannot_be_cut(raw: bytes, paths: Collection[Path]) -> bool:
    """A row of CSV does not name its cells, and a trace has its own names for whole fields."""
    if paths and not raw.lstrip().startswith((b"{", b"[")):
        return True
    return any(len(path) == 1 and path[0] in JSON_FIELDS for path in paths)


def cut_before(raw: bytes, names: frozenset[str]) -> bytes:
    """For bytes that do not parse: drop everything from the first of the names."""
    text = raw.decode(errors="surrogateescape")
    if not (names and (found := _any_of(names).search(text))):
        return raw
    return (text[: found.start()] + REDACTED).encode(errors="surrogateescape")


@lru_cache(maxsize=1024)
def _any_of(names: frozenset[str]) -> re.Pattern[str]:
    """Where no letter follows, or else `ssn` would be found in `business_name`."""
    spellings = (f"{_FILLER}*+".join(map(re.escape, name)) for name in sorted(names))
    return re.compile(f"(?:{'|'.join(spellings)})(?![a-z])", re.IGNORECASE)
