"""Where each undo stands, beside the few facts of its action that the queue and the counters need.

The rules never decide on this summary. It only says which actions to look at.
"""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from amends.ledger import corrections, limits
from amends.ledger.actions import Key
from amends.ledger.catalog import UNLISTED, Catalog, Tool
from amends.ledger.decisions import PENDING, QUEUED, REMARKS, RUN_REASONS, State
from amends.ledger.places import DECISIONS, Span
from amends.projections import fold, incidents, selecting, statements, undos
from amends.projections.conditions import Parameters
from amends.projections.database import Database
from amends.projections.selecting import AS_PLANNED, Scope

TABLE = "standings FINAL"
IS_QUEUED = f"undo_state IN {QUEUED}"

_OWN_FILTERS = ("tenant_id", "undo_state", "reason", "tool")
_ORDERS = {
    "oldest": "tool = '', ts, place, key",
    "deadline": "deadline, tool = '', ts, place, key",
    "next to run": "runs_at, tenant_id, action_id",
}
_A_MONDAY = datetime(2024, 1, 1, tzinfo=UTC)


def _moment(*path: str) -> str:
    text = f"JSONExtractString(body, {', '.join(map(repr, path))})"
    return f"parseDateTime64BestEffortOrNull({text}, 6, 'UTC')"


_FACTS = ["tenant_id", "action_id", "tool", "class", "status", "reversibility", "ts", "place"]
_REFRESH = f"""
INSERT INTO standings
SELECT
    key, tenant, name, {{stamp:UInt64}}, undo_state, why,
    JSONExtract(body, 'cause', 'Nullable(String)'),
    {selecting.asker("body")},
    ifNull({_moment("first_asked")}, decided_at),
    ifNull({_moment("at")}, toDateTime64(0, 6, 'UTC')) AS decided_at,
    if(JSONHas(body, 'request', 'verdict'), {_moment("request", "at")}, NULL),
    failed_at,
    if(status = 'held' AND ({undos.HAS_A_RUN_AHEAD}), {_moment("run", "due")}, NULL),
    ifNull(tool, ''), class, ifNull(reversibility = 'irreversible', false), ts, place, window_until
FROM
(
    SELECT
        key, any(tenant_id) AS tenant, any(action_id) AS name, argMax(state, seq) AS undo_state,
        argMax(tuple(reason), seq).1 AS why, argMax(step, seq) AS body,
        groupArrayIf(received, is_failure) AS failed_at
    FROM
    (
        SELECT
            key, tenant_id, action_id, seq, received, state, reason, body AS step,
            state IN ('failed', 'unknown') AND ifNull(reason, '') NOT IN {RUN_REASONS}
                AND JSONExtractString(step, 'event') NOT IN {REMARKS} AS is_failure
        FROM decisions WHERE (tenant_id, action_id) IN ($touched)
        ORDER BY offset LIMIT 1 BY key, seq
    )
    GROUP BY key
) AS undo
LEFT JOIN ({fold.named_actions([*_FACTS, "window_until"], statements.reports_of("$touched"))})
    AS action ON tenant = action.tenant_id AND name = action.action_id
{AS_PLANNED.replace("use_index_for_in_with_subqueries = 0, ", "")}
"""


class Row(NamedTuple):
    tenant_id: str
    action_id: str
    tool: str | None  # None if no report has arrived.
    undo_state: State
    reason: str | None
    cause: str | None
    owner: str | None
    deadline: datetime

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.action_id)


async def refresh(database: Database, spans: Sequence[Span], stamp: int) -> None:
    """Work out again the rows that these stretches of the log bear on."""
    # The first time, every action with a decision is reached through that decision.
    is_first = any(span.partition == DECISIONS and not span.start for span in spans)
    reports = [span for span in spans if span.partition != DECISIONS and not is_first]
    touched = [
        f"FROM decisions WHERE offset >= {start} AND offset < {end}"
        for span in spans
        if span.partition == DECISIONS
        for start in range(span.start, span.end, limits.SWEEP_EVENTS)
        for end in [min(start + limits.SWEEP_EVENTS, span.end)]
    ]
    if reports:
        decided = "key IN (SELECT key FROM decisions)"
        late = f"FROM reports WHERE {statements.reports_among(reports)} AND {decided}"
        touched += [late] * bool(await database.rows(f"SELECT 1 {late} LIMIT 1"))
    for rows in touched:
        pairs = f"SELECT tenant_id AS tenant, action_id AS name {rows}"
        await database.command(_REFRESH.replace("$touched", pairs), stamp=stamp)


async def selected(database: Database, scope: Scope, catalog: Catalog) -> tuple[str, Parameters]:
    """A query for the selection's rows, with `owner` and `deadline`. It ends in a condition."""
    selection = scope.selection
    if selection.given().keys() <= {*_OWN_FILTERS, "owner", "incident", "ids_from"}:
        # So it also finds the actions of which only the id and the undo are known.
        parameters = Parameters(selection.values())
        holds = [*map(selecting.has_value, parameters), *selecting.listed(scope, parameters)]
        if selection.owner:
            holds.append(f"owner IN {parameters.hole(list(selection.owner), 'Array(String)')}")
    else:
        actions, parameters = await selecting.selected(database, scope, ["key"])
        holds = [f"key IN (SELECT key FROM ({actions}))"]
    if scope.orphaned_by:
        holds.append(incidents.caused_by(parameters.hole(list(scope.orphaned_by), "Array(String)")))

    tools = [UNLISTED, *catalog.tools.values()]
    entry = f"[1 + indexOf({parameters.hole(list(catalog.tools), 'Array(String)')}, tool)]"
    owner = parameters.hole([tool.owner or "" for tool in tools], "Array(String)") + entry
    allowed = parameters.hole(list(map(_allowed_ms, tools)), "Array(Array(Int64))") + entry
    sql = (
        f"SELECT *, ifNull(nullIf({owner}, ''), asker) AS owner, "
        f"addMilliseconds(asked_at, {allowed}[toDayOfWeek(asked_at)]) AS deadline "
        f"FROM {TABLE} WHERE {' AND '.join(holds) or 1}"
    )
    return sql, parameters


async def find(
    database: Database,
    scope: Scope,
    catalog: Catalog,
    states: Collection[State] | None,
    order: Literal["oldest", "deadline", "next to run"] = "oldest",
    limit: int = limits.SQL_ROWS,
    offset: int = 0,
) -> tuple[list[Row], int]:
    """A page of the rows in these states, or with none, of the proposals; and their number."""
    sql, parameters = await selected(database, scope, catalog)
    which = "runs_at IS NOT NULL" if states is None else f"has({list(states)}, undo_state)"
    columns = ", ".join(Row._fields).replace("tool", "nullIf(tool, '')")
    rows, total = await selecting.page(
        database, columns, f"({sql} AND {which})", _ORDERS[order], limit, offset, parameters
    )
    return [Row(*row) for row in rows], total


async def messages(
    database: Database, scope: Scope, catalog: Catalog, states: Collection[State]
) -> list[Key]:
    """The actions in these states that may be messages, oldest first."""
    sql, parameters = await selected(database, scope, catalog)
    senders = [name for name, tool in catalog.tools.items() if corrections.sends_messages(tool)]
    rows = await database.rows(
        f"SELECT tenant_id, action_id FROM ({sql} AND has({list(states)}, undo_state) "
        f"AND (class = 4 OR tool IN {parameters.hole(senders, 'Array(String)')})) "
        f"ORDER BY {_ORDERS['oldest']} {AS_PLANNED}",
        **parameters,
    )
    return [Key(*row) for row in rows]


async def queue_counts(
    database: Database, scope: Scope, catalog: Catalog, now: datetime
) -> list[dict[str, Any]]:
    sql, parameters = await selected(database, scope, catalog)
    return await database.records(
        "SELECT owner, undo_state, reason, count() AS items, "
        f"countIf(deadline < {{now:DateTime64(6, 'UTC')}}) AS overdue FROM ({sql} AND {IS_QUEUED}) "
        f"GROUP BY ALL ORDER BY items DESC, owner, undo_state, reason {AS_PLANNED}",
        **parameters,
        now=now,
    )


class Tally(NamedTuple):
    tool: str
    undo_state: State
    undos: int
    failures: int
    overdue: int
    irreversible: int  # Somebody asked to undo them, and they wait for a person.
    pending: int  # Undos and proposals that amends has yet to carry out.


async def tallies(database: Database, scope: Scope, catalog: Catalog, now: datetime) -> list[Tally]:
    sql, parameters = await selected(database, scope, catalog)
    rows = await database.rows(
        "SELECT tool, undo_state, count(), sum(length(failed_at)), "
        f"countIf({IS_QUEUED} AND deadline < {{now:DateTime64(6, 'UTC')}}), "
        "countIf(is_irreversible AND undo_state IN ('review', 'refused') "
        f"AND ifNull(reason, '') NOT IN {RUN_REASONS}), "
        f"countIf(undo_state IN {PENDING} OR runs_at IS NOT NULL) "
        f"FROM ({sql}) GROUP BY ALL {AS_PLANNED}",
        **parameters,
        now=now,
    )
    return [Tally(*row) for row in rows]


def _allowed_ms(tool: Tool) -> list[int]:
    """From the first request to the deadline, for each day of the week that it may come on."""
    days = (_A_MONDAY + timedelta(days=n) for n in range(7))
    return [(tool.deadline.after(day) - day) // timedelta(milliseconds=1) for day in days]
