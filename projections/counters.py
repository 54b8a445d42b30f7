"""The six counters of a fleet's health."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from typing_extensions import TypedDict

from amends.ledger.decisions import QUEUED, REMARKS, RUN_REASONS, UNDONE
from amends.projections.database import Database
from amends.projections.groupings import Groupings
from amends.projections.selecting import AS_PLANNED, Scope, selected


class UndoRate(TypedDict):
    actions: int
    undone: int
    rate: float


class Counters(TypedDict):
    """Classes are keyed as `"3"` and `"null"`, days and weeks by their first date in UTC."""

    actions_per_class_per_day: dict[str, dict[str, int]]
    undo_rate_per_class: dict[str, UndoRate]
    windows_ran_out: int
    compensation_failures_per_week: dict[str, int]
    orphans_awaiting_review: int
    seconds_to_undo: dict[str, float | None]  # The median and p95.


def _moment(*path: str) -> str:
    text = f"JSONExtractString(decision, {', '.join(map(repr, path))})"
    return f"parseDateTime64BestEffortOrNull({text}, 6, 'UTC')"


_VOLUMES = f"""
SELECT groups, toString(toDate(ts)) AS day, ifNull(toString(class), 'null') AS class_name,
    count(), countIf(undo_state IN {UNDONE})
FROM actions GROUP BY ALL ORDER BY day, class_name DESC
"""
# An undo waits until its verdict. A window that had ended before anyone asked does not count.
_STANDING = f"""
SELECT groups,
    countIf(window_until >= coalesce({_moment("first_asked")}, {_moment("at")})
        AND window_until < multiIf(undo_state IN {QUEUED}, {{now:DateTime64(6, 'UTC')}},
            JSONHas(decision, 'request', 'verdict'), {_moment("request", "at")}, NULL)),
    countIf(undo_state = 'orphaned'),
    quantilesExactInclusiveIf(0.5, 0.95)(
        dateDiff('millisecond', ts, ifNull({_moment("at")}, ts)) / 1000, undo_state IN {UNDONE})
FROM actions WHERE undo_state != 'none' GROUP BY groups
"""
# Each time that an undo became failed or unknown, even if it has been mended since.
_FAILURES = f"""
SELECT groups, toString(toMonday(received)) AS week, count()
FROM actions JOIN (
    SELECT key, received, state, body FROM decisions
    WHERE key IN (SELECT key FROM decisions WHERE state IN ('failed', 'unknown'))
    ORDER BY offset LIMIT 1 BY key, seq
) AS step USING key
WHERE state IN ('failed', 'unknown') AND JSONExtractString(body, 'event') NOT IN {REMARKS}
    AND JSONExtractString(body, 'reason') NOT IN {RUN_REASONS}
GROUP BY ALL ORDER BY week
"""


async def count(
    database: Database, scope: Scope, by: Sequence[str], now: datetime
) -> list[tuple[dict[str, Any], Counters]]:
    """The counters of each group. With nothing to group `by`, there is exactly one."""
    grouped = Groupings(by)
    columns = ["key", "ts", "class", "undo_state", "window_until", "decision", *grouped.columns]
    sql, parameters = await selected(database, scope, columns)
    actions = f"SELECT *, {grouped.as_sql(parameters)} AS groups FROM ({sql})"

    async def rows(query: str) -> Sequence[Sequence[Any]]:
        whole = f"WITH actions AS ({actions}) {query} {AS_PLANNED}"
        return await database.rows(whole, **parameters, now=now)

    found: defaultdict[str, Counters] = defaultdict(_zero)
    fields = {}
    totals: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for group, day, class_, number, undone in await rows(_VOLUMES):
        fields[repr(group)] = grouped.values(group)
        found[repr(group)]["actions_per_class_per_day"].setdefault(day, {})[class_] = number
        totals[repr(group), class_].update(actions=number, undone=undone)
    for (name, class_), total in sorted(totals.items(), reverse=True):
        number, undone = total["actions"], total["undone"]
        rate = UndoRate(actions=number, undone=undone, rate=round(undone / number, 6))
        found[name]["undo_rate_per_class"][class_] = rate
    for group, ran_out, orphans, seconds in await rows(_STANDING):
        counters = found[repr(group)]
        counters["windows_ran_out"], counters["orphans_awaiting_review"] = ran_out, orphans
        if any(rate["undone"] for rate in counters["undo_rate_per_class"].values()):
            median, p95 = (round(each, 3) for each in seconds)
            counters["seconds_to_undo"] = {"median": median, "p95": p95}
    for group, week, number in await rows(_FAILURES):
        found[repr(group)]["compensation_failures_per_week"][week] = number
    groups = [(fields[name], found[name]) for name in sorted(fields)]
    return groups if groups or by else [({}, _zero())]


def _zero() -> Counters:
    return {
        "actions_per_class_per_day": {},
        "undo_rate_per_class": {},
        "windows_ran_out": 0,
        "compensation_failures_per_week": {},
        "orphans_awaiting_review": 0,
        "seconds_to_undo": {"median": None, "p95": None},
    }
