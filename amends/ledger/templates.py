"""Catalog templates such as `payment/{result.payment_id}`."""

import re
from collections.abc import Mapping
from typing import Any

from amends.ledger.errors import quoted
from amends.ledger.events import ActionRecorded

Path = tuple[str, ...]

_HOLE = re.compile(r"\{([^{}]*)\}")


def parse_path(text: object) -> Path:
    path = tuple(text.split(".")) if isinstance(text, str) else ("",)
    if not all(path):
        raise ValueError(f'{quoted(text)} is not a path such as "args.card_number"')
    return path


class Template:
    def __init__(self, text: object) -> None:
        if not isinstance(text, str):
            raise ValueError('should be text, such as "{result.id}"')
        pieces = _HOLE.split(text)
        self._literals = pieces[::2]
        self.paths = [parse_path(hole.strip()) for hole in pieces[1::2]]
        if any(brace in literal for literal in self._literals for brace in "{}"):
            raise ValueError(f"{quoted(text)} has an unmatched brace")
        for path in self.paths:
            if path[0] not in ActionRecorded.model_fields:
                raise ValueError(f"{quoted(path[0])} is not a field of an action, such as args")

    def fill(self, fields: Mapping[str, Any]) -> str | None:
        """Return None if any path is missing, empty, or not a single value."""
        text = self._literals[0]
        for path, literal in zip(self.paths, self._literals[1:], strict=True):
            value = _follow(fields, path)
            if value is None or value == "" or isinstance(value, dict | list | tuple):
                return None
            text += f"{value}{literal}"
        return text


def _follow(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value
