"""Runs the usage checks of `amends check`, each as one query over the whole ledger."""

from amends.domain import bounds
from amends.domain.catalog import findings
from amends.projections.clickhouse.database import Database
from amends.projections.sql import statements
from amends.projections.sql.statements import ARRIVED, IS_WRITE, NO_TUNING

# Grouping by action or by call grows with the ledger, so above this size it spills to disk.
_SETTINGS = f"{NO_TUNING}, max_bytes_before_external_group_by = {256 * bounds.MB}"

_STEPS = "actions FINAL WHERE call_hash IN (SELECT call_hash FROM actions FINAL WHERE pivot)"
# (ts, place) as one number, since minMap takes no tuples.
_ORDER = "bitShiftLeft(toInt256(toUnixTimestamp64Micro(ts)), 112) + toInt256(place)"
# These steps could run before the pivot. An undo or a second pivot has to come later.
_CAN_BE_MOVED = f"""{IS_WRITE} AND reversibility IN ('reversible', 'compensable')
    AND NOT pivot AND undoes IS NULL AND undoes_ref IS NULL"""
_EARLY_PIVOTS = f"""
SELECT first.1 AS tool, last.1 AS later_tool, count() AS calls,
    untuple(argMax((tenant_id, call_id), last.2))
FROM (
    SELECT tenant_id, call_id,
        minMapIf([name], [position], is_pivot) AS pivots,
        maxMapIf([name], [position], NOT is_pivot) AS steps
    FROM (
        SELECT tenant_id, call_id, toString(tool) AS name, {_ORDER} AS position,
            pivot AND status = 'committed' AS is_pivot
        FROM {_STEPS} AND (is_pivot OR ({_CAN_BE_MOVED}))
    ) GROUP BY tenant_id, call_id
)
ARRAY JOIN arrayZip(pivots.1, pivots.2) AS first
ARRAY JOIN arrayZip(steps.1, steps.2) AS last
WHERE first.2 < last.2 GROUP BY tool, later_tool ORDER BY calls DESC, tool, later_tool
"""

# Money is refunded rather than restored, and an unclassified action may be anything. So those count
# only if they name a target.
_NO_PRIOR_STATE = f"""
SELECT tool, countIf(prior_state IS NULL) AS lacking, count()
FROM actions FINAL
WHERE {ARRIVED} AND status NOT IN ('failed', 'lapsed') AND (class IN (1, 2) OR (
    ifNull(class, 3) = 3 AND target IS NOT NULL AND ifNull(reversibility, '') != 'irreversible'))
GROUP BY tool HAVING lacking > 0 ORDER BY lacking DESC, tool
"""

# Search all decisions, because a verdict replaces the request in the current one. Only a request,
# an approval or a retry leads to `requested`; an orphan or a reported undo never has that state.
_ASKED_FOR = statements.counted_decisions(
    "state = 'requested' AND NOT JSONExtractBool(body, 'request', 'review')"
)
_REGRETTED = f"""
SELECT tool,
    countIf(undo_state != 'cancelled' AND key IN (SELECT key FROM ({_ASKED_FOR}))) AS asked, count()
FROM actions FINAL
WHERE status = 'committed' AND (class >= 4 OR reversibility = 'irreversible')
GROUP BY tool HAVING asked >= {findings.MIN_UNDO_REQUESTS} ORDER BY asked DESC, tool
"""

_QUERIES: dict[type[findings.UsageCheck], str] = {
    findings.EarlyPivot: _EARLY_PIVOTS,
    findings.NoPriorState: _NO_PRIOR_STATE,
    findings.OftenRegretted: _REGRETTED,
}


async def find(database: Database) -> list[findings.UsageCheck]:
    """Return the findings, with the most frequent first within each kind."""
    return [
        kind(*row)
        for kind, query in _QUERIES.items()
        for row in await database.rows(f"{query} {_SETTINGS}")
    ]
