"""Rows on their way into one table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from amends.domain.values.exact_json import as_sorted_line

FORMAT = "JSONCompactEachRow"


@dataclass
class Block:
    """Each row is written out at once, as JSON, and ClickHouse does the converting.

    That is several times cheaper for Python than building ClickHouse's own columns. A String
    column keeps any other JSON as it is written: with its digits, and with sorted keys, so that
    equal args are equal text.
    """

    table: str
    columns: Sequence[str]
    data: bytearray = field(default_factory=bytearray)

    def add(self, row: Sequence[object]) -> None:
        self.data += as_sorted_line(row)

    def of(self, rows: Iterable[Sequence[object]]) -> "Block":
        self.data += as_sorted_line(list(map(list, rows)))[1:-2]  # Commas may part rows too.
        return self


def joined(blocks: Iterable[Block]) -> list[Block]:
    """One block for each table, in the order in which the tables first come."""
    merged: dict[tuple[str, ...], Block] = {}
    for block in blocks:
        shape = block.table, *block.columns
        merged.setdefault(shape, Block(block.table, block.columns)).data += block.data
    return list(merged.values())
