"""Rows that are ready to be inserted into one table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from amends.domain.values.exact_json import as_sorted_line

FORMAT = "JSONCompactEachRow"


@dataclass
class Block:
    """Encodes each row as JSON when it is added, and leaves the type conversion to ClickHouse.

    That is several times cheaper for Python than building native columns. A String column stores
    nested JSON as written, with exact digits and sorted keys, so equal args are equal text.
    """

    table: str
    columns: Sequence[str]
    data: bytearray = field(default_factory=bytearray)

    def add(self, row: Sequence[object]) -> None:
        self.data += as_sorted_line(row)

    def with_rows(self, rows: Iterable[Sequence[object]]) -> "Block":
        self.data += as_sorted_line(list(map(list, rows)))[1:-2]  # Commas separate rows too.
        return self


def merge_by_table(blocks: Iterable[Block]) -> list[Block]:
    """Merge the blocks of each table into one. Tables stay in order of first appearance."""
    merged: dict[tuple[str, ...], Block] = {}
    for block in blocks:
        shape = block.table, *block.columns
        merged.setdefault(shape, Block(block.table, block.columns)).data += block.data
    return list(merged.values())
