"""Translates `--where` conditions and JSON paths into SQL."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from amends.domain.actions.conditions import LIST_FIELDS, Condition
from amends.domain.events.models import OBJECT_FIELDS
from amends.domain.values import exact_json


class Parameters(dict[str, Any]):
    def bind(self, value: object, type_: str = "String") -> str:
        """Add a parameter, and return its placeholder."""
        name = f"p{len(self)}"
        self[name] = value
        return f"{{{name}:{type_}}}"


def json_at(column: str, path: Sequence[str], parameters: Parameters) -> str:
    """Return SQL for the JSON text at a path, or NULL. Digits are a key or a list index."""
    # A lone surrogate anywhere would make ClickHouse treat the whole document as invalid.
    text = f"ifNull({column}, '')"
    repaired = rf"replaceRegexpAll({text}, '\\\\ud[89a-f][0-9a-f][0-9a-f]', '?')"
    expression = rf"if(position({text}, '\\ud') = 0 OR isValidJSON({text}), {text}, {repaired})"
    for step in path:
        inner = f"JSONExtractRaw(j, {parameters.bind(step)})"
        if step.isascii() and step.isdecimal() and len(step) < 9:
            inner = f"if(startsWith(j, '['), JSONExtractRaw(j, {int(step) + 1}), {inner})"
        expression = f"arrayMap(j -> {inner}, [{expression}])[1]"
    return f"nullIf(nullIf({expression}, ''), 'null')"


def as_sql(condition: Condition, parameters: Parameters) -> str:
    (column, *path), operator, value = condition
    is_json = column in (*OBJECT_FIELDS, "other")
    field = json_at(column, path, parameters) if is_json else column
    if column in LIST_FIELDS:
        contains = f"empty({field})" if value is None else f"has({field}, {parameters.bind(value)})"
        return contains if operator == "=" else f"NOT {contains}"
    if value is None:
        return f"{field} IS {'' if operator == '=' else 'NOT '}NULL"

    if isinstance(value, datetime):
        right = f"'{value:%Y-%m-%d %H:%M:%S.%f}'"
    elif isinstance(value, Decimal):
        # Money is often sent as text, so "840.00" counts as a number.
        field = f"toDecimal256OrNull(extract(toString({field}), {_NUMBER}), 18)"
        right = f"toDecimal256({parameters.bind(format(value, 'f'))}, 18)"
    elif isinstance(value, bool):
        field, right = f"toString({field})", parameters.bind(exact_json.as_text(value))
    else:
        if is_json:
            field = f"arrayMap(j -> if(startsWith(j, '\"'), JSONExtractString(j), j), [{field}])[1]"
        right = parameters.bind(value)
    return f"ifNull({field} {operator} {right}, false)"


_NUMBER = """'^"?(-?[0-9]+(?:[.][0-9]+)?(?:[eE][-+]?[0-9]+)?)"?$'"""
