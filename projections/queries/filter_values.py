"""Finds which values of a filter exist. Each query reads one column, not whole actions."""

from collections.abc import Collection, Sequence
from datetime import datetime

from amends.domain import bounds
from amends.projections.clickhouse.database import Database
from amends.projections.sql import search_terms, statements

_MAX_COMPARED = 200_000  # Roughly the most distinct values that one search compares.
_COMPARED_CHARS = 100
_SHORTLISTED = 50
_NEARBY = search_terms.in_minutes_of("values")
# Any other field is read from `reports`, which also has the versions of an action's later runs.
_SOURCES = {
    "reason": (f"({statements.counted_decisions('reason IS NOT NULL')})", "reason"),
    "owner": ("(SELECT tenant_id, asker FROM actions FINAL WHERE has_decision)", "asker"),
    **{
        name: (f"(SELECT tenant_id, {value} AS value FROM actions FINAL WHERE {_NEARBY})", "value")
        for name, value in search_terms.FILTERS.items()
    },
}
_OF_TENANTS = "tenant_id IN {tenants:Array(String)}"


async def find_existing(
    database: Database,
    field: str,
    values: Collection[str],
    tenants: Sequence[str],
    window: tuple[datetime, datetime] | None = None,
) -> set[str]:
    """Return the values that some action has. With no `tenants`, all tenants are searched.

    The query stops as soon as it has found every value.
    """
    table, column = _SOURCES.get(field, ("reports", field))
    where = [f"{column} IN {{values:Array(String)}}", *[_OF_TENANTS] * bool(tenants)]
    if window and table == "reports":
        where.append("ts BETWEEN '{:%Y-%m-%d %H:%M:%S}' AND '{:%Y-%m-%d %H:%M:%S}'".format(*window))
    rows = await database.rows(
        f"SELECT DISTINCT {column} FROM {table} WHERE {' AND '.join(where)} LIMIT {len(values)}",
        values=list(values),
        tenants=list(tenants),
    )
    return {value for (value,) in rows}


async def find_similar(
    database: Database, field: str, values: Collection[str], tenants: Sequence[str]
) -> dict[str, set[str]]:
    """For each value, return the most similar values that the tenants' actions have."""
    table, column = _SOURCES.get(field, ("reports", field))
    source = f"SELECT {column} AS known FROM {table} WHERE {_OF_TENANTS if tenants else 1}"
    if field == "call_id":  # There are millions, and the intended call is probably recent.
        source += f" ORDER BY ts DESC LIMIT {bounds.REPORTS_SCANNED}"
    # A similar id is another customer's, so suggest only another spelling of the same id.
    is_apt = (
        "whole_term(ifNull(known, '')) = whole_term(typed)" if field in search_terms.FILTERS else 1
    )
    rows = await database.rows(
        f"{search_terms.DEFINITIONS} "
        f"SELECT typed, known FROM (SELECT known FROM ({source}) GROUP BY known) "
        f"ARRAY JOIN {{values:Array(String)}} AS typed WHERE known IS NOT NULL AND {is_apt} "
        f"ORDER BY editDistance(lower(leftUTF8(known, {_COMPARED_CHARS})), lower(typed)), known "
        f"LIMIT {_SHORTLISTED} BY typed "
        f"SETTINGS max_rows_to_group_by = {_MAX_COMPARED}, group_by_overflow_mode = 'any'",
        values=list({value[:_COMPARED_CHARS] for value in values}),
        tenants=list(tenants),
    )
    return {
        value: {known for typed, known in rows if typed == value[:_COMPARED_CHARS]}
        for value in values
    }
