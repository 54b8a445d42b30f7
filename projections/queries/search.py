"""Finds the actions that have a value, through the index `action_lookups`."""

from collections.abc import Sequence
from typing import NamedTuple

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.projections.clickhouse.database import Database
from amends.projections.sql.search_terms import DEFINITIONS
from amends.projections.sql.statements import NO_TUNING

# Each version of an action's row repeats its pointers, and DISTINCT would read a term's every row.
_POINTERS_READ = 5 * bounds.FOUND_ACTIONS
_TERMS = f"{DEFINITIONS} SELECT arrayDistinct(sought_terms({{text:String}}))"
_OF_TENANTS = "tenant_hash IN arrayMap(name -> cityHash64(name), {tenants:Array(String)})"
_MATCHES = f"""
{DEFINITIONS}
SELECT tenant_id, action_id, arrayDistinct(arrayFilter(
    value -> hasAny(stored_terms([value]), {{terms:Array(UInt64)}}), searched_values
))
FROM actions FINAL
PREWHERE minute IN {{minutes:Array(UInt32)}} AND toUInt64(key) IN {{actions:Array(UInt64)}}
ORDER BY ts DESC, place DESC {NO_TUNING}"""


class Page(NamedTuple):
    values: dict[Key, list[str]]  # For each action, newest first, its values that match.
    next: int | None
    total: int
    is_cut_short: bool  # Whether there are matches beyond the newest `total`.


async def find_page(
    database: Database, text: str, tenants: Sequence[str], limit: int, offset: int
) -> Page:
    """Search the tenants' actions, or with no `tenants` all. Only one page's rows are read."""
    [(terms,)] = await database.rows(_TERMS, text=text)
    pointers = await _newest_pointers(database, terms, tenants)
    newest = list(dict.fromkeys(action for action, _ in pointers))
    is_cut_short = len(newest) > bounds.FOUND_ACTIONS or len(pointers) == _POINTERS_READ
    del newest[bounds.FOUND_ACTIONS :]
    chosen = set(newest[offset : offset + limit])
    minutes = {minute for action, minute in pointers if action in chosen}
    wanted = {"terms": terms, "minutes": list(minutes), "actions": list(chosen)}
    rows = await database.rows(_MATCHES, **wanted) if chosen else []
    values = {
        Key(tenant, name): matching
        for tenant, name, matching in rows
        if matching and (not tenants or tenant in tenants)
    }
    end, outdated = offset + len(chosen), len(chosen) - len(values)
    next_offset = end if offset < end < len(newest) else None
    return Page(values, next_offset, len(newest) - outdated, is_cut_short)


async def _newest_pointers(
    database: Database, terms: Sequence[int], tenants: Sequence[str]
) -> Sequence[Sequence[int]]:
    """Given one term, ClickHouse reads the index backwards and stops when it has enough."""
    newest = f"ORDER BY minute DESC, millisecond DESC, action DESC LIMIT {_POINTERS_READ}"
    of_each_term = " UNION ALL ".join(
        "(SELECT action, minute, millisecond FROM action_lookups "
        f"WHERE kind = 'value' AND term = {term} AND {_OF_TENANTS if tenants else 1} {newest})"
        for term in terms
    )
    sql = f"SELECT action, minute FROM ({of_each_term}) {newest} {NO_TUNING}"
    return await database.rows(sql, tenants=list(tenants))
