"""Ledger rows as CSV, with commas, semicolons or tabs."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from amends.formats.items import Item, NotReadable
from amends.formats.text import Source
from amends.ledger import limits
from amends.ledger.errors import quoted
from amends.ledger.events import OBJECT_FIELDS
from amends.ledger.normalise import ALIASES
from amends.ledger.shortening import embedded_json

_ID_COLUMNS = {"action_id", *(alias for alias, name in ALIASES.items() if name == "action_id")}
_NOTHING = {"", "NULL", "\\N"}
_LIST_COLUMNS = {"caused_by", "observed_by"}
_LINES_ABOVE_HEADER = 20

csv.field_size_limit(limits.RECORD_CHARS)


def csv_rows(source: Source) -> Iterator[Item]:
    return _rows(source.lines(), *_find_header(source.head))


def _rows(lines: Iterator[str], skipped: int, delimiter: str, names: list[str]) -> Iterator[Item]:
    for _ in range(skipped):
        next(lines)
    again: deque[str] = deque()
    record: list[str] = []

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, "")):
            record.append(line)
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
            yield Item(f"line {number}", record[0], problem=f"not CSV: a stray quote ({error})")
            again.extendleft(reversed(record[1:]))
            number += 1
            record.clear()
        else:
            return


def _find_header(head: str) -> tuple[int, str, list[str]]:
    for number, line in enumerate(head.split("\n")[:_LINES_ABOVE_HEADER], 1):
        for delimiter in ",;\t|":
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
    for name, cell in zip(names, (cell.strip() for cell in cells), strict=False):
        if name and cell not in _NOTHING:
            _put(data, name, cell)
        elif name == "params.amount":  # Left blank it is a slip, and must not mean everything.
            _put(data, name, "null")

    item = Item(place, data=data)
    if re.fullmatch(r"-?\d{1,3},\d{3}", amount := data.get("amount", "")):
        item.problem = f"amount: {quoted(amount)} is ambiguous: write it with a decimal point"
    elif delimiter != "," and re.fullmatch(r"-?\d+,\d+", amount):
        data["amount"] = amount.replace(",", ".")
    return item


def _put(data: dict[str, Any], name: str, cell: str) -> None:
    *outer, last = steps = name.split(".")
    if ALIASES.get(steps[0], steps[0]) in (*OBJECT_FIELDS, "params"):
        place: Any = data
        for step in outer:
            place = place.setdefault(step, {}) if isinstance(place, dict) else None
        if isinstance(place, dict):
            place[last] = embedded_json(cell)
            return
    if name in _LIST_COLUMNS and cell.startswith("["):
        data[name] = embedded_json(cell)
    elif name in _LIST_COLUMNS and cell.startswith("{") and cell.endswith("}"):  # PostgreSQL's
        data[name] = next(csv.reader([cell[1:-1].replace("\n", " ")]), [])
    else:
        data[name] = cell
