"""Catalog templates such as `payment/{result.payment_id}`."""

import re
from typing import Any

from amends.domain import bounds
from amends.domain.errors import quoted
from amends.domain.events.models import ActionRecorded
from amends.domain.privacy.secret_names import REDACTED

Path = tuple[str, ...]

_CONTAINERS = frozenset({dict, list, tuple})
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


def parse_path(text: object) -> Path:
    path = tuple(text.split(".")) if isinstance(text, str) else ("",)
    if not all(path):
        raise ValueError(f'{quoted(text)} is not a path such as "args.card_number"')
    return path


class Template:
    def __init__(self, text: object) -> None:
        if not isinstance(text, str):
            raise ValueError('should be text, such as "{result.id}"')
        pieces = _PLACEHOLDER.split(text)
        if any(brace in literal for literal in pieces[::2] for brace in "{}"):
            raise ValueError(f"{quoted(text)} has an unmatched brace")
        self.paths = [parse_path(name.strip()) for name in pieces[1::2]]
        for path in self.paths:
            if path[0] not in ActionRecorded.model_fields:
                raise ValueError(f"{quoted(path[0])} is not a field of an action, such as args")
        self._start = pieces[0]
        self._rest = list(zip(self.paths, pieces[2::2], strict=True))

    def fill(self, fields: dict[str, Any]) -> str | None:
        """Return None if any path is missing, empty, redacted, or not a single value."""
        text = self._start
        for path, literal in self._rest:
            value: Any = fields
            for step in path:
                value = value.get(step) if type(value) is dict else _item(value, step)
            if value is None or value in ("", REDACTED) or type(value) in _CONTAINERS:
                return None
            text = f"{text}{value}{literal}"
        return text

    def fill_all(self, fields: dict[str, Any]) -> list[str]:
        return [text] if (text := self.fill(fields)) else []


class TemplateList(Template):
    """Several templates for one field. Where a single value is needed, it gives the first."""

    def __init__(self, texts: list[object]) -> None:
        if not 0 < len(texts) <= bounds.TARGETS:
            raise ValueError(f"should list 1 to {bounds.TARGETS} templates")
        self._templates = list(map(Template, texts))
        self.paths = [path for template in self._templates for path in template.paths]

    def fill(self, fields: dict[str, Any]) -> str | None:
        return next(iter(self.fill_all(fields)), None)

    def fill_all(self, fields: dict[str, Any]) -> list[str]:
        """Leave out each template that cannot be filled."""
        return [text for template in self._templates if (text := template.fill(fields))]


def _item(value: object, step: str) -> Any:
    if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        return value[int(step)]
    return None
