"""The blast radius: a selection's actions, calls, tenants, open money and all money, in groups.

SQL sums the money, except for the few actions whose amount may not count exactly once: those with
several runs or with possible duplicates. Python sums those with the function that plans use.
"""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from amends.domain.actions.action import Key
from amends.domain.actions.effects import amount_at_stake
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.events.models import class_rank
from amends.domain.undo.plans import sum_by_currency
from amends.domain.values.money import EXACT, NO_CURRENCY, format_totals
from amends.projections.clickhouse.database import Database
from amends.projections.queries import actions
from amends.projections.sql import id_lists, selections, statements
from amends.projections.sql.groupings import Groupings
from amends.projections.sql.selections import Scope
from amends.projections.sql.statements import IS_WRITE, NO_TUNING

_CLASSES = ("0", "1", "2", "3", "4", "5", "null")  # Unclassified may be anything, so it is highest.

# A write that took or held money, undone or not. A withdrawn proposal never reached a provider.
_MOVES_MONEY = f"""amount IS NOT NULL AND (open OR (
    {IS_WRITE} AND status NOT IN ('failed', 'lapsed')
    AND NOT (only_proposed AND status = 'held')
))"""

# The inner query counts each row once, by group, class and currency, and reads no per-row text. The
# outer query merges those few results, once for each group and once for the total.
_QUERY = """
SELECT
    is_total,
    if(is_total, defaultValueOfArgumentType(groups), groups) AS fields,
    sum(actions),
    uniqExactMerge(calls),
    sum(open_ones),
    sumMapIf([ifNull(currency, '{no_currency}')], [open_total], open_summed > 0),
    sumMapIf([ifNull(currency, '{no_currency}')], [total], summed > 0),
    groupArrayArray(set_aside),
    uniqExactMergeIf(tenants, is_total),
    [{calls_above_class}],
    length(groupArrayArrayIf(effects, is_total) AS all_effects) > arrayUniq(all_effects)
        AND (has(groupArrayArrayIf(refs, is_total) AS all_refs, 0)
            OR length(all_refs) > arrayUniq(all_refs))
FROM
(
    WITH {moves_money} AS moves_money,
        moves_money AND (has_several_runs OR {may_be_duplicate}) AS is_set_aside,
        moves_money AND NOT is_set_aside AS is_summed
    SELECT
        {groups} AS groups,
        ifNull(class, 6) AS height,
        currency,
        count() AS actions,
        countIf(open) AS open_ones,
        uniqExactState(call_hash) AS calls,
        uniqExactState(cityHash64(tenant_id)) AS tenants,
        countIf(is_summed) AS summed,
        countIf(is_summed AND open) AS open_summed,
        sumIf(toDecimal256(amount_value, 18), is_summed) AS total,
        sumIf(toDecimal256(amount_value, 18), is_summed AND open) AS open_total,
        groupArrayIf((minute, key, open), is_set_aside) AS set_aside,
        groupArrayIf(effect_hash, moves_money AND effect_hash != 0) AS effects,
        groupArrayIf(ref_hash, moves_money AND effect_hash != 0) AS refs
    FROM actions FINAL
    WHERE {selection}
    GROUP BY groups, height, currency
)
ARRAY JOIN [false, true] AS is_total
GROUP BY is_total, fields
{settings}
"""

# The keys and refs that a selected action shares with any other action. That action may be outside
# the selection and still join two selected actions into one effect. FINAL is not needed, because an
# outdated row can only add candidates.
_TERMS = ", ".join(statements.term(k, "tenant_id", statements.COLUMN_OF[k]) for k in ("key", "ref"))
_SHARED_TERMS = f"""
SELECT term FROM action_lookups
WHERE kind IN ('key', 'ref') AND term IN (
    SELECT arrayJoin(groupArrayArray([{_TERMS}])) FROM actions
    WHERE {{selection}} AND {_MOVES_MONEY} AND effect_hash != 0
    GROUP BY effect_hash HAVING min(key) != max(key)
)
GROUP BY kind, term HAVING min(action) != max(action)
"""
_IDS = f"""
SELECT toString(key), tenant_id, action_id FROM actions WHERE (minute, key) IN (
    SELECT toUInt32(tenant), toUInt128(name) FROM ({statements.PAIRS})
)"""


class _Money(TypedDict):
    amounts: dict[str, str]  # The money in open actions, by currency.
    moved: dict[str, str]  # The money in all writes, whether they are open or not.


class Radius(_Money):
    actions: int
    calls: int
    tenants: int
    open: int
    groups: list[dict[str, Any]]
    calls_by_class: dict[str, int]


_Sums = tuple[Sequence[str], Sequence[Decimal]]  # Currencies, and their totals.
_SetAside = Sequence[tuple[int, int, bool]]  # The minute, key and `open` of each action not summed.


class _Row(NamedTuple):
    is_total: bool = True
    group: Sequence[Any] = ()
    actions: int = 0
    calls: int = 0
    open: int = 0
    open_sums: _Sums = ((), ())
    sums: _Sums = ((), ())
    set_aside: _SetAside = ()
    tenants: int = 0
    calls_above_class: Sequence[int] = (0,) * (len(_CLASSES) - 1)
    # Whether two actions with amounts have equal args, and not every action has a distinct ref.
    may_share_an_amount: bool = False


async def blast_radius(database: Database, scope: Scope, by: Sequence[str]) -> Radius:
    grouped = Groupings(by)
    selection, parameters = await selections.condition(database, scope)
    query = partial(
        _QUERY.format,
        selection=selection,
        groups=grouped.as_sql(parameters),
        settings=NO_TUNING,
        moves_money=_MOVES_MONEY,
        no_currency=NO_CURRENCY,
        calls_above_class=", ".join(
            f"uniqExactMergeIf(calls, is_total AND height > {n})" for n in range(len(_CLASSES) - 1)
        ),
    )
    rows = [_Row(*row) for row in await database.rows(query(may_be_duplicate=0), **parameters)]
    shared = _SHARED_TERMS.format(selection=selection)
    if any(row.may_share_an_amount for row in rows) and await database.rows(
        f"{shared} LIMIT 1 {NO_TUNING}", **parameters
    ):
        is_shared = f"arrayExists(each -> ifNull(each IN ({shared}), 0), [{_TERMS}])"
        answer = await database.rows(query(may_be_duplicate=is_shared), **parameters)
        rows = [_Row(*row) for row in answer]

    total = next((row for row in rows if row.is_total), _Row())
    money = await _load_totaller(database, scope.catalog, total.set_aside)
    groups = [
        grouped.values(row.group)
        | {"actions": row.actions, "calls": row.calls, "open": row.open, **money(row)}
        for row in rows
        if not row.is_total
    ]
    groups.sort(key=lambda group: _sort_key(group, by))

    if grouped.may_overlap:
        return await blast_radius(database, scope, ()) | {"groups": groups}

    from_class = [total.calls, *total.calls_above_class]
    exactly = (here - above for here, above in zip(from_class, [*from_class[1:], 0], strict=True))
    by_class = {name: n for name, n in reversed(list(zip(_CLASSES, exactly, strict=True))) if n}
    return {
        "actions": total.actions,
        "calls": total.calls,
        "tenants": total.tenants,
        "open": total.open,
        **money(total),
        "groups": groups,
        "calls_by_class": by_class,
    }


async def _load_totaller(
    database: Database, catalog: Catalog, set_aside: _SetAside
) -> Callable[[_Row], _Money]:
    """Load the actions that SQL set aside, and return a function that adds them to a row's sums."""
    sort_keys = ((str(minute), str(key)) for minute, key, _ in set_aside)
    ids = {int(key): Key(*pair) async for key, *pair in id_lists.rows(database, _IDS, sort_keys)}
    loaded = await actions.load(database, ids.values())
    with_duplicates = await actions.add_duplicates(database, loaded.values())
    related = RelatedActions(with_duplicates.values(), None, catalog)

    def add(sums: _Sums, others: Iterable[int]) -> dict[str, str]:
        totals = dict(zip(*sums, strict=True))
        keys = [ids[key] for key in others if key in ids]
        for currency, amount in sum_by_currency(
            keys, related, partial(amount_at_stake, catalog)
        ).items():
            totals[currency] = EXACT.add(totals.get(currency, Decimal(0)), Decimal(amount))
        return format_totals(totals.items())

    return lambda row: _Money(
        amounts=add(row.open_sums, (key for _, key, is_open in row.set_aside if is_open)),
        moved=add(row.sums, (key for _, key, _ in row.set_aside)),
    )


def _sort_key(group: dict[str, Any], by: Sequence[str]) -> tuple[Any, ...]:
    return -class_rank(group.get("class")), -group["actions"], [str(group[name]) for name in by]
