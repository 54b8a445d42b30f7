"""Loads some actions with all that the rules of undo may ask about them, for people's questions."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from operator import attrgetter

from amends.domain.actions.action import Action, Key
from amends.domain.actions.clocks import log_is_witness
from amends.domain.actions.related import Graph, RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.undo.decisions import PENDING, Undos
from amends.domain.values import exact_json
from amends.domain.values.times import EPOCH
from amends.projections.clickhouse.database import Database
from amends.projections.queries import actions, links, opt_outs, sent_corrections, undos
from amends.projections.sinks.action_rows import minute_of
from amends.projections.sql import id_lists, statements
from amends.projections.sql.statements import AS_PLANNED, PAIRS

Target = tuple[str, str | None]  # With its tenant.

_ALL = 2**40
_NAMES_OTHERS = "pivot OR coalesce(supersedes, undoes, undoes_ref) IS NOT NULL"
_MAY_HOLD_UP = f"undo_state IN {(*PENDING, 'failed', 'unknown')}"

# What an action may share with others, each with its kind and its term in `action_lookups`.
_TERMS = {
    kind: statements.term(kind, "tenant_id", column)
    for kind, column in statements.COLUMN_OF.items()
}
_ITS_ID = statements.term("undoes", "tenant_id", "action_id")
_IS_ASKED = f"key IN (SELECT {statements.key_of('tenant', 'name')} FROM ({PAIRS}))"


def _with_terms(terms: Mapping[str, str], rows: str) -> str:
    joined = f"ARRAY JOIN {list(terms)} AS kind, [{', '.join(terms.values())}] AS found"
    return f"FROM actions FINAL {joined} WHERE {rows} AND found IS NOT NULL"


# The terms that the actions look for, and the terms that the actions near them have.
_SOUGHT = "SELECT tenant_id, action_id, kind, assumeNotNull(found) AS term " + _with_terms(
    _TERMS | {"supersedes": _ITS_ID, "undoes": _ITS_ID},
    "minute BETWEEN {first:UInt32} AND {last:UInt32} "
    f"AND intDiv(minute, 60) IN {{hours:Array(UInt32)}} AND {_IS_ASKED}",
)
_POINTERS = f"SELECT minute FROM action_lookups WHERE term IN (SELECT term FROM ({_SOUGHT}))"
_OFFERED = "SELECT assumeNotNull(found) AS term " + _with_terms(
    _TERMS | {"call": f"if({_NAMES_OTHERS}, {_TERMS['call']}, NULL)"},
    f"minute IN ({_POINTERS} AND kind IN {tuple(_TERMS)})",
)
# An action always finds its own key, ref and target, so those have to be found twice.
_NOT_ALONE = f"""
SELECT DISTINCT tenant_id, action_id FROM ({_SOUGHT}) WHERE term IN (
    {_OFFERED} AND term IN (SELECT term FROM ({_SOUGHT}))
    GROUP BY kind, term HAVING count() > (kind IN ('key', 'ref', 'target'))
) {AS_PLANNED}"""

# Each pair names a target, with the order of the first and the last of its writes that are asked
# about, and the earliest place in the log of those.
_ASKED = f"""
SELECT tenant, asked.1 AS name, (asked.2, toUInt128(asked.3)) AS first,
    (asked.4, toUInt128(asked.5)) AS last, toUInt128(asked.6) AS since
FROM (
    SELECT tenant, JSONExtract(name, 'Tuple(String, Int64, String, Int64, String, String)') AS asked
    FROM ({PAIRS})
)"""
# Of a target's past, the rules read the writes that the log received later, and one before those.
_WRITES = f"""
SELECT tenant, name, arraySlice(writes.2, start, end - start + 1), length(writes) > end
FROM (
    SELECT tenant, name,
        arraySort(groupArray((at, action_id, at >= first OR last_write_place > since))) AS writes,
        greatest(arrayFirstIndex(write -> write.3, writes) - 1, 1) AS start,
        toInt64(countIf(at <= last)) + {{later:Int64}} AS end
    FROM (
        SELECT tenant_id AS tenant, assumeNotNull(target) AS name, action_id, last_write_place,
            (toUnixTimestamp64Micro(ts), place) AS at
        FROM actions FINAL
        WHERE {statements.pointed_to("target", _ASKED)} AND target IS NOT NULL
            AND ifNull(class, 1) != 0 AND status NOT IN ('failed', 'lapsed')
    ) AS written
    JOIN ({_ASKED}) AS asked USING (tenant, name)
    GROUP BY tenant, name HAVING count() > 1
) {AS_PLANNED}"""


class CutShort(Exception):
    """A rule has read past the later writes to a target that were loaded."""


class _PartialRelatedActions(RelatedActions):
    last_loaded: Mapping[Target, tuple[datetime, int]]  # Of the targets that have more writes.

    def add_lone(self, lone: Iterable[Action]) -> None:
        """Actions on which no other bears, and which therefore need not be indexed."""
        for action in lone:
            self.actions[action.key], self._effects[action.key] = action, [action]

    def later_on_target(self, action: Action) -> Iterator[Action]:
        last = self.last_loaded.get((action.tenant_id, action.target))
        for other in super().later_on_target(action):
            if last and other.order > last:
                break
            yield other
        if last:
            raise CutShort


async def load(
    database: Database, keys: Collection[Key], catalog: Catalog
) -> tuple[RelatedActions, Undos]:
    """The actions and those around them, and where the undo of each stands."""
    related, states = await load_for_rulings(database, keys, catalog)
    await add_corrections(database, keys, catalog, related, states)
    return related, states


async def load_for_rulings(
    database: Database, keys: Collection[Key], catalog: Catalog, later: int | None = None
) -> tuple[RelatedActions, Undos]:
    """With `later`, it leaves out what the undos would wait for, and has only that many later
    writes to each target. A rule that needs more raises CutShort."""
    found, states = await actions.with_undos(database, keys)
    alone = await _take_lone(database, found) if later else {}
    writes = await actions.duplicates(
        database, [each for each in found.values() if each.has_effect]
    )
    calls = [(each.tenant_id, each.call_id) for each in writes.values()]
    shared = {"supersedes": writes, "undoes": writes, "call": calls}
    only = _NAMES_OTHERS if later else f"{_NAMES_OTHERS} OR {_MAY_HOLD_UP}"
    neighbours, (on_targets, cut), dependants = await asyncio.gather(
        actions.sharing(database, shared, only),
        _on_targets(database, writes.values(), later or _ALL),
        links.walk(database, () if later else writes),
    )
    await _add(database, [*writes, *neighbours, *on_targets, *_reached(dependants)], found, states)
    related = _PartialRelatedActions(found.values(), dependants, catalog)
    # The order of an effect's ids decides which of them a reason names. Fix it for every slice.
    for action in sorted(writes.values(), key=attrgetter("order")):
        related.effect(found[action.key])
    related.add_lone(action for key, action in alone.items() if key not in found)
    related.last_loaded = {target: found[key].order for target, key in cut.items()}
    return related, states


async def add_corrections(
    database: Database,
    keys: Collection[Key],
    catalog: Catalog,
    related: RelatedActions,
    states: Undos,
) -> None:
    """Add what an approval of these actions depends on: opt-outs, and the corrections so far."""
    await opt_outs.add_to(related, keys, database, catalog)
    states |= await undos.load(database, filter(None, (undo.follows for undo in states.values())))
    states |= await sent_corrections.load(
        database, filter(None, map(related.actions.get, keys)), catalog
    )


async def descendants(
    database: Database, roots: Iterable[Key], skip: Container[Key], unwanted: Container[Key]
) -> tuple[RelatedActions, Undos]:
    """What descends from the roots, except through `skip`. The `unwanted` are not loaded."""
    dependants, states = await links.walk(database, roots, skip=skip), Undos()
    found: dict[Key, Action] = {}
    await _add(database, [k for k in _reached(dependants) if k not in unwanted], found, states)
    return RelatedActions(found.values(), dependants), states


def sort_key(order: tuple[datetime, int]) -> tuple[int, str]:
    """An action's order for SQL: microseconds, and its place, which is too wide for a number."""
    return (order[0] - EPOCH) // timedelta(microseconds=1), str(order[1])


def _reached(graph: Graph) -> set[Key]:
    return {key for keys in graph.values() for key in keys}


async def _add(
    database: Database, keys: Iterable[Key], found: dict[Key, Action], states: Undos
) -> None:
    """Load the missing actions, and then those that any action says it undid by `external_ref`."""

    async def add(keys: Iterable[Key]) -> None:
        missing = dict.fromkeys(key for key in keys if key not in found)
        new, decided = await actions.with_undos(database, missing)
        found.update(new)
        for key, undo in decided.items():
            states[key] = undo

    await add(keys)
    refs = [(each.tenant_id, each.undoes_ref) for each in found.values() if each.undoes_ref]
    await add(await actions.sharing(database, {"ref": refs}))


async def _take_lone(database: Database, found: dict[Key, Action]) -> dict[Key, Action]:
    """Remove and return the actions whose ruling no other action can change.

    In a large plan those are most, and one query is quicker than a search for each relation.
    """
    if not (minutes := {minute_of(action.ts) for action in found.values()}):
        return {}
    when = {"first": min(minutes), "last": max(minutes), "hours": list({m // 60 for m in minutes})}
    others = {Key(*row) async for row in id_lists.rows(database, _NOT_ALONE, found, **when)}
    return {key: found.pop(key) for key in list(found) if key not in others}


async def _on_targets(
    database: Database, writes: Iterable[Action], later: int
) -> tuple[list[Key], dict[Target, Key]]:
    """The writes that bear on these, and for each target that has more, the last of them."""
    by_target = defaultdict(list)
    for action in writes:
        if action.target:
            by_target[action.tenant_id, action.target].append(action)
    asked = []
    for (tenant, target), own in by_target.items():
        first, last = min(each.order for each in own), max(each.order for each in own)
        since = min((each.place for each in own if log_is_witness(each)), default=2**128 - 1)
        bounds = *sort_key(first), *sort_key(last)
        asked.append((tenant, exact_json.as_text([target, *bounds, str(since)])))
    keys: list[Key] = []
    cut: dict[Target, Key] = {}
    async for tenant, name, ids, has_more in id_lists.rows(database, _WRITES, asked, later=later):
        keys += (Key(tenant, each) for each in ids)
        if has_more:
            cut[tenant, name] = keys[-1]
    return keys, cut
