"""Walks `caused_by`, which may hold cycles, chains of thousands and unknown ids."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from amends.ledger.actions import Key
from amends.projections import picks, statements
from amends.projections.database import Database

# A walk costs a query a level. One that goes deep first tries to read its tenants' links whole.
_LEVELS_BEFORE_READING_ALL = 25
_MOST_LINKS_AT_ONCE = 1_000_000


async def walk(
    database: Database, start: Iterable[Key], *, upward: bool = False
) -> dict[Key, list[Key]]:
    """Map each action reached to its dependants.

    Upward, map each to its causes, and follow only those in the shadow of an undo.
    """
    links = f"SELECT DISTINCT tenant_id, here, there FROM links WHERE upward = {upward}"
    if upward:
        links += " AND (tenant_id, there) IN (SELECT tenant_id, action_id FROM shadow)"

    graph: dict[Key, list[Key]] = {}
    frontier = list(dict.fromkeys(start))
    seen = set(frontier)
    whole: defaultdict[Key, list[Key]] | None = None
    level = 0
    while frontier:
        level += 1
        if level == _LEVELS_BEFORE_READING_ALL:
            rows = await database.rows(
                f"{links} AND tenant_id IN {{tenants:Array(String)}} LIMIT {_MOST_LINKS_AT_ONCE}",
                tenants=list({key.tenant_id for key in frontier}),
            )
            whole = _graph(rows) if len(rows) < _MOST_LINKS_AT_ONCE else None
        near = whole if whole is not None else await _one_level(database, links, frontier)
        graph |= {key: near[key] for key in frontier if key in near}
        reached = (other for key in frontier for other in near.get(key, ()))
        frontier = [key for key in dict.fromkeys(reached) if key not in seen]
        seen.update(frontier)
    return graph


async def near(database: Database, start: Key, upward: bool, most: int) -> list[tuple[str, str]]:
    """The links from an action outward, each as `here` and `there`, nearest first."""
    found: list[tuple[str, str]] = []
    frontier, seen = [start.action_id], {start.action_id}
    while frontier and len(found) < most:
        rows = await database.rows(
            f"SELECT DISTINCT here, there FROM links WHERE upward = {upward} "
            "AND tenant_id = {tenant:String} AND here IN {ids:Array(String)} "
            f"ORDER BY here, there LIMIT {most - len(found)}",
            tenant=start.tenant_id,
            ids=frontier,
        )
        found += [(here, there) for here, there in rows]
        frontier = [there for _, there in rows if there not in seen]
        seen.update(frontier)
    return found


async def _one_level(database: Database, links: str, keys: list[Key]) -> dict[Key, list[Key]]:
    sql = f"{links} AND (tenant_id, here) IN ({statements.PAIRS})"
    return _graph([row async for row in picks.rows(database, sql, keys)])


def _graph(rows: Sequence[Sequence[Any]]) -> defaultdict[Key, list[Key]]:
    graph = defaultdict(list)
    for tenant, here, there in rows:
        graph[Key(tenant, here)].append(Key(tenant, there))
    return graph
