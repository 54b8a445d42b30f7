"""Reads incidents: their plans and members, pauses, and the failures that trip circuit breakers."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, cast

from amends.domain.actions.action import Key
from amends.domain.undo.decisions import Decision, State
from amends.domain.undo.entries import PlanSeal, UndoControl, read_entry
from amends.projections.clickhouse.database import Database
from amends.projections.sql import statements

_NAMES = "{names:Array(String)}"
_SEALED = f"FROM plans WHERE is_seal AND incident IN {_NAMES}"


class StateCount(NamedTuple):
    """How many of an incident's actions have one class, undo state and reason."""

    class_: int | None
    undo_state: State
    reason: str | None
    actions: int


def members_of(names: str, columns: str = "DISTINCT tenant_id, action_id") -> str:
    """Return a query for the incidents' actions. `names` is a parameter's placeholder."""
    plans = f"SELECT plan_id {_SEALED.replace(_NAMES, names)}"
    return f"SELECT {columns} FROM members WHERE plan_id IN ({plans})"


_MEMBERS = members_of(_NAMES)
_WITH_INCIDENT = (
    f"({members_of(_NAMES, 'plan_id, key, tenant_id')}) AS m "
    f"JOIN (SELECT DISTINCT plan_id, incident {_SEALED}) AS p USING plan_id"
)


async def seals(database: Database, names: Collection[str] | None = None) -> list[PlanSeal]:
    """Return the confirmed plans of these incidents (of all, if None), oldest first."""
    which = "!= ''" if names is None else f"IN {_NAMES}"
    rows = await database.rows(
        f"SELECT DISTINCT offset, body FROM plans WHERE is_seal AND incident {which} ORDER BY 1",
        names=list(names or ()),
    )
    return [cast(PlanSeal, read_entry(body)) for _, body in rows]


async def members(database: Database, name: str) -> list[Key]:
    return [Key(*row) for row in await database.rows(_MEMBERS, names=[name])]


async def with_other_tenants(
    database: Database, names: Collection[str], tenants: Sequence[str]
) -> set[str]:
    """Return the incidents that include an action of a tenant outside `tenants`."""
    sql = f"SELECT DISTINCT incident FROM {_WITH_INCIDENT} WHERE tenant_id NOT IN "
    rows = await database.rows(sql + "{own:Array(String)}", names=list(names), own=list(tenants))
    return {name for (name,) in rows}


async def count_by_state(database: Database, names: Collection[str]) -> dict[str, list[StateCount]]:
    by_incident: dict[str, list[StateCount]] = {name: [] for name in names}
    for name, *row in await database.rows(
        "SELECT incident, class, if(undo_state = '', 'none', undo_state), reason, count() AS n "
        f"FROM (SELECT DISTINCT incident, key FROM {_WITH_INCIDENT}) AS members LEFT JOIN "
        "(SELECT key, class, undo_state, reason FROM actions FINAL "
        f"WHERE has_decision AND key IN ({members_of(_NAMES, 'key')})) AS undos USING key "
        "GROUP BY ALL ORDER BY n DESC, 3, 4, 2",
        names=list(names),
    ):
        by_incident[name].append(StateCount(*row))
    return by_incident


async def count_orphans(database: Database, name: str) -> int:
    """Count the orphans that an incident's undos caused and that are not in the incident."""
    [(number,)] = await database.rows(
        "SELECT count() FROM actions FINAL WHERE has_decision AND undo_state = 'orphaned' "
        f"AND {caused_by(_NAMES)} AND key NOT IN ({members_of(_NAMES, 'key')})",
        names=[name],
    )
    return int(number)


def caused_by(names: str) -> str:
    """Return a condition for the actions whose undone ancestor is in one of the incidents."""
    cause = statements.key_sql("tenant_id", "ifNull(cause, '')")
    return f"{cause} IN ({members_of(names, 'key')})"


async def history(database: Database, name: str) -> Iterable[Decision]:
    """Return the decisions that count for an incident's actions, in log order."""
    rows = await database.rows(
        "SELECT body FROM (SELECT offset, body FROM decisions "
        f"WHERE (tenant_id, action_id) IN ({_MEMBERS}) ORDER BY offset LIMIT 1 BY key, seq)",
        names=[name],
    )
    return (cast(Decision, read_entry(body)) for (body,) in rows)


async def controls(database: Database) -> list[tuple[int, UndoControl]]:
    rows = await database.rows("SELECT DISTINCT offset, body FROM controls ORDER BY 1")
    return [(offset, cast(UndoControl, read_entry(body))) for offset, body in rows]


async def failures(database: Database) -> list[tuple[int, Decision]]:
    """Return the decisions that count and that leave an incident's undo failed or unknown."""
    failed = statements.counted_decisions(
        "state IN ('failed', 'unknown') AND JSONExtractString(body, 'request', 'incident') != ''"
    )
    rows = await database.rows(f"SELECT offset, body FROM ({failed})")
    return [(offset, cast(Decision, read_entry(body))) for offset, body in rows]
