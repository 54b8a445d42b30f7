"""The blast radius: a selection's actions, calls, tenants and open money, in groups."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, TypedDict

from amends.ledger import exact_json
from amends.ledger.actions import EVENT_FIELDS
from amends.ledger.errors import Misuse, quoted
from amends.ledger.money import format_totals
from amends.ledger.selection import Selection
from amends.projections.database import Database
from amends.projections.selecting import selected

_GROUPINGS = {
    **{name: name for name in (*EVENT_FIELDS, "undo_state", "reason")},
    "hour": "toStartOfHour(ts)",
    "day": "toString(toDate(ts))",
}
_JSON_TEXT = ("args", "result", "prior_state", "new_state", "inverse", "undo")
_CLASSES = ("0", "1", "2", "3", "4", "5", "null")  # Unclassified may be anything, so it is highest.

# Reports of one effect count its amount once. They share a tool and args, and a key or a ref.
_QUERY = """
SELECT
    grouping(groups) AS is_total,
    groups,
    count(),
    uniqExact(call),
    countIf(open),
    sumMapIf([ifNull(currency, 'null')], [toDecimal256OrZero(assumeNotNull(amount), 18)], counts),
    uniqExact(tenant_id),
    [{calls_from_class}]
FROM
(
    SELECT
        tuple({groups}) AS groups,
        tenant_id, class, open, amount, currency,
        sipHash128(tenant_id, call_id) AS call,
        open AND amount IS NOT NULL AS at_stake,
        if(at_stake, sipHash128(tenant_id, tool, ifNull(args, '')), NULL) AS effect,
        at_stake
            AND (idempotency_key IS NULL OR row_number() OVER by_key = 1)
            AND (external_ref IS NULL OR row_number() OVER by_ref = 1) AS counts
    FROM ({actions})
    WINDOW
        by_key AS (PARTITION BY effect, if(at_stake, idempotency_key, NULL) ORDER BY place),
        by_ref AS (PARTITION BY effect, if(at_stake, external_ref, NULL) ORDER BY place)
)
GROUP BY GROUPING SETS ((groups), ())
"""


class Radius(TypedDict):
    actions: int
    calls: int
    tenants: int
    open: int
    amounts: dict[str, str]
    groups: list[dict[str, Any]]
    calls_by_class: dict[str, int]


async def blast_radius(database: Database, selection: Selection, by: Sequence[str]) -> Radius:
    expressions, paths = _groupings(by)
    query = await selected(database, selection)
    sql = _QUERY.format(
        groups=", ".join(expressions),
        actions=query.sql,
        calls_from_class=", ".join(
            f"uniqExactIf(call, ifNull(class, 6) >= {rank})" for rank in range(len(_CLASSES))
        ),
    )
    totals: Sequence[Any] = (0, 0, 0, ([], []), 0, [0] * len(_CLASSES))
    groups = []
    for is_total, values, *counts in await database.rows(sql, **query.parameters, **paths):
        if is_total:
            totals = counts
            continue
        fields = {name: _value(name, value) for name, value in zip(by, values, strict=True)}
        counted = dict(zip(("actions", "calls", "open"), counts, strict=False))
        groups.append(fields | counted | {"amounts": _amounts(*counts[3])})
    groups.sort(key=lambda group: _rank(group, by))

    actions, calls, open_, sums, tenants, from_class = totals
    exactly = (here - above for here, above in zip(from_class, [*from_class[1:], 0], strict=True))
    by_class = {name: n for name, n in reversed(list(zip(_CLASSES, exactly, strict=True))) if n}
    return {
        "actions": actions,
        "calls": calls,
        "tenants": tenants,
        "open": open_,
        "amounts": _amounts(*sums),
        "groups": groups,
        "calls_by_class": by_class,
    }


def _groupings(by: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    expressions, paths = [], {}
    for name in by:
        root, *path = name.split(".")
        if name in _GROUPINGS:
            expressions.append(_GROUPINGS[name])
        elif root in _JSON_TEXT and all(path):
            steps = {f"step{len(paths) + n}": step for n, step in enumerate(path)}
            paths |= steps
            holes = ", ".join(f"{{{hole}:String}}" for hole in steps)
            expressions.append(f"nullIf(JSONExtractRaw(ifNull({root}, ''), {holes}), '')")
        else:
            raise Misuse(
                f"Cannot group by {quoted(name)}. "
                "Use a field of an action, args.NAME, undo_state, hour or day."
            )
    return expressions, paths


def _value(name: str, value: Any) -> Any:
    is_json = value is not None and name.split(".")[0] in _JSON_TEXT
    return exact_json.loads(value) if is_json else value


def _amounts(currencies: Sequence[str], sums: Sequence[Decimal]) -> dict[str, str]:
    return format_totals(zip(currencies, sums, strict=True))


def _rank(group: dict[str, Any], by: Sequence[str]) -> tuple[Any, ...]:
    class_ = group.get("class")
    return -(6 if class_ is None else class_), -group["actions"], [str(group[name]) for name in by]
