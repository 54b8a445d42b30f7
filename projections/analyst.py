"""An analyst's own SQL: it only reads, and reaches no file or network.

`readonly=1` is not enough. It lets through the `file()` function, `DESCRIBE file(...)` and, in
chDB, `INTO OUTFILE`. So ClickHouse's own parser first says what the query holds.
"""

import re
from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise
from typing import Any

from amends.ledger.errors import AmendsError
from amends.ledger.money import with_decimals
from amends.ledger.times import parse_bound
from amends.projections.database import Database, QueryError

_TABLE_FUNCTIONS = {"numbers", "values", "view", "generate_series", "generateseries", "zeros"}
_REACHES_OUT = re.compile(r"\b(file|catboostEvaluate|ai[A-Z]\w*|dictGet\w*)\b")
_SCHEMA_QUESTION = re.compile(r"SHOW TABLES|DESCRIBE TABLE \w+")

# These match the canonical text that ClickHouse writes for a query.
_TEXT = r"'(?:[^'\\]|\\.)*'"
_TIME_COLUMN = r"\b(?:\w+\.)?(?:ts|window_until)\b"
_TIME_VALUED = (
    rf"\b(?:min|max|toStartOf\w+|date_?[tT]runc)\((?:'\w+', )?{_TIME_COLUMN}\)|{_TIME_COLUMN}"
)
_LITERAL = rf"{_TEXT}|\b\d{{9,}}(?:\.\d+)?"
_LITERALS = rf"{_LITERAL}|\((?:{_LITERAL})(?:, (?:{_LITERAL}))*\)"
_COMPARISON = re.compile(
    rf"(?P<before>(?:{_TIME_VALUED}) (?:[<>!]?=|[<>]|IN|NOT IN) )(?P<right>{_LITERALS})"
    rf"|(?P<left>{_LITERAL})(?P<after> (?:[<>!]?=|[<>]) (?:{_TIME_VALUED}))"
    rf"|{_TEXT}"
)


async def ask(database: Database, query: str) -> tuple[list[str], list[list[Any]]]:
    """Return the answer's column names and rows."""
    try:
        [(sql,)] = await database.rows("SELECT formatQuerySingleLine({query:String})", query=query)
        if not _SCHEMA_QUESTION.fullmatch(sql):
            await _refuse_unless_harmless(database, sql)
            sql = f"SELECT * FROM ({_COMPARISON.sub(_spell_times, sql)})"
        result = await database.read_only(sql)
        if result.column_names:
            return list(result.column_names), [_as_json(row) for row in result.result_rows]
        # chDB sends no header with an empty answer.
        described = await database.read_only(f"DESCRIBE ({sql})")
        return [row[0] for row in described.result_rows], []
    except QueryError as error:
        raise AmendsError(f"The query failed. {error}") from None


async def _refuse_unless_harmless(database: Database, sql: str) -> None:
    if not sql.lstrip("(").startswith(("SELECT ", "WITH ")):
        raise AmendsError("sql is read-only: it takes SELECT, SHOW TABLES and DESCRIBE TABLE.")
    if found := _REACHES_OUT.search(re.sub(rf"(`(?:[^`\\]|\\.)*`)|{_TEXT}", r"\1", sql)):
        raise AmendsError(f"sql reaches no file or network, so the name {found[0]} is refused.")
    if re.search(r" FORMAT \w+$", sql):
        raise AmendsError("sql takes no FORMAT. Use --json or --csv.")
    # As a subquery it cannot have INTO OUTFILE or FORMAT.
    tree = await database.rows(f"SELECT * FROM (EXPLAIN AST SELECT * FROM ({sql}))")
    nodes = [line.split() for (line,) in tree]
    if ["Set"] in nodes:
        raise AmendsError("sql takes no SETTINGS, since they could lift its limits.")
    for parent, child in pairwise(nodes):
        is_table_function = parent[:1] == ["TableExpression"] and child[:1] == ["Function"]
        if is_table_function and child[1].lower() not in _TABLE_FUNCTIONS:
            raise AmendsError(f"sql reaches no file or network, so {child[1]}() is refused.")


def _spell_times(match: re.Match[str]) -> str:
    """ClickHouse compares a time only with text like `2026-11-05 14:00:00`."""
    if not (literals := match["right"] or match["left"]):
        return match[0]
    return (match["before"] or "") + re.sub(_LITERAL, _as_time, literals) + (match["after"] or "")


def _as_time(literal: re.Match[str]) -> str:
    try:
        moment = parse_bound(literal[0].strip("'"))
    except ValueError as error:
        raise AmendsError(f"The query failed: {error}.") from None
    return f"toDateTime64('{moment:%Y-%m-%d %H:%M:%S.%f}', 6, 'UTC')"


def _as_json(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, datetime):
        return value.astimezone(UTC)
    if isinstance(value, Decimal):
        return with_decimals(value, 0)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int | float) else str(value)
