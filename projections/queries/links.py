"""Follows `caused_by` links, which may include cycles, chains of thousands and unknown ids."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Any

from amends.domain.actions.action import Key
from amends.projections.clickhouse.database import Database
from amends.projections.sql import id_lists, statements
from amends.projections.sql.statements import NO_TUNING, PAIRS

# Each level costs one query. So a deep walk tries to load all links of its tenants at once.
_LEVELS_BEFORE_READING_ALL = 25
_MOST_LINKS_AT_ONCE = 1_000_000

_LINKS = "FROM actions FINAL ARRAY JOIN arrayConcat(caused_by, other_causes) AS parent"
_DOWNWARD = f"SELECT tenant_id, parent AS here, action_id AS there {_LINKS}"
_DEPENDANTS = (
    f"{_DOWNWARD} WHERE {statements.in_minutes_of('cause')} AND (tenant_id, parent) IN ({PAIRS})"
)
_CAUSES = (
    f"SELECT tenant_id, action_id AS here, parent AS there {_LINKS} WHERE {statements.is_one_of()}"
)
_OF_TENANTS = (
    f"{_DOWNWARD} WHERE minute IN (SELECT minute FROM action_lookups WHERE kind = 'cause') "
    f"AND tenant_id IN {{tenants:Array(String)}} LIMIT {_MOST_LINKS_AT_ONCE} {NO_TUNING}"
)


async def walk(
    database: Database, start: Iterable[Key], skip: Container[Key] = (), upward: bool = False
) -> dict[Key, list[Key]]:
    """Map each action reached to its dependants or causes. Those in `skip` are not followed."""
    graph: dict[Key, list[Key]] = {}
    frontier = list(dict.fromkeys(start))
    seen = set(frontier)
    all_links: dict[Key, list[Key]] | None = None
    level = 0
    while frontier:
        level += 1
        if level == _LEVELS_BEFORE_READING_ALL:
            tenants = list({key.tenant_id for key in frontier})
            rows = await database.rows(_OF_TENANTS, tenants=tenants)
            rows = [(tenant, there, here) for tenant, here, there in rows] if upward else rows
            all_links = _graph(rows) if len(rows) < _MOST_LINKS_AT_ONCE else None
        links = all_links if all_links is not None else await _links(database, frontier, upward)
        graph |= {key: links[key] for key in frontier if key in links}
        reached = (other for key in frontier for other in links.get(key, ()))
        frontier = [key for key in dict.fromkeys(reached) if key not in seen and key not in skip]
        seen.update(frontier)
    return graph


async def nearest_links(
    database: Database, start: Key, upward: bool, most: int
) -> list[tuple[str, str]]:
    """Return up to `most` (from, to) links towards causes or dependants, nearest first."""
    links: list[tuple[str, str]] = []
    frontier, seen = [start.action_id], {start.action_id}
    while frontier and len(links) < most:
        rows = await database.rows(
            f"SELECT DISTINCT here, there FROM ({_CAUSES if upward else _DEPENDANTS}) "
            f"ORDER BY here, there LIMIT {most - len(links)} {NO_TUNING}",
            pairs=[(start.tenant_id, name) for name in frontier],
        )
        links += [(here, there) for here, there in rows]
        frontier = [there for _, there in rows if there not in seen]
        seen.update(frontier)
    return links


async def _links(database: Database, keys: list[Key], upward: bool) -> dict[Key, list[Key]]:
    rows = id_lists.rows(database, f"{_CAUSES if upward else _DEPENDANTS} {NO_TUNING}", keys)
    return _graph([row async for row in rows])


def _graph(rows: Iterable[Sequence[Any]]) -> dict[Key, list[Key]]:
    graph = defaultdict(list)
    for tenant, here, there in sorted(set(map(tuple, rows))):
        graph[Key(tenant, here)].append(Key(tenant, there))
    return graph
