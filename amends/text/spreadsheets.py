"""Reads CSV cells for `import`, and writes CSV. What `actions --csv` writes reads back."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from amends.domain.errors import Unreadable
from amends.domain.events.models import OBJECT_FIELDS, TIME_FIELDS, ActionRecorded
from amends.domain.events.parser import ALIASES
from amends.domain.events.truncation import parse_if_json
from amends.domain.values import exact_json
from amends.domain.values.money import NO_CURRENCY
from amends.text import phrases
from amends.text.escapes import FORMULA, UNPRINTABLE, for_spreadsheet

ABSENT: Any = object()

_EMPTY_CELLS = {"", "NULL", "\\N"}
_JSON_FIELDS = {*OBJECT_FIELDS, "params"}
_LIST_FIELDS = {"caused_by", "observed_by"}
_FIELDS = {*ActionRecorded.model_fields, *_JSON_FIELDS}
_MEANT_AS_JSON = re.compile(r"[\[\s]*\{|\[[\[\s]*[\"'\u2018-\u201f]")
_SCIENTIFIC = re.compile(r"-?\d(?:[.,](\d+))?[eE]\+(\d\d)")
_DAY_NUMBER = re.compile(r"\d{5}([.,]\d+)?")
_DAMAGE = {
    "curly quotes": re.compile(r"[{\[,:]\s*[\u2018-\u201f]"),
    "a no-break space": re.compile(r"[\xa0\u2007\u202f]"),
    "single quotes": re.compile(r"[{\[]\s*'"),
}


def as_csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_safe_cell, row) for row in (columns, *rows))
    return text.getvalue().encode()


def _safe_cell(value: object) -> object:
    return value if type(value) is int else for_spreadsheet(phrases.cell_text(value))


def with_money_as_csv(
    columns: Sequence[str], sums: Mapping[str, str], rows: Sequence[Mapping[str, Any]]
) -> bytes:
    """Write `columns`, and then a number for each of `sums` in each currency, such as `open_USD`.

    `sums` maps the start of a column's name to the rows' key that has amounts by currency.
    """
    currencies = sorted(
        {currency for row in rows for key in sums.values() for currency in row[key]}
    )
    numbers = {
        f"{name}_{'no_currency' if currency == NO_CURRENCY else currency}": (key, currency)
        for currency in currencies
        for name, key in sums.items()
    }
    cells = (
        [*(row[name] for name in columns), *(row[key].get(c, 0) for key, c in numbers.values())]
        for row in rows
    )
    return as_csv([*columns, *numbers], cells)


def actions_as_csv(actions: Sequence[Mapping[str, object]]) -> bytes:
    columns = list(dict.fromkeys(name for row in actions for name in row)) or ["action_id"]
    return as_csv(columns, ([to_cell(name, row.get(name)) for name in columns] for row in actions))


def is_json_column(column: str) -> bool:
    return _field_of(column) in _JSON_FIELDS


def read_cell(column: str, cell: str) -> Any:
    """Return the value, or ABSENT. Raises Unreadable without quoting the cell: it may be secret."""
    if (cell := cell.strip()) in _EMPTY_CELLS:
        return ABSENT
    if cell[0] == "'" and FORMULA.match(cell):
        return cell[1:]
    field = _field_of(column)
    if field in _FIELDS and _has_lost_digits(field, cell):
        raise Unreadable(
            f"{column}: a spreadsheet has rounded it, as in 1.23E+17. Export the column as text"
        )
    if field in TIME_FIELDS and _DAY_NUMBER.fullmatch(cell):
        raise Unreadable(
            f"{column}: is a spreadsheet's day number. Write it as 2026-11-05T14:00:00Z"
        )
    if field in _LIST_FIELDS and cell[0] == "{" and cell[-1] == "}":  # A PostgreSQL array.
        return next(csv.reader([re.sub(r"[\r\n]", " ", cell[1:-1])]), [])
    if field in _JSON_FIELDS or (field in _LIST_FIELDS and cell[0] == "["):
        return _read_json(column, cell)
    if (field not in _FIELDS and cell[0] in "[{") or (field == "target" and cell[:2] == '["'):
        return parse_if_json(cell)
    # `to_cell` writes text as a JSON string if it would not read back from a plain cell.
    if cell[0] == '"' and (text := parse_if_json(cell)) != cell and not _round_trips(column, text):
        return text
    return cell


def to_cell(column: str, value: object) -> object:
    """Write a value as JSON if `read_cell` would not get it back from a plain cell."""
    needs_quoting = isinstance(value, str) and not _round_trips(column, value)
    if not (needs_quoting or isinstance(value, dict | list)):
        return value
    return UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", exact_json.as_text(value))


def _round_trips(column: str, text: str) -> bool:
    if UNPRINTABLE.search(text.replace("\n", "")):
        return False
    try:
        return bool(read_cell(column, text) == text)
    except Unreadable:
        return False


def _field_of(column: str) -> str:
    name = column.partition(".")[0]
    return ALIASES.get(name, name)


def _has_lost_digits(field: str, cell: str) -> bool:
    if not (match := _SCIENTIFIC.fullmatch(cell)):
        return False
    is_number = field == "amount" or field in _JSON_FIELDS
    return not is_number or int(match[2]) > len(match[1] or "")


def _read_json(column: str, cell: str) -> Any:
    value = parse_if_json(cell)
    if value == cell and _MEANT_AS_JSON.match(cell):
        hints = (f": it has {name}" for name, sign in _DAMAGE.items() if sign.search(cell))
        raise Unreadable(f"{column}: starts as JSON and is not valid{next(hints, '')}")
    return value
