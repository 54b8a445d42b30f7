"""Release 0.1.0's SQL for merging reports, plus target lists. Tests compare `fold.py` with it."""

import json
from datetime import datetime
from decimal import Decimal

from amends.domain.actions.action import (
    AUTHOR_FIELDS,
    EVENT_FIELDS,
    Action,
    ToolRun,
    fold_runs,
    receive_time_of,
)
from amends.domain.events.models import OBJECT_FIELDS, STATUSES
from amends.domain.values import exact_json

_PLACE = "bitAnd(rank, bitShiftLeft(toUInt128(1), 112) - 1)"
# A replay that fails does not change the status of an earlier run.
_FAILED = STATUSES.index("failed") + 1
_SOME_RUN_MAY_BE_IN_EFFECT = (
    f"max(reach) = {_FAILED} AND NOT max(reach = {_FAILED} AND amends_attempt IS NULL) AND "
    f"uniqUpTo(20)(amends_attempt) > least(20, uniqUpToIf(20)(amends_attempt, reach = {_FAILED}))"
)
_REACH = (
    f"if({_SOME_RUN_MAY_BE_IN_EFFECT}, greatest(1, maxIf(reach, reach < {_FAILED})), max(reach))"
)
_RUN = "ifNull(cityHash64(amends_attempt), 0)"  # Reports that name no run are one run.
_FAILED_RUNS = f"groupUniqArrayIf({_RUN}, reach = {_FAILED})"
_COMMITTED_RUNS = f"groupUniqArrayIf({_RUN}, reach > {_FAILED})"
_IS_FROM_THE_FUTURE = "dated AND ts > received + INTERVAL 60 SECOND"


def _of_first_run(name):
    """Return SQL for a field's value in the earliest run that has one. Failed runs come last."""
    rows = f"groupArrayIf(({_RUN}, is_proposal, ts, rank, {name}), {name} IS NOT NULL)"
    has_failed = f"has({_FAILED_RUNS}, r.1) AND NOT has({_COMMITTED_RUNS}, r.1)"
    earliest_first = f"r -> ({has_failed}, r.2, r.3, {_PLACE.replace('rank', 'r.4')})"
    first = f"arrayWithConstant(length({rows}), arraySort({earliest_first}, {rows})[1].1)"
    return f"arraySort((r, run) -> (r.1 = run, r.4), {rows}, {first})[-1].5"


_COLUMNS = {
    # The value in the highest-ranking row that has one, because argMax skips NULL.
    **{name: f"argMax({name}, rank)" for name in (*EVENT_FIELDS, "undoes_ref", "window_seconds")},
    **{name: _of_first_run(name) for name in (*AUTHOR_FIELDS, "prior_state")},
    # Once any report has a list, the targets of all reports add up, the highest-ranking first.
    "target_list": (
        "if(max(notEmpty(target_list)), arrayDistinct(arrayFlatten(arrayReverseSort("
        "groupArray((rank, if(empty(target_list), [target], target_list)))).2)), [])"
    ),
    "tool": "argMaxIf(tool, rank, NOT is_update)",
    "ts": "if(max(dated), minIf(ts, dated), minIf(ts, NOT is_update))",
    "status": f"{list(STATUSES)}[{_REACH}]",
    "observed_by": "arraySort(groupUniqArrayArray(observed_by))",
    "caused_by": "argMaxIf(caused_by, rank, notEmpty(caused_by))",
    "place": f"minIf({_PLACE}, NOT is_update)",
    "committed_place": f"minIfOrNull({_PLACE}, status = 'committed')",
    "was_uncommitted": "toBool(max(reach BETWEEN 1 AND 4))",
    "only_proposed": "toBool(min(is_proposal OR is_update))",
    "runs": (
        f"arraySort(r -> r.1, groupArrayIf((rank, (amends_attempt, ts, {_PLACE}, status, "
        f"amends_took_key, idempotency_key, external_ref, {', '.join(AUTHOR_FIELDS)})), "
        "amends_attempt IS NOT NULL)).2"
    ),
    "tools": "uniqExactIf(tool, NOT is_update)",
    "all_args": "groupUniqArray(args)",
    "all_other": "arraySort(groupUniqArrayIf((rank, other), other IS NOT NULL)).2",
    "times": (
        "arrayConcat(groupArrayIf(ts, dated), "
        f"groupArrayIf(toDateTime64(received, 6, 'UTC'), {_IS_FROM_THE_FUTURE}))"
    ),
}
_DERIVED = {
    "reversibility": (
        "coalesce(reversibility_, multiIf(class_ <= 1, 'reversible', "
        "class_ <= 3, 'compensable', class_ <= 5, 'irreversible', NULL))"
    ),
    "window_until": (
        "coalesce(window_until_, addMilliseconds(ts_, toInt64(1000 * window_seconds_)))"
    ),
    "pivot": "ifNull(pivot_, false)",
}
_QUERY = f"""
SELECT {", ".join(_DERIVED.get(name, f"{name}_") for name in _COLUMNS)}
FROM (
    SELECT {", ".join(f"{sql} AS {name}_" for name, sql in _COLUMNS.items())}
    FROM reports GROUP BY key HAVING NOT min(is_update)
)
SETTINGS date_time_output_format = 'iso', output_format_json_quote_64bit_integers = 0
"""


async def actions(database):
    """Return each action by its key, with the times at which a time window finds it."""
    lines = await database.json_lines(_QUERY)
    found = [_action(dict(zip(_COLUMNS, json.loads(line), strict=True))) for line in lines]
    return {action.key: (action, times) for action, times in found}


def _action(row):
    readers = {
        **dict.fromkeys(("ts", "window_until"), datetime.fromisoformat),
        **dict.fromkeys(("observed_by", "caused_by"), tuple),
        **dict.fromkeys(OBJECT_FIELDS, exact_json.loads),
        "amount": Decimal,
        "runs": lambda runs: fold_runs(map(_run, runs)),
    }
    row |= {name: read(row[name]) for name, read in readers.items() if row[name] is not None}
    times = {row["ts"], *map(datetime.fromisoformat, row.pop("times"))}
    meanings = {exact_json.comparison_key(exact_json.loads(args)) for args in row.pop("all_args")}
    row["conflicts"] = ("tool",) * (row.pop("tools") > 1) + ("args",) * (len(meanings) > 1)
    parts = map(exact_json.loads, row.pop("all_other"))
    row["other"] = {name: value for part in parts for name, value in part.items()}
    row["target"] = row.pop("target_list") or row["target"]
    row["class_"] = row.pop("class")
    del row["window_seconds"]
    return Action.from_values(**row), times


def _run(row):
    attempt, ts, place, status, *rest = row
    times = datetime.fromisoformat(ts), receive_time_of(place), receive_time_of(place)
    return ToolRun(attempt, *times, status, status == "started", place, *rest)
