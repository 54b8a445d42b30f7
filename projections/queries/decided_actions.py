"""Reads the actions that have a decision: the review queue, the proposals and their counts."""

from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal, NamedTuple

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.catalog.model import UNLISTED_TOOL, Catalog, Tool
from amends.domain.review import corrections
from amends.domain.undo.decisions import CLOSED, PENDING, QUEUED, RUN_REASONS, State
from amends.projections.clickhouse.database import Database
from amends.projections.queries import incidents
from amends.projections.sql import selections
from amends.projections.sql.conditions import Parameters
from amends.projections.sql.selections import Scope
from amends.projections.sql.statements import ARRIVED, NO_TUNING

IS_QUEUED = f"undo_state IN {QUEUED}"

_DECISION_FILTERS = ("tenant_id", "undo_state", "reason", "tool")
_ORDERS = {
    "oldest": "tool = '', ts, place, key",
    "deadline": "deadline, tool = '', ts, place, key",
    "next to run": "runs_at, tenant_id, action_id",
}
_A_MONDAY = datetime(2024, 1, 1, tzinfo=UTC)


class Row(NamedTuple):
    tenant_id: str
    action_id: str
    tool: str | None  # None if no report has arrived.
    undo_state: State
    reason: str | None
    cause: str | None
    owner: str | None
    deadline: datetime
    subject: str | None
    external_ref: str | None

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.action_id)


async def select_sql(database: Database, scope: Scope, catalog: Catalog) -> tuple[str, Parameters]:
    """Return a query for the selected rows, with `owner` and `deadline`. It ends in a WHERE."""
    selection = scope.selection
    if selection.as_json().keys() <= {*_DECISION_FILTERS, "owner", "incident", "ids_from"}:
        # These filters also match actions that have a decision but no report.
        parameters = Parameters(selection.values())
        where = [*map(selections.has_value, parameters), *selections.id_filters(scope, parameters)]
        if selection.owner:
            where.append(f"owner IN {parameters.bind(list(selection.owner), 'Array(String)')}")
    else:
        is_selected, parameters = await selections.condition(database, scope)
        where = [is_selected]
    if scope.orphaned_by:
        where.append(incidents.caused_by(parameters.bind(list(scope.orphaned_by), "Array(String)")))

    tools = [UNLISTED_TOOL, *catalog.tools.values()]
    entry = f"[1 + indexOf({parameters.bind(list(catalog.tools), 'Array(String)')}, tool)]"
    owner = parameters.bind([tool.owner or "" for tool in tools], "Array(String)") + entry
    allowed = parameters.bind(list(map(_deadlines_ms, tools)), "Array(Array(Int64))") + entry
    sql = (
        f"SELECT *, key, ifNull(nullIf({owner}, ''), asker) AS owner, "
        f"addMilliseconds(asked_at, {allowed}[toDayOfWeek(asked_at)]) AS deadline "
        f"FROM actions FINAL WHERE {' AND '.join(['has_decision', *where])}"
    )
    return sql, parameters


async def find_page(
    database: Database,
    scope: Scope,
    catalog: Catalog,
    states: Collection[State] | None,
    order: Literal["oldest", "deadline", "next to run"] = "oldest",
    limit: int = bounds.SQL_ROWS,
    offset: int = 0,
) -> tuple[list[Row], int]:
    """Return a page of the rows in `states` (of the proposals, if None), and the total count."""
    sql, parameters = await select_sql(database, scope, catalog)
    which = "runs_at IS NOT NULL" if states is None else f"has({list(states)}, undo_state)"
    columns = ", ".join(Row._fields).replace("tool", "nullIf(tool, '')")
    source = f"FROM ({sql} AND {which})"
    page = f"SELECT {columns} {source} ORDER BY {_ORDERS[order]} LIMIT {offset}, {limit}"
    rows = await database.rows(f"{page} {NO_TUNING}", **parameters) if limit else []
    total = offset + len(rows)
    if len(rows) == limit or (offset and not rows):  # The total cannot be derived from the page.
        [(total,)] = await database.rows(f"SELECT count() {source} {NO_TUNING}", **parameters)
    return [Row(*row) for row in rows], total


async def find_failures(
    database: Database, scope: Scope, catalog: Catalog, week: date | None, limit: int, offset: int
) -> tuple[list[tuple[Key, list[datetime]]], int]:
    """Return a page of the actions whose undo has failed, each with when, and the total count."""
    sql, parameters = await select_sql(database, scope, catalog)
    times = "arrayMap(ms -> fromUnixTimestamp64Milli(ms, 'UTC'), failed_at_ms)"
    if week:
        monday = parameters.bind(str(week - timedelta(days=week.weekday())), "String")
        times = f"arrayFilter(at -> toString(toMonday(at)) = {monday}, {times})"
    source = f"FROM (SELECT *, {times} AS times FROM ({sql})) WHERE notEmpty(times) AND {ARRIVED}"
    order = f"ORDER BY times[-1] DESC, tenant_id, action_id LIMIT {offset}, {limit}"
    rows = await database.rows(
        f"SELECT tenant_id, action_id, times {source} {order} {NO_TUNING}", **parameters
    )
    [(total,)] = await database.rows(f"SELECT count() {source} {NO_TUNING}", **parameters)
    return [(Key(tenant, action_id), times) for tenant, action_id, times in rows], total


async def message_keys(
    database: Database, scope: Scope, catalog: Catalog, states: Collection[State]
) -> list[Key]:
    """List the actions in these states that may be messages, oldest first."""
    sql, parameters = await select_sql(database, scope, catalog)
    senders = [name for name, tool in catalog.tools.items() if corrections.sends_messages(tool)]
    rows = await database.rows(
        f"SELECT tenant_id, action_id FROM ({sql} AND has({list(states)}, undo_state) "
        f"AND (class = 4 OR tool IN {parameters.bind(senders, 'Array(String)')})) "
        f"ORDER BY {_ORDERS['oldest']} {NO_TUNING}",
        **parameters,
    )
    return [Key(*row) for row in rows]


async def queue_counts(
    database: Database, scope: Scope, catalog: Catalog, now: datetime
) -> list[dict[str, Any]]:
    sql, parameters = await select_sql(database, scope, catalog)
    return await database.records(
        "SELECT owner, undo_state, reason, count() AS items, "
        f"countIf(deadline < {{now:DateTime64(6, 'UTC')}}) AS overdue FROM ({sql} AND {IS_QUEUED}) "
        f"GROUP BY ALL ORDER BY items DESC, owner, undo_state, reason {NO_TUNING}",
        **parameters,
        now=now,
    )


class Tally(NamedTuple):
    tool: str
    undo_state: State
    undos: int
    failures: int
    overdue: int
    irreversible: int  # Irreversible actions whose requested undo waits for a person.
    pending: int  # Undos and proposals that amends has yet to carry out.


async def tallies(database: Database, scope: Scope, catalog: Catalog, now: datetime) -> list[Tally]:
    sql, parameters = await select_sql(database, scope, catalog)
    rows = await database.rows(
        "SELECT tool, undo_state, count(), sum(length(failed_at_ms)), "
        f"countIf({IS_QUEUED} AND deadline < {{now:DateTime64(6, 'UTC')}}), "
        "countIf(reversibility = 'irreversible' AND undo_state IN ('review', 'refused') "
        f"AND ifNull(reason, '') NOT IN {RUN_REASONS}), "
        f"countIf(undo_state IN {PENDING} OR runs_at IS NOT NULL) "
        # Retention leaves a row with no report, and with its closed decision.
        f"FROM ({sql} AND ({ARRIVED} OR undo_state NOT IN {CLOSED})) GROUP BY ALL {NO_TUNING}",
        **parameters,
        now=now,
    )
    return [Tally(*row) for row in rows]


def _deadlines_ms(tool: Tool) -> list[int]:
    """Return the time from first request to deadline, for a request on each day of the week."""
    days = (_A_MONDAY + timedelta(days=n) for n in range(7))
    return [(tool.deadline.after(day) - day) // timedelta(milliseconds=1) for day in days]
