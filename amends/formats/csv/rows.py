"""Splits CSV into rows, and recovers after a broken one."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.privacy.secret_names import REDACTED
from amends.domain.values import json_size
from amends.formats.columns import field_name
from amends.formats.csv.columns import CsvColumns
from amends.formats.items import ID_NAMES, Item, UnreadableFile
from amends.formats.text import TextSource, decoding_problem

_LINES_ABOVE_HEADER = 20
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?$', re.IGNORECASE | re.MULTILINE)
_HEADER_RULE = re.compile(r"[\s|:+]*+-[-\s|:+]*+")  # The dashes in Markdown and psql tables.
_TOO_LARGE = (
    f"the row has more than {bounds.RECORD_CHARS:,} characters or {bounds.RECORD_VALUES:,} values"
)

csv.field_size_limit(bounds.RECORD_CHARS)


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def find_header(head: str) -> Header | None:
    separator_line = _SEPARATOR_LINE.match(head)  # Excel names the separator in a first line.
    for number, line in enumerate(head.split("\n")[:_LINES_ABOVE_HEADER], 1):
        if '":' in line:  # A line of JSON may have `action_id` between commas too.
            continue
        for delimiter in separator_line[1] if separator_line else ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if ID_NAMES.intersection(names := list(map(field_name, cells))):
                return Header(number, delimiter, names)
    return None


def csv_rows(
    source: TextSource, header: Header, catalog: Catalog, default_tool: str | None
) -> Iterator[Item]:
    """Return the rows as items, or raise UnreadableFile at once if the header is unusable."""
    columns = CsvColumns(header.names, header.delimiter, catalog, default_tool)
    return _items(_rows(source, header), columns)


class _Row(NamedTuple):
    place: str
    text: str
    cells: list[str]
    problem: str | None = None


def _rows(source: TextSource, header: Header) -> Iterator[_Row]:
    lines, delimiter = source.lines(), header.delimiter
    blank = re.compile(rf"[\s\ufeff{re.escape(delimiter)}]+")
    for _ in range(header.line):
        next(lines)
    to_reread: deque[str] = deque()
    record: list[str] = []

    def feed() -> Iterator[str]:
        chars = values = 0
        while True:
            if not record:
                chars = values = 0
            elif to_reread:  # Do not reread a line twice, which would take quadratic time.
                raise csv.Error("it is not closed")
            if not (line := to_reread.popleft() if to_reread else next(lines, "")):
                return
            record.append(line)
            chars += len(line)
            values += 1 + json_size.max_values(line)
            if delimiter != ",":  # Commas are counted already.
                values += line.count(delimiter)
            if chars > bounds.RECORD_CHARS or values > bounds.RECORD_VALUES:
                raise csv.Error(_TOO_LARGE)
            # Concatenated files have a BOM in the middle.
            yield line.removeprefix("\ufeff") if len(record) == 1 else line

    number = header.line + 1
    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=delimiter, skipinitialspace=True, strict=True
            ):
                if any(map(str.strip, cells)):
                    yield _Row(f"line {number}", "".join(record), cells)
                elif not to_reread:
                    number += source.skip_lines(blank)
                number += len(record)
                record.clear()
        except csv.Error as error:
            # An unclosed quote has swallowed the following lines, so read those again.
            problem = f"not CSV: a stray quote ({error})"
            if len(record) == 1 and str(error) == _TOO_LARGE:
                problem = _TOO_LARGE
            text = record[0][: bounds.EVENT_BYTES]
            yield _Row(f"line {number}", text, text.split(delimiter), problem)
            to_reread.extendleft(reversed(record[1:]))
            number += 1
            record.clear()
        else:
            return


def _items(rows: Iterator[_Row], columns: CsvColumns) -> Iterator[Item]:
    follows_broken_row = False
    for place, text, cells, broken in rows:
        if not broken:
            if columns.delimiter == "|" and _HEADER_RULE.fullmatch(text):
                continue
            try:
                if new_columns := columns.from_later_header(cells):
                    columns = new_columns
                    continue
            except UnreadableFile as error:
                yield Item(place, "", problem=f"the rest of the file cannot be read: {error}")
                return
        problem, width = broken, len(columns.names)
        if not broken and (len(cells) < width or any(map(str.strip, cells[width:]))):
            problem = f"the row has {len(cells)} cells, and the header has {width}"
        if problem:
            is_withheld = columns.must_withhold(cells, follows_broken_row)
            yield Item(place, REDACTED if is_withheld else text, problem=problem)
        else:
            yield _item(place, text, cells, columns)
        follows_broken_row = bool(problem)


def _item(place: str, text: str, cells: list[str], columns: CsvColumns) -> Item:
    try:
        if problem := decoding_problem(text):
            raise Unreadable(problem)
        return Item(place, data=columns.to_event(cells))
    except Unreadable as error:
        return Item(place, REDACTED if columns.must_withhold(cells) else text, problem=str(error))
