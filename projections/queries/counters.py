"""The six counters of a fleet's health."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from string import Template
from typing import Any

from typing_extensions import TypedDict

from amends.domain.undo.decisions import QUEUED, UNDONE
from amends.domain.values.times import EPOCH
from amends.projections.clickhouse.database import Database
from amends.projections.sql.groupings import Groupings
from amends.projections.sql.selections import Scope, condition
from amends.projections.sql.statements import NO_TUNING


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


_VOLUMES = f"""
SELECT $groups AS groups, intDiv(minute, {24 * 60}) AS day, class, count(),
    countIf(undo_state IN {UNDONE})
FROM $actions GROUP BY ALL ORDER BY day, class DESC NULLS FIRST
"""
# A window ran out if it ended after the request and before the verdict (or now, if still queued). A
# failure counts each time that an undo became failed or unknown, even if it was resolved later.
_UNDO_COUNTERS = f"""
SELECT $groups AS groups,
    countIf(undo_state != 'none' AND window_until >= asked_at
        AND window_until < if(undo_state IN {QUEUED}, {{now:DateTime64(6, 'UTC')}}, verdict_at)),
    countIf(undo_state = 'orphaned'),
    quantilesExactInclusiveIf(0.5, 0.95)(
        dateDiff('millisecond', ts, decided_at) / 1000, undo_state IN {UNDONE}),
    sumMap(
        arrayMap(ms -> toMonday(fromUnixTimestamp64Milli(ms)), failed_at_ms),
        arrayMap(ms -> 1, failed_at_ms)
    )
FROM $actions AND has_decision GROUP BY groups
"""


async def count(
    database: Database, scope: Scope, by: Sequence[str], now: datetime
) -> list[tuple[dict[str, Any], Counters]]:
    """Return the counters of each group. If `by` is empty, there is exactly one group."""
    grouped = Groupings(by)
    selection, parameters = await condition(database, scope)
    parts = {"groups": grouped.as_sql(parameters), "actions": f"actions FINAL WHERE {selection}"}

    async def rows(query: str) -> Sequence[Sequence[Any]]:
        sql = Template(query).substitute(parts)
        return await database.rows(f"{sql} {NO_TUNING}", **parameters, now=now)

    by_group: defaultdict[str, Counters] = defaultdict(_zero)
    fields = {}
    totals: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for group, days, class_, number, undone in await rows(_VOLUMES):
        day, class_ = str(EPOCH.date() + timedelta(days)), "null" if class_ is None else str(class_)
        fields[repr(group)] = grouped.values(group)
        by_group[repr(group)]["actions_per_class_per_day"].setdefault(day, {})[class_] = number
        totals[repr(group), class_].update(actions=number, undone=undone)
    for (name, class_), total in sorted(totals.items(), reverse=True):
        number, undone = total["actions"], total["undone"]
        rate = UndoRate(actions=number, undone=undone, rate=round(undone / number, 6))
        by_group[name]["undo_rate_per_class"][class_] = rate
    for group, ran_out, orphans, seconds, (weeks, failures) in await rows(_UNDO_COUNTERS):
        counters = by_group[repr(group)]
        counters["windows_ran_out"], counters["orphans_awaiting_review"] = ran_out, orphans
        if any(rate["undone"] for rate in counters["undo_rate_per_class"].values()):
            median, p95 = (round(quantile, 3) for quantile in seconds)
            counters["seconds_to_undo"] = {"median": median, "p95": p95}
        counters["compensation_failures_per_week"] = dict(
            zip(map(str, weeks), failures, strict=True)
        )
    groups = [(fields[name], by_group[name]) for name in sorted(fields)]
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
