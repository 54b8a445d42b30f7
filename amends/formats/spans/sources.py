"""The kinds of JSON record that hold spans."""

from collections.abc import Iterator
from typing import Any

from amends.formats.spans import otlp
from amends.formats.spans.dialects import langfuse, langsmith
from amends.formats.spans.shapes import Span

# Each module has `is_export`, `can_split` and `spans`.
_SOURCES = (otlp, langfuse, langsmith)


def has_spans(data: object) -> bool:
    return isinstance(data, dict) and any(source.is_export(data) for source in _SOURCES)


def can_split(path: tuple[str, ...], before: dict[str, Any]) -> bool:
    return any(source.can_split(path, before) for source in _SOURCES)


def spans_in(data: dict[str, Any]) -> Iterator[Span]:
    if source := next((source for source in _SOURCES if source.is_export(data)), None):
        yield from source.spans(data)
