"""Rows on their way into one table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import orjson

FORMAT = "JSONCompactEachRow"

_OPTIONS = orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE


@dataclass
class Block:
    """Each row is written out at once, as JSON, and ClickHouse does the converting.

    That is several times cheaper for Python than building ClickHouse's own columns.
    """

    table: str
    columns: Sequence[str]
    data: bytearray = field(default_factory=bytearray)

    def add(self, row: Sequence[object]) -> None:
        self.data += orjson.dumps(row, _decimal_as_text, _OPTIONS)

    def of(self, rows: Iterable[Sequence[object]]) -> "Block":
        for row in rows:
            self.add(list(row))
        return self


def _decimal_as_text(value: object) -> str:
    return format(value, "f")
