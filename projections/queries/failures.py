"""Finds the undos that failed within a span of the decisions topic and are still unresolved."""

from typing import NamedTuple, cast

from amends.domain.offsets import Span
from amends.domain.undo.decisions import ANNOTATION_EVENTS, Decision
from amends.domain.undo.entries import read_entry
from amends.projections.clickhouse.database import Database

_FAILS_IN_SPAN = (
    "state IN ('failed', 'unknown') AND offset >= {start:UInt64} AND offset < {end:UInt64}"
)
_COUNTED = f"""
SELECT key, seq, offset, state, body FROM decisions
WHERE (tenant_id, action_id) IN (SELECT tenant_id, action_id FROM decisions WHERE {_FAILS_IN_SPAN})
ORDER BY offset LIMIT 1 BY key, seq
"""
_LAST_DECISIONS = f"""
SELECT offset, state, body FROM ({_COUNTED})
WHERE JSONExtractString(body, 'event') NOT IN {ANNOTATION_EVENTS} ORDER BY seq DESC LIMIT 1 BY key
"""
# The condition stays outside the subqueries, or an earlier decision could be taken for the last.
_UNRESOLVED = f"""
SELECT countIf(state = 'failed') OVER (), countIf(state = 'unknown') OVER (), body
FROM ({_LAST_DECISIONS}) WHERE {_FAILS_IN_SPAN} ORDER BY offset LIMIT {{listed:UInt32}}
"""


class Failures(NamedTuple):
    states: dict[str, int]
    first: list[Decision]


async def find_unresolved(database: Database, span: Span, listed: int) -> Failures | None:
    """Count them, and load the first few. An undo that failed again later counts in that span."""
    rows = await database.rows(_UNRESOLVED, start=span.start, end=span.end, listed=listed)
    if not rows:
        return None
    failed, unknown, _ = rows[0]
    first = [cast(Decision, read_entry(body)) for *_, body in rows]
    return Failures({"failed": failed, "unknown": unknown}, first)
