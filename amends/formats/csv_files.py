"""Ledger rows as CSV, with commas, semicolons or tabs."""

import csv
import re
from collections.abc import Iterator
from typing import Any

from amends.formats.items import Item, NotReadable
from amends.formats.text import Source
from amends.ledger import limits
from amends.ledger.errors import quoted
from amends.ledger.events import JSON_FIELDS
from amends.ledger.normalise import ALIASES
from amends.ledger.shortening import embedded_json

_ID_COLUMNS = {"action_id", *(alias for alias, name in ALIASES.items() if name == "action_id")}
_JSON_COLUMNS = {*JSON_FIELDS, "inverse", "undo"}
_LIST_COLUMNS = {"caused_by", "observed_by"}
_LINES_ABOVE_HEADER = 20

csv.field_size_limit(limits.RECORD_CHARS)


def csv_rows(source: Source) -> Iterator[Item]:
    return _rows(source.lines(), *_find_header(source.head))


def _rows(lines: Iterator[str], skipped: int, delimiter: str, names: list[str]) -> Iterator[Item]:
    for _ in range(skipped):
        next(lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield _item(f"line {skipped + reader.line_num}", names, cells, delimiter)
    except csv.Error as error:
        place = f"line {skipped + reader.line_num}"
        yield Item(place, "", problem=f"not CSV: {error}. Nothing after it was read")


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


def _item(place: str, names: list[str], cells: list[str], delimiter: str) -> Item:
    data: dict[str, Any] = {}
    for name, cell in zip(names, (cell.strip() for cell in cells), strict=False):
        field, _, key = name.partition(".")
        if not (name and cell):
            continue
        if key and field in _JSON_COLUMNS and isinstance(data.setdefault(field, {}), dict):
            data[field][key] = embedded_json(cell)
        elif name in _JSON_COLUMNS or (name in _LIST_COLUMNS and cell.startswith("[")):
            data[name] = embedded_json(cell)
        else:
            data[name] = cell

    item = Item(place, data=data)
    if any(cell.strip() for cell in cells[len(names) :]) or len(cells) < len(names):
        # Its cells may be under the wrong names, where redaction would miss them.
        problem = f"the row has {len(cells)} cells, and the header has {len(names)}"
        return Item(place, "", problem=problem)
    if re.fullmatch(r"-?\d{1,3},\d{3}", amount := data.get("amount", "")):
        item.problem = f"amount: {quoted(amount)} is ambiguous: write it with a decimal point"
    elif delimiter != "," and re.fullmatch(r"-?\d+,\d+", amount):
        data["amount"] = amount.replace(",", ".")
    return item
