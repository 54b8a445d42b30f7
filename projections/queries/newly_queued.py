"""Finds what entered the review queue within a span of the decisions topic, and is still there."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from amends.domain.actions.selection import EVERYTHING
from amends.domain.catalog.model import Catalog
from amends.domain.offsets import Span
from amends.domain.undo.decisions import ANNOTATION_EVENTS, Decision, State
from amends.domain.undo.entries import read_entry
from amends.projections.clickhouse.database import Database
from amends.projections.queries import decided_actions
from amends.projections.sql.selections import Scope
from amends.projections.sql.statements import NO_TUNING

_IN_SPAN = "state IN {states:Array(String)} AND offset >= {start:UInt64} AND offset < {end:UInt64}"
_COUNTED = f"""
SELECT key, seq, offset, state, JSONExtractString(body, 'event') AS event FROM decisions
WHERE (tenant_id, action_id) IN (SELECT tenant_id, action_id FROM decisions WHERE {_IN_SPAN})
ORDER BY offset LIMIT 1 BY key, seq
"""
_LAST_DECISIONS = f"""
SELECT key, offset, state FROM ({_COUNTED})
WHERE event NOT IN {ANNOTATION_EVENTS} ORDER BY seq DESC LIMIT 1 BY key
"""
# The condition stays outside the subqueries, or an earlier decision could be taken for the last.
_UNRESOLVED = f"({_LAST_DECISIONS}) WHERE {_IN_SPAN}"
_BODIES = """
SELECT body FROM decisions WHERE offset IN {offsets:Array(UInt64)} ORDER BY offset LIMIT 1 BY offset
"""


class NewlyQueued(NamedTuple):
    states: dict[str, int]
    owners: dict[str | None, int]  # The owner with the most comes first.
    first: list[Decision]


async def find(
    database: Database, catalog: Catalog, span: Span, states: Sequence[State], listed: int
) -> NewlyQueued | None:
    """Count them, and load the first few. One that entered again later counts in that span."""
    given = {"states": list(states), "start": span.start, "end": span.end}
    rows = await database.rows(
        f"SELECT state, count(), groupArraySorted({listed})(offset) FROM {_UNRESOLVED} GROUP BY 1",
        **given,
    )
    if not rows:
        return None
    offsets = sorted(offset for *_, earliest in rows for offset in earliest)[:listed]
    bodies = await database.rows(_BODIES, offsets=offsets)
    decided, parameters = await decided_actions.select_sql(database, Scope(EVERYTHING), catalog)
    owners = await database.rows(
        f"SELECT owner, count() AS n FROM ({decided} AND key IN (SELECT key FROM {_UNRESOLVED})) "
        f"GROUP BY owner ORDER BY n DESC, owner {NO_TUNING}",
        **parameters,
        **given,
    )
    return NewlyQueued(
        dict.fromkeys(states, 0) | {state: count for state, count, _ in rows},
        {row[0]: row[1] for row in owners},
        [cast(Decision, read_entry(body)) for (body,) in bodies],
    )
