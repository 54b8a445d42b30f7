"""Translates `--where` conditions and JSON paths into SQL."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from amends.domain.actions.conditions import LIST_FIELDS, Condition, Value
from amends.domain.events.models import OBJECT_FIELDS
from amends.domain.values import exact_json

_IS_ARRAY = "startsWith(j, '[')"
_UNQUOTED = """if(startsWith(j, '"'), JSONExtractString(j), nullIf(j, 'null'))"""
_NUMBER = """'^"?(-?[0-9]+(?:[.][0-9]+)?(?:[eE][-+]?[0-9]+)?)"?$'"""


class Parameters(dict[str, Any]):
    def bind(self, value: object, type_: str = "String") -> str:
        """Add a parameter, and return its placeholder."""
        name = f"p{len(self)}"
        self[name] = value
        return f"{{{name}:{type_}}}"


def values_at(column: str, path: Sequence[str], parameters: Parameters) -> str:
    """Return SQL for the array of the JSON texts at a path, without nulls.

    In an array, digits pick one item, `*` is every item, and a name is sought in every item.
    """
    # A lone surrogate anywhere would make ClickHouse treat the whole document as invalid.
    text = f"ifNull({column}, '')"
    repaired = rf"replaceRegexpAll({text}, '\\\\ud[89a-f][0-9a-f][0-9a-f]', '?')"
    found = rf"[if(position({text}, '\\ud') = 0 OR isValidJSON({text}), {text}, {repaired})]"
    for step in path:
        name = parameters.bind(step)
        if step.isascii() and step.isdecimal() and len(step) < 9:
            in_array = f"[JSONExtractRaw(j, {int(step) + 1})]"
        elif step == "*":
            in_array = "JSONExtractArrayRaw(j)"
        else:
            in_array = f"arrayMap(item -> JSONExtractRaw(item, {name}), JSONExtractArrayRaw(j))"
        found = _flat_map(f"if({_IS_ARRAY}, {in_array}, [JSONExtractRaw(j, {name})])", found)
    return f"arrayFilter(j -> j NOT IN ('', 'null'), {found})"


def as_sql(condition: Condition, parameters: Parameters) -> str:
    (column, *path), operator, value = condition
    if column in LIST_FIELDS:
        contains = (
            f"empty({column})" if value is None else f"has({column}, {parameters.bind(value)})"
        )
        return contains if operator == "=" else f"NOT {contains}"
    is_json = column in (*OBJECT_FIELDS, "other")
    if not is_json and column != "target":
        if value is None:
            return f"{column} IS {'' if operator == '=' else 'NOT '}NULL"
        left, right = _comparable(column, value, parameters)
        return f"ifNull({left} {operator} {right}, false)"

    found = values_at(column, path, parameters) if is_json else "targets"
    if value is None:
        return f"{'empty' if operator == '=' else 'notEmpty'}({found})"
    if is_json:
        # An array also equals its own JSON text, but that text is in no useful order.
        itself = "[j]" if operator in ("=", "!=") else "[]"
        found = _flat_map(f"if({_IS_ARRAY}, JSONExtractArrayRaw(j) || {itself}, [j])", found)
    left, right = _comparable(
        _UNQUOTED if is_json and isinstance(value, str) else "j", value, parameters
    )
    outcomes = f"arrayMap(j -> {left} {operator} {right}, {found})"  # NULL if not comparable.
    return f"ifNull(arrayReduce('{'min' if operator == '!=' else 'max'}', {outcomes}), false)"


def _comparable(field: str, value: Value, parameters: Parameters) -> tuple[str, str]:
    """Return SQL for a field and for a value, in one type."""
    if isinstance(value, datetime):
        return field, f"'{value:%Y-%m-%d %H:%M:%S.%f}'"
    if isinstance(value, Decimal):
        # Money is often sent as text, so "840.00" counts as a number.
        number = f"toDecimal256OrNull(extract(toString({field}), {_NUMBER}), 18)"
        return number, f"toDecimal256({parameters.bind(format(value, 'f'))}, 18)"
    if isinstance(value, bool):
        return f"toString({field})", parameters.bind(exact_json.as_text(value))
    return field, parameters.bind(value)


def _flat_map(of_j: str, array: str) -> str:
    return f"arrayFlatten(arrayMap(j -> {of_j}, {array}))"
