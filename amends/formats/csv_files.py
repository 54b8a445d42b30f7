"""Ledger rows as CSV, with commas, semicolons or tabs."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from amends.formats.items import Item, NotReadable
from amends.formats.text import Source
from amends.ledger import gauging, limits
from amends.ledger.errors import Unreadable, quoted
from amends.ledger.normalise import ALIASES
from amends.ledger.spreadsheets import ABSENT, holds_json, read_cell

_ID_COLUMNS = {"action_id", *(alias for alias, name in ALIASES.items() if name == "action_id")}
_LINES_ABOVE_HEADER = 20
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?$', re.IGNORECASE | re.MULTILINE)
_DECIMAL_COMMA = re.compile(r"-?(0|[1-9]\d*|[1-9]\d{0,2}([.\s]\d{3})+),\d+")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+\.\d+")
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")
_TOO_LARGE = (
    f"the row has more than {limits.RECORD_CHARS:,} characters or {limits.RECORD_VALUES:,} values"
)

csv.field_size_limit(limits.RECORD_CHARS)


def csv_rows(source: Source) -> Iterator[Item]:
    return _rows(source.lines(), *_find_header(source.head))


def _rows(lines: Iterator[str], skipped: int, delimiter: str, names: list[str]) -> Iterator[Item]:
    for _ in range(skipped):
        next(lines)
    again: deque[str] = deque()
    record: list[str] = []

    def feed() -> Iterator[str]:
        chars = values = 0
        while True:
            if not record:
                chars = values = 0
            elif again:  # Or else a line could be read again once for each line before it.
                raise csv.Error("it is not closed")
            if not (line := again.popleft() if again else next(lines, "")):
                return
            record.append(line)
            chars += len(line)
            values += 1 + gauging.most_values(line) + (delimiter != "," and line.count(delimiter))
            if chars > limits.RECORD_CHARS or values > limits.RECORD_VALUES:
                raise csv.Error(_TOO_LARGE)
            yield line

    number = skipped + 1
    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=delimiter, skipinitialspace=True, strict=True
            ):
                if any(cell.strip() for cell in cells):
                    yield _item(f"line {number}", "".join(record), names, cells, delimiter)
                number += len(record)
                record.clear()
        except csv.Error as error:
            # A quote that is not closed has taken the next rows with it. They are read again.
            problem = f"not CSV: a stray quote ({error})"
            if len(record) == 1 and str(error) == _TOO_LARGE:
                problem = _TOO_LARGE
            yield Item(f"line {number}", record[0][: limits.EVENT_BYTES], problem=problem)
            again.extendleft(reversed(record[1:]))
            number += 1
            record.clear()
        else:
            return


def _find_header(head: str) -> tuple[int, str, list[str]]:
    named = _SEPARATOR_LINE.match(head)  # Excel's way to say which it is.
    for number, line in enumerate(head.split("\n")[:_LINES_ABOVE_HEADER], 1):
        for delimiter in named[1] if named else ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [_field_name(cell) for cell in cells]
            if _ID_COLUMNS.intersection(names):
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise NotReadable(f"its header has the column {quoted(twice[0])} twice")
                return number, delimiter, names
    raise NotReadable("it is neither JSON nor CSV with an action_id column")


def _field_name(heading: str) -> str:
    """`Action ID` is `action_id`. What follows a dot is the user's own key, and keeps its case."""
    field, dot, key = heading.strip().partition(".")
    return re.sub(r"[\s-]+", "_", field).lower() + dot + key


def _item(place: str, text: str, names: list[str], cells: list[str], delimiter: str) -> Item:
    if any(cell.strip() for cell in cells[len(names) :]) or len(cells) < len(names):
        problem = f"the row has {len(cells)} cells, and the header has {len(names)}"
        return Item(place, text, problem=problem)

    data: dict[str, Any] = {}
    try:
        for name, cell in sorted(zip(names, cells, strict=False), key=_outer_first):
            if name:
                _put(data, name, read_cell(name, _with_decimal_point(name, cell, delimiter)))
    except Unreadable as error:
        return Item(place, text, problem=str(error))
    return Item(place, data=data)


def _outer_first(column: tuple[str, str]) -> int:
    return column[0].count(".")


def _with_decimal_point(name: str, cell: str, delimiter: str) -> str:
    """Semicolons, and often tabs, come from a spreadsheet that writes 84.50 as 84,50."""
    is_amount, number = name == "amount", cell.strip()
    if name.startswith("params"):  # These say what to pay back, so they are taken as they stand.
        return cell
    if not (is_amount or (delimiter == ";" and holds_json(name))):
        return cell
    unclear = _THOUSANDS_OR_DECIMALS.fullmatch(number)
    if unclear and (unclear[1] == "," or (is_amount and delimiter == ";")):
        shown = quoted(number) if is_amount else "a number such as 1,234"
        raise Unreadable(f"{name}: {shown} is ambiguous: write it as 1234, or as 1.2340")
    if delimiter != "," and _DECIMAL_COMMA.fullmatch(number):
        return re.sub(r"[.\s]", "", number).replace(",", ".")
    return number.replace(",", "") if is_amount and _GROUPED.fullmatch(number) else cell


def _put(data: dict[str, Any], name: str, value: Any) -> None:
    if value is ABSENT:
        if name != "params.amount":  # Left blank it is a slip, and must not mean everything.
            return
        value = None
    *outer, last = name.split(".") if holds_json(name) else [name]
    if len(outer) >= limits.NESTING // 2:
        raise Unreadable(f"{quoted(name)}: has too many dots")
    place: Any = data
    for step in outer:
        place = place.setdefault(step, {}) if isinstance(place, dict) else None
    if not isinstance(place, dict) or place.setdefault(last, value) != value:
        raise Unreadable(f"{name}: another column of the row says otherwise")
