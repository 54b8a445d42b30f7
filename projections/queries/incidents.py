"""Reads incidents: their plans, members and pauses, and the other actions that they affected."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple, cast

from typing_extensions import TypedDict

from amends.domain.actions.action import AUTHOR_FIELDS, Key
from amends.domain.undo.decisions import FLOAT_NOISE, IN_EFFECT, PENDING, Decision, Origin, State
from amends.domain.undo.entries import PlanSeal, UndoControl, read_entry
from amends.projections.clickhouse.database import Database
from amends.projections.sql import statements
from amends.projections.sql.conditions import Parameters
from amends.projections.sql.statements import ARRIVED, IS_WRITE, NO_TUNING

_NAMES = "{names:Array(String)}"
_SEALED = f"FROM plans WHERE is_seal AND incident IN {_NAMES}"


class StateCount(NamedTuple):
    """How many of an incident's actions have one class, undo state and reason."""

    class_: int | None
    undo_state: State
    reason: str | None
    actions: int
    people: list[str]  # Who gave the verdicts that closed them by hand or kept them.


class TurnedAway(TypedDict):
    """A write that failed on a target while one of the incident's actions was in effect on it."""

    action_id: str
    tenant_id: str
    tool: str
    subject: str | None
    target: str
    ts: datetime
    blocked_by: str  # The id of the incident's action.


def members_of(names: str, columns: str = "DISTINCT tenant_id, action_id") -> str:
    """Return a query for the incidents' actions. `names` is a parameter's placeholder."""
    plans = f"SELECT plan_id {_SEALED.replace(_NAMES, names)}"
    return f"SELECT {columns} FROM members WHERE plan_id IN ({plans})"


_MEMBERS = members_of(_NAMES)
_WITH_INCIDENT = (
    f"({members_of(_NAMES, 'plan_id, key, tenant_id')}) AS m "
    f"JOIN (SELECT DISTINCT plan_id, incident {_SEALED}) AS p USING plan_id"
)
# A member has a decision as soon as the decider has applied its plan.
_MEMBER_ROWS = f"actions FINAL WHERE has_decision AND key IN ({members_of(_NAMES, 'key')})"
# A verdict clears an orphan's `cause`, so only the history has the orphans that are settled.
_EVER_ORPHANED = "SELECT DISTINCT tenant_id, action_id FROM ({})".format(
    statements.counted_decisions(
        f"state = 'orphaned' AND (tenant_id, JSONExtractString(body, 'cause')) IN ({_MEMBERS}) "
        f"AND (tenant_id, action_id) NOT IN ({_MEMBERS})"
    )
)

_IN_THE_WAY = f"""
SELECT tenant_id, arrayJoin(targets) AS touched, ts, action_id,
    if(undo_state IN {IN_EFFECT}, toDateTime64('2262-01-01', 6, 'UTC'), decided_at) AS until
FROM {_MEMBER_ROWS} AND status != 'failed' AND {IS_WRITE}"""
_TARGET_TERMS = f"SELECT {statements.term('target', 'tenant_id', 'touched')} FROM ({_IN_THE_WAY})"
# Each member carries the one that stayed longest on its target, of itself and those before it. So a
# failure is compared with one row, however many members share the target.
_TURNED_AWAY = f"""
SELECT action_id, tenant_id, tool, subject, touched AS target, failed.ts AS ts,
    longest.3 AS blocked_by
FROM (
    SELECT tenant_id, action_id, tool, subject, ts, arrayJoin(targets) AS touched
    FROM actions FINAL
    WHERE minute IN (
        SELECT minute FROM action_lookups WHERE kind = 'target' AND term IN ({_TARGET_TERMS})
    )
    AND status = 'failed' AND {IS_WRITE} AND key NOT IN ({members_of(_NAMES, "key")})
    AND NOT (@by_the_bad_version)
) AS failed
ASOF JOIN (
    SELECT tenant_id, touched, ts,
        max((until, ts, action_id)) OVER (PARTITION BY tenant_id, touched ORDER BY ts) AS longest
    FROM ({_IN_THE_WAY})
) AS bad ON failed.tenant_id = bad.tenant_id AND failed.touched = bad.touched
    AND failed.ts >= bad.ts
WHERE failed.ts < longest.1
ORDER BY ts, tenant_id, action_id, target
LIMIT 1 BY tenant_id, action_id"""


async def seals(database: Database, names: Collection[str] | None = None) -> list[PlanSeal]:
    """Return the confirmed plans of these incidents (of all, if None), oldest first.

    Each request has its `seal_offset`.
    """
    which = "!= ''" if names is None else f"IN {_NAMES}"
    rows = await database.rows(
        f"SELECT DISTINCT offset, body FROM plans WHERE is_seal AND incident {which} ORDER BY 1",
        names=list(names or ()),
    )
    sealed = ((offset, cast(PlanSeal, read_entry(body))) for offset, body in rows)
    return [seal.replace(request=seal.request.replace(seal_offset=at)) for at, seal in sealed]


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
        "SELECT incident, class, if(undo_state = '', 'none', undo_state), reason, count() AS n, "
        "arraySort(groupUniqArrayIf(asker, undo_state = 'kept' OR ifNull(reason = 'by_hand', 0))) "
        f"FROM (SELECT DISTINCT incident, key FROM {_WITH_INCIDENT}) AS members LEFT JOIN "
        f"(SELECT key, class, undo_state, reason, asker FROM {_MEMBER_ROWS}) AS undos USING key "
        "GROUP BY ALL ORDER BY n DESC, 3, 4, 2",
        names=list(names),
    ):
        by_incident[name].append(StateCount(*row))
    return by_incident


async def origins(database: Database, name: str) -> dict[Origin, datetime]:
    """Return the agents, tools, versions and tenants of an incident, each with its first time."""
    rows = await database.rows(
        f"SELECT {', '.join(Origin._fields)}, min(ts) FROM {_MEMBER_ROWS} AND {ARRIVED} "
        f"GROUP BY ALL {NO_TUNING}",
        names=[name],
    )
    return {Origin(*origin): first for *origin, first in rows}


async def pending_groups(database: Database, name: str) -> list[tuple[Decision, int]]:
    """Count the pending undos that share a state, a phase and pauses. Give an example of each."""
    paths = ("'incidents'", "'request', 'id'", "'attempt', 'phase'")
    alike = ", ".join(f"JSONExtractRaw(decision, {path})" for path in paths)
    rows = await database.rows(
        f"SELECT argMin(decision, key), count() FROM {_MEMBER_ROWS} AND undo_state IN {PENDING} "
        f"GROUP BY undo_state, {alike} ORDER BY min(key) {NO_TUNING}",
        names=[name],
    )
    return [(cast(Decision, read_entry(body)), number) for body, number in rows]


async def newest_requested(database: Database, name: str, limit: int) -> list[Key]:
    rows = await database.rows(
        f"SELECT tenant_id, action_id FROM {_MEMBER_ROWS} AND undo_state = 'requested' "
        f"ORDER BY ts DESC, place DESC LIMIT {limit} {NO_TUNING}",
        names=[name],
    )
    return [Key(*row) for row in rows]


async def turned_away(
    database: Database, name: str, plans: Iterable[PlanSeal], limit: int
) -> tuple[list[TurnedAway], int]:
    """List the first writes that an incident's actions were in the way of, and count them all.

    Failures of a version, model or agent that a plan selected are its own, and are left out.
    """
    parameters, selected = Parameters(names=[name]), {"0"}
    for given in {repr(plan.selection): plan.selection for plan in plans}.values():
        tests = [
            f"ifNull({field} IN {parameters.bind(given[field], 'Array(String)')}, 0)"
            for field in AUTHOR_FIELDS
            if field in given
        ]
        selected.add(" AND ".join(tests) or "0")
    found = _TURNED_AWAY.replace("@by_the_bad_version", " OR ".join(selected))
    rows = await database.records(
        f"SELECT *, count() OVER () AS total FROM ({found}) "
        f"ORDER BY ts, tenant_id, action_id LIMIT {limit} {NO_TUNING}",
        **parameters,
    )
    totals = {row.pop("total") for row in rows}
    return cast(list[TurnedAway], rows), max(totals, default=0)


async def count_orphans(database: Database, names: Collection[str]) -> dict[str, int]:
    """Count the unsettled orphans that each incident's undos caused and that are not in it."""
    cause = statements.key_sql("tenant_id", "ifNull(cause, '')")
    pairs = f"SELECT DISTINCT incident, key FROM {_WITH_INCIDENT}"
    rows = await database.rows(
        f"SELECT incident, count() FROM ({pairs}) AS members JOIN "
        f"(SELECT key AS orphan, {cause} AS ancestor FROM actions FINAL "
        "WHERE has_decision AND undo_state = 'orphaned') AS orphans ON key = ancestor "
        f"WHERE (incident, orphan) NOT IN ({pairs}) GROUP BY incident {NO_TUNING}",
        names=list(names),
    )
    return dict.fromkeys(names, 0) | {name: int(number) for name, number in rows}


async def count_orphans_being_undone(database: Database, name: str) -> int:
    """Count the incident's orphans whose own undo has been requested, and has not closed them."""
    [(number,)] = await database.rows(
        "SELECT count() FROM actions FINAL WHERE has_decision AND open "
        f"AND undo_state != 'orphaned' AND (tenant_id, action_id) IN ({_EVER_ORPHANED})",
        names=[name],
    )
    return int(number)


async def count_undone_in_part(database: Database, name: str) -> int:
    """Count the incident's actions for which `plans.part_undone` gives an amount."""
    reported, asked = (
        f"toFloat64OrNull(trim(BOTH '\"' FROM JSONExtractRaw({json}, 'amount')))"
        for json in ("decision", "JSONExtractString(decision, 'params')")
    )
    [(number,)] = await database.rows(
        f"SELECT count() FROM {_MEMBER_ROWS} AND undo_state IN ('reversed', 'compensated') "
        f"AND abs(ifNull({reported}, {asked})) < abs(toFloat64OrZero(amount)) * {1 - FLOAT_NOISE}",
        names=[name],
    )
    return int(number)


async def orphans(database: Database, name: str) -> list[Key]:
    """List the actions that an incident's undos orphaned, including those that are settled."""
    return [Key(*row) for row in await database.rows(_EVER_ORPHANED, names=[name])]


def caused_by(names: str) -> str:
    """Return a condition for the actions whose undone ancestor is in one of the incidents."""
    cause = statements.key_sql("tenant_id", "ifNull(cause, '')")
    return f"{cause} IN ({members_of(names, 'key')})"


async def history(database: Database, name: str) -> Iterable[Decision]:
    """Return the decisions about an incident's actions and orphans, in order, but no requests."""
    rows = await database.rows(
        "SELECT body FROM (SELECT offset, body FROM decisions "
        f"WHERE (tenant_id, action_id) IN ({_MEMBERS} UNION ALL {_EVER_ORPHANED}) "
        "ORDER BY offset LIMIT 1 BY key, seq) "
        "WHERE JSONExtractString(body, 'event') != 'requested'",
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
