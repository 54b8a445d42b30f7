"""Runs an analyst's own SQL, which may only read, and may reach no file or network.

`readonly=1` is not enough: it allows the `file()` function, `DESCRIBE file(...)` and, in chDB,
`INTO OUTFILE`. So the query is first parsed by ClickHouse, and the result is checked.

A token that is restricted to tenants may name only the table `agent_actions`. That name is replaced
by the name of a subquery with those tenants' rows.
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from itertools import pairwise
from typing import Any

from clickhouse_connect.driver.query import QueryResult

from amends.domain import bounds
from amends.domain.access.tokens import Right, TokenHolder
from amends.domain.errors import BadQuery, Unavailable
from amends.domain.values.money import with_decimals
from amends.domain.values.times import parse_clamped_time
from amends.projections.clickhouse.connections import QueryError
from amends.projections.clickhouse.database import Database

_VIEW = "agent_actions"
# `actions` is a table, and also a common alias for a count. For a token with tenants, the word is
# replaced by one that names no table, and restored in the answer.
_ACTIONS, _NOT_A_TABLE = "actions", "actions_of_the_query"
_CONFINED_NAMES = {_VIEW: "own_actions", _ACTIONS: _NOT_A_TABLE}
_TABLE_FUNCTIONS = {"numbers", "values", "view", "generate_series", "generateseries", "zeros"}
_FILE_OR_NET = re.compile(r"\b(file|catboostEvaluate|hasColumnInTable|ai[A-Z]\w*|dictGet\w*)\b")
_SCHEMA_QUERY = re.compile(r"SHOW TABLES|DESCRIBE TABLE \w+")

# These match the canonical text that ClickHouse writes for a query.
_STRING = r"'(?:[^'\\]|\\.)*'"
_NAME = r"`(?:[^`\\]|\\.)*`"
_TIME_COLUMN = r"\b(?:\w+\.)?(?:ts|window_until)\b"
_TIME_VALUED = (
    rf"\b(?:min|max|toStartOf\w+|date_?[tT]runc)\((?:'\w+', )?{_TIME_COLUMN}\)|{_TIME_COLUMN}"
)
_LITERAL = rf"{_STRING}|\b\d{{9,}}(?:\.\d+)?"
_LITERALS = rf"{_LITERAL}|\((?:{_LITERAL})(?:, (?:{_LITERAL}))*\)"
_COMPARISON = re.compile(
    rf"(?P<before>(?:{_TIME_VALUED}) (?:[<>!]?=|[<>]|IN|NOT IN) )(?P<right>{_LITERALS})"
    rf"|(?P<left>{_LITERAL})(?P<after> (?:[<>!]?=|[<>]) (?:{_TIME_VALUED}))"
    rf"|{_STRING}|{_NAME}"
)


async def run_query(
    ledger: Database, query: str, asker: TokenHolder
) -> tuple[list[str], list[list[Any]]]:
    """Return the answer's column names and rows."""
    if len((database := ledger.analysts).pending_jobs) >= bounds.SQL_WAITING:
        raise Unavailable(f"{bounds.SQL_WAITING} SQL queries are under way. Try again later.")
    read = partial(database.read_only, read=_to_table, settings=_row_filters(asker.tenants))
    try:
        [(sql,)] = await database.rows("SELECT formatQuerySingleLine({query:String})", query=query)
        if not _SCHEMA_QUERY.fullmatch(sql):
            sql = _COMPARISON.sub(_rewrite_times, sql)
            await _refuse_unless_harmless(database, sql)
            await _refuse_forbidden_names(database, sql, asker)
            sql = _confine_to_tenants(f"SELECT * FROM ({sql})", asker.tenants)
        columns, rows = await read(sql)
        if not columns:  # chDB sends no header with an empty answer.
            columns = [row[0] for row in (await read(f"DESCRIBE ({sql})"))[1]]
        return [name.replace(_NOT_A_TABLE, _ACTIONS) for name in columns], rows
    except QueryError as error:
        raise BadQuery(f"The query failed: {error.gist.replace(_NOT_A_TABLE, _ACTIONS)}") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise BadQuery(
            f"The answer has a value that cannot be read ({error}). Use toString."
        ) from None


async def _refuse_unless_harmless(database: Database, sql: str) -> None:
    if not sql.lstrip("(").startswith(("SELECT ", "WITH ")):
        raise BadQuery("sql is read-only: it takes SELECT, SHOW TABLES and DESCRIBE TABLE.")
    if match := _FILE_OR_NET.search(_without_strings(sql)):
        raise BadQuery(f"sql reaches no file or network, so the name {match[0]} is refused.")
    if re.search(r" FORMAT \w+$", sql):
        raise BadQuery("sql takes no FORMAT. Ask for JSON or CSV outside the query.")
    # A subquery cannot have INTO OUTFILE or FORMAT, so those fail to parse here.
    tree = await database.rows(f"SELECT * FROM (EXPLAIN AST SELECT * FROM ({sql}))")
    nodes = [line.split() for (line,) in tree]
    if ["Set"] in nodes:
        raise BadQuery("sql takes no SETTINGS, since they could lift its limits.")
    for parent, child in pairwise(nodes):
        is_table_function = parent[:1] == ["TableExpression"] and child[:1] == ["Function"]
        if is_table_function and child[1].lower() not in _TABLE_FUNCTIONS:
            raise BadQuery(f"sql reaches no file or network, so {child[1]}() is refused.")


async def _refuse_forbidden_names(database: Database, sql: str, asker: TokenHolder) -> None:
    """Check every word, not only those after FROM, because `x IN name` reads a table too."""
    if asker.may(Right.ADMINISTER) and not asker.tenants:
        return
    words = _without_strings(sql).replace("`", "")
    for (name,) in await database.rows("SELECT name FROM system.databases"):
        if re.search(rf"(?<!\w){re.escape(name)}\.", words):
            raise BadQuery(f"This token's sql may name no database, so {name}. is refused.")
    if not asker.tenants:
        return
    tables = await database.rows(
        "SELECT name FROM system.tables WHERE database = currentDatabase()"
    )
    forbidden = {name for (name,) in tables} - _CONFINED_NAMES.keys()
    if named := forbidden.intersection(re.findall(r"\w+", words)):
        raise BadQuery(f"A token with tenants reads only {_VIEW}, so {min(named)} is refused.")


def _confine_to_tenants(sql: str, tenants: Sequence[str]) -> str:
    """Rewrite the query to read only these tenants' rows. Each part closes one loophole.

    No table has the subquery's name, so the query fails wherever that name is out of scope.
    `view()` hides the query's aliases, which could redefine `tenant_id` or `IN`. The LIMIT keeps
    the query's conditions from running on other rows, whose values an error message could reveal.
    """
    if not tenants:
        return sql
    renamed = re.sub(
        rf"{_NAME}|{_STRING}|\w+", lambda m: _CONFINED_NAMES.get(m[0].strip("`"), m[0]), sql
    )
    rows = f"SELECT * FROM view(SELECT * FROM {_VIEW} WHERE {_tenant_in(tenants)} LIMIT {2**62})"
    return f"WITH own_actions AS ({rows}) {renamed}"


def _row_filters(tenants: Sequence[str]) -> dict[str, str]:
    """Return a setting that makes ClickHouse drop other tenants' rows, as a second guard."""
    return (
        {"additional_table_filters": f"{{'actions': '{_tenant_in(tenants)}'}}"} if tenants else {}
    )


def _tenant_in(tenants: Sequence[str]) -> str:
    """Spell the names with `char()`, so that the condition has no quotes to escape."""
    names = (f"char({', '.join(map(str, tenant.encode()))})" for tenant in tenants)
    return f"tenant_id IN ({', '.join(names)})"


def _without_strings(sql: str) -> str:
    return re.sub(rf"({_NAME})|{_STRING}", r"\1", sql)


def _to_table(result: QueryResult) -> tuple[list[str], list[list[Any]]]:
    return list(result.column_names), [_as_json(row) for row in result.result_rows]


def _rewrite_times(match: re.Match[str]) -> str:
    """Convert time literals, since ClickHouse accepts only the form `2026-11-05 14:00:00`."""
    if not (literals := match["right"] or match["left"]):
        return match[0]
    return (match["before"] or "") + re.sub(_LITERAL, _as_time, literals) + (match["after"] or "")


def _as_time(literal: re.Match[str]) -> str:
    try:
        moment = parse_clamped_time(literal[0].strip("'"))
    except ValueError as error:
        raise BadQuery(f"The query failed: {error}.") from None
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
