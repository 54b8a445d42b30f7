"""Finds each agent's prompt versions, and the version that ran before one."""

from datetime import UTC, datetime

from amends.domain import bounds
from amends.domain.versions.releases import Forerunner, Release
from amends.projections.clickhouse.database import Database
from amends.projections.queries.versions.calls import CALL
from amends.projections.sinks.action_rows import minute_of
from amends.projections.sql.statements import ARRIVED, NO_TUNING

_ACTIONS = (
    f"FROM actions FINAL WHERE {ARRIVED} AND prompt_version != '' "
    "AND (empty({tenants:Array(String)}) OR tenant_id IN {tenants:Array(String)})"
)
_ONE_CORE = f"{NO_TUNING}, max_threads = 1"  # An embedded database shares the workers' machine.
_SEARCHED_MINUTES = (60, 30 * 24 * 60)  # A busy agent's forerunner is found in the first.
_SAMPLE = 100
_HEAD_START = 10  # In calls.


async def list_releases(
    database: Database, tenants: tuple[str, ...], now: datetime, settled: datetime
) -> list[Release]:
    """Summarise the versions that were used last. This reads a few columns of every action."""
    is_old = f"minute < {minute_of(now - bounds.NEW_FOR)}"
    rows = await database.rows(
        "SELECT agent_id, prompt_version, min(ts), "
        f"maxIf(ts, minute <= {minute_of(now + bounds.CLOCK_TOLERANCE)}) AS last_at, "
        f"groupUniqArray({bounds.RELEASE_TENANTS + 1})(tenant_id), "
        f"if(2 * uniqIf(tenant_id, {is_old}) < uniq(tenant_id), 0, countIf({is_old})), "
        f"sumIf(intHash64(version), minute < {minute_of(settled)}) "
        f"{_ACTIONS} GROUP BY agent_id, prompt_version "
        f"ORDER BY last_at DESC LIMIT {bounds.RELEASES} {_ONE_CORE}",
        tenants=list(tenants),
    )
    return [
        Release(
            agent_id,
            version,
            first_at.replace(tzinfo=UTC),
            last_at.replace(tzinfo=UTC),
            frozenset(served if len(served) <= bounds.RELEASE_TENANTS else ()),
            *rest,
        )
        for agent_id, version, first_at, last_at, served, *rest in rows
    ]


async def find_forerunner(
    database: Database, tenants: tuple[str, ...], new: Release
) -> Forerunner | None:
    """Return the version that made most of the agent's last actions before `new` began.

    After a roll-back that is the version in use, and beside another canary it is the stable one.
    Only actions for the tenants of `new` count.
    """
    actions, began = _actions_of(new.agent_id), minute_of(new.first_at)
    served = f"SELECT tenant_id {actions} AND minute >= {began} AND prompt_version = {{new:String}}"
    found = None
    for minutes in _SEARCHED_MINUTES:
        rows = await database.rows(
            "SELECT prompt_version, uniqExact(call) AS calls, count() AS actions "
            f"FROM (SELECT prompt_version, {CALL} AS call {actions} "
            f"AND minute BETWEEN {max(0, began - minutes)} AND {began} "
            "AND (ts, prompt_version) < (toDateTime64({began:String}, 6, 'UTC'), {new:String}) "
            f"AND tenant_id IN ({'{served:Array(String)}' if new.tenants else served}) "
            f"ORDER BY ts DESC LIMIT {_SAMPLE}) "
            f"GROUP BY prompt_version ORDER BY actions DESC, prompt_version {_ONE_CORE}",
            tenants=list(tenants),
            served=list(new.tenants),
            agent=new.agent_id or "",
            new=new.version,
            began=f"{new.first_at:%Y-%m-%d %H:%M:%S.%f}",
        )
        if rows:
            is_full = sum(row[2] for row in rows) == _SAMPLE
            found = Forerunner(rows[0][0], has_head_start=is_full or rows[0][1] >= _HEAD_START)
            if found.has_head_start:
                break
    return found


async def list_tenants(database: Database, agent_id: str | None, version: str) -> list[str]:
    """Return the tenants that an agent's version has served, the busiest first."""
    rows = await database.rows(
        f"SELECT tenant_id {_actions_of(agent_id)} AND prompt_version = {{version:String}} "
        f"GROUP BY tenant_id ORDER BY count() DESC, tenant_id LIMIT {2 * bounds.FILTER_VALUES} "
        + _ONE_CORE,
        tenants=[],
        agent=agent_id or "",
        version=version,
    )
    return [tenant for (tenant,) in rows]


async def has_named_tenants(database: Database) -> bool:
    return bool(await database.rows("SELECT 1 FROM actions WHERE tenant_id != 'default' LIMIT 1"))


async def has_named_agents(database: Database, version: str) -> bool:
    sql = "SELECT 1 FROM actions WHERE prompt_version = {name:String} AND agent_id != '' LIMIT 1"
    return bool(await database.rows(sql, name=version))


def _actions_of(agent_id: str | None) -> str:
    return f"{_ACTIONS} AND agent_id {'IS NULL' if agent_id is None else '= {agent:String}'}"
