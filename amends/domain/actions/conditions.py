"""The conditions of `--where`, such as `args.amount>500`."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple, get_args

from amends.domain import bounds
from amends.domain.actions.action import EVENT_FIELDS
from amends.domain.catalog.templates import Path, parse_path
from amends.domain.errors import quoted
from amends.domain.events.models import OBJECT_FIELDS, STATUSES, Reversibility
from amends.domain.undo.decisions import CLOSED, PENDING, QUEUED
from amends.domain.values.money import parse_amount
from amends.domain.values.times import parse_clamped_time

Value = str | Decimal | datetime | bool | None

FIELDS = (*EVENT_FIELDS, "undo_state", "reason")
LIST_FIELDS = ("observed_by", "caused_by")
_TYPES = {
    **dict.fromkeys(("ts", "window_until"), datetime),
    **dict.fromkeys(("class", "amount"), Decimal),
    **dict.fromkeys(("pivot", "caller_confirmed"), bool),
}
_CONDITION = re.compile(r"([^=!<>]+)(==|!=|<=|>=|=|<|>)(?![=<>])(.*)", re.DOTALL)
_LITERALS = {"true": True, "false": False, "null": None}
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d[\d:TZ +.-]*|\d\d:[\d:.]+")
_TWO_CONDITIONS = re.compile(r"\s(and|or|&&)\s.*[=<>]", re.IGNORECASE)
_CHOICES = {
    "status": STATUSES,
    "reversibility": get_args(Reversibility),
    "undo_state": ("none", *PENDING, *QUEUED, *CLOSED),
}


class Condition(NamedTuple):
    """A path through an array reaches a value in each item, and a list has several values too.

    `=`, `<` and `>` need one value that matches. `!=` needs a value that differs and none that is
    equal. An action with no value there matches only `=null`.
    """

    path: Path  # A path that starts with `other` is in the fields that amends does not know.
    operator: str
    value: Value


def parse_condition(text: str) -> Condition:
    if not (match := _CONDITION.fullmatch(text)) or not match[3].strip():
        raise ValueError(
            f"{quoted(text)} should be a field, one of = != < <= > >=, and a value, "
            "such as 'args.amount>500'"
        )
    path, operator = parse_path(match[1].strip()), match[2].replace("==", "=")
    if len(path) > bounds.NESTING:
        raise ValueError(f"{quoted(text)} looks more than {bounds.NESTING} levels deep")
    if path[0] not in (*FIELDS, "other"):
        path = ("other", *path)
    is_json = path[0] in (*OBJECT_FIELDS, "other")
    if path[1:] and not is_json:
        raise ValueError(f"{quoted(text)} looks inside {path[0]}, which is not an object")

    if _TWO_CONDITIONS.search(match[3]) and match[3].strip()[0] not in "'\"":
        raise ValueError(f"{quoted(text)} is two conditions: give --where once for each")

    ordered = operator not in ("=", "!=")
    value = _parse_value(match[3].strip(), None if is_json else _TYPES.get(path[0], str), ordered)
    if ordered and (value is None or isinstance(value, bool) or path[0] in LIST_FIELDS):
        raise ValueError(f"{quoted(text)} can only be compared with = or !=")
    if value is not None and value not in _CHOICES.get(path[0], [value]):
        raise ValueError(f"{path[0]} is one of {', '.join(_CHOICES[path[0]])}")
    return Condition(path, operator, value)


def _parse_value(text: str, kind: type | None, ordered: bool) -> Value:
    """Parse as the field's type. In a JSON field, infer the type, and treat quotes as text."""
    in_quotes = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if text == "null":
        return None
    text = text[1:-1] if in_quotes else text
    if kind is datetime:
        return parse_clamped_time(text)
    if kind is Decimal:
        return parse_amount(text)
    if kind is bool and text not in ("true", "false"):
        raise ValueError(f"{quoted(text)} should be true or false")
    if kind is str or (in_quotes and kind is None):
        return text
    if _NUMBER.fullmatch(text):
        with suppress(ValueError):  # Too long for an amount, so it is an id.
            return parse_amount(text)
    if ordered and not _DATE_OR_TIME.fullmatch(text):
        # Compared as text, 90 would be greater than "1,000".
        raise ValueError(
            f"{quoted(text)} should be a plain number such as 1000.50, a date, or in quotes"
        )
    return _LITERALS.get(text, text)
