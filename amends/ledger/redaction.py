"""Keeps the catalog's redacted fields out of events and out of rejects."""

from collections.abc import Collection, Iterable
from typing import Any

from amends.ledger.events import JSON_FIELDS
from amends.ledger.templates import Path

REDACTED = "[redacted]"


def redact(fields: dict[str, Any], paths: Iterable[Path]) -> None:
    """Replace the value at each path, in place. A path through a list covers every item."""
    for path in paths:
        _redact(fields, path)
        if path[0] == "args":  # An event that has both keeps its `inputs` as another field.
            _redact(fields, ("inputs", *path[1:]))


def _redact(value: Any, path: Path) -> Any:
    if not path:
        return None if value is None else REDACTED
    step, rest = path[0], path[1:]
    if isinstance(value, dict):
        for key in value:
            steps = tuple(key.split("."))  # A flattened export has keys such as `args.card`.
            if steps[: len(path)] == path[: len(steps)]:
                value[key] = _redact(value[key], path[len(steps) :])
    elif isinstance(value, list):
        value[:] = [_redact(item, rest if step == str(n) else path) for n, item in enumerate(value)]
    elif isinstance(value, str) and step in value:
        return REDACTED  # JSON inside text, as models write arguments, and perhaps broken.
    return value


def cut_before(raw: bytes, paths: Collection[Path]) -> bytes:
    """For bytes that do not parse: drop everything from the first name that ends a path."""
    if paths and not raw.lstrip().startswith((b"{", b"[")):
        return REDACTED.encode()  # A row of CSV does not name its cells.
    if any(len(path) == 1 and path[0] in JSON_FIELDS for path in paths):
        return REDACTED.encode()  # A trace has names of its own for these.
    names = (next((step for step in reversed(path) if not step.isdecimal()), "") for path in paths)
    starts = [start for name in names if (start := raw.find(name.encode())) >= 0]
    return raw[: min(starts)] + REDACTED.encode() if starts else raw
