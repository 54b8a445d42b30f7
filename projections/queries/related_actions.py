"""Loads actions from ClickHouse together with the related actions that the undo rules read."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from operator import attrgetter

from amends.domain.actions.action import Action, Key
from amends.domain.actions.clocks import was_reported_live
from amends.domain.actions.related import Graph, RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.erasure.pseudonyms import pseudonym
from amends.domain.undo.decisions import PENDING, Undos
from amends.domain.values import exact_json
from amends.domain.values.times import EPOCH
from amends.projections.clickhouse.database import Database
from amends.projections.queries import actions, links, recipients, undos
from amends.projections.sinks.action_rows import minute_of
from amends.projections.sql import id_lists, statements
from amends.projections.sql.statements import IS_WRITE, NO_TUNING, PAIRS

Target = tuple[str, str]  # A tenant and a target's pseudonym.

_ALL = 2**40
_AFFECTS_OTHERS = "pivot OR coalesce(supersedes, undoes, undoes_ref) IS NOT NULL"
_MAY_BLOCK = (
    f"undo_state IN {(*PENDING, 'failed', 'unknown')} OR reason IN ('held_back', 'superseded')"
)

# The values that an action may share with others: each kind, with its term in `action_lookups`.
_TERMS = {
    kind: statements.term(kind, "tenant_id", column)
    for kind, column in statements.COLUMN_OF.items()
}
_ID_TERM = statements.term("undoes", "tenant_id", "action_id")
_IS_ASKED = f"key IN (SELECT {statements.key_sql('tenant', 'name')} FROM ({PAIRS}))"


# Targets are compared by their pseudonyms, which is all that an erased write has of them.
_PSEUDONYMS = f"arrayMap(one -> {statements.pseudonym_sql('one')}, targets)"


def _with_terms(terms: Mapping[str, str], targets: str, rows: str) -> str:
    """Add the terms of the targets, of which an action may have any number."""
    kinds = f"arrayConcat({list(terms)}, arrayMap(each -> 'target', {targets}))"
    on_targets = f"arrayMap(each -> {statements.term('target', 'tenant_id', 'each')}, {targets})"
    found = f"arrayConcat([{', '.join(terms.values())}], {on_targets})"
    joined = f"ARRAY JOIN {kinds} AS kind, {found} AS found"
    return f"FROM actions FINAL {joined} WHERE {rows} AND found IS NOT NULL"


# The terms that relate another action to the given ones, and then the terms of the candidates.
_WANTED_TERMS = "SELECT tenant_id, action_id, kind, assumeNotNull(found) AS term " + _with_terms(
    _TERMS | {"supersedes": _ID_TERM, "undoes": _ID_TERM},
    f"arrayConcat(targets, {_PSEUDONYMS})",
    "minute BETWEEN {first:UInt32} AND {last:UInt32} "
    f"AND intDiv(minute, 60) IN {{hours:Array(UInt32)}} AND {_IS_ASKED}",
)
_POINTERS = f"SELECT minute FROM action_lookups WHERE term IN (SELECT term FROM ({_WANTED_TERMS}))"
_NEARBY_TERMS = "SELECT assumeNotNull(found) AS term " + _with_terms(
    _TERMS | {"call": f"if({_AFFECTS_OTHERS}, {_TERMS['call']}, NULL)"},
    _PSEUDONYMS,
    f"minute IN ({_POINTERS} AND kind IN {('target', *_TERMS)})",
)
# An action always matches its own key, ref and targets, so those terms need two matches.
_HAS_RELATIVES = f"""
SELECT DISTINCT tenant_id, action_id FROM ({_WANTED_TERMS}) WHERE term IN (
    {_NEARBY_TERMS} AND term IN (SELECT term FROM ({_WANTED_TERMS}))
    GROUP BY kind, term HAVING count() > (kind IN ('key', 'ref', 'target'))
) {NO_TUNING}"""

# Each pair has a target's pseudonym, the order of the first and last given write to that target,
# the earliest place (rank in the log) of those writes, and the target.
_TARGET_RANGES = f"""
SELECT tenant, asked.1 AS name, asked.7 AS plain, (asked.2, toUInt128(asked.3)) AS first,
    (asked.4, toUInt128(asked.5)) AS last, toUInt128(asked.6) AS since
FROM (
    SELECT tenant,
        JSONExtract(name, 'Tuple(String, Int64, String, Int64, String, String, String)') AS asked
    FROM ({PAIRS})
)"""
_BOTH_NAMES = f"SELECT tenant, arrayJoin([r.name, plain]) AS name FROM ({_TARGET_RANGES}) AS r"
# Of a target's earlier writes, the rules read those that the log received later, and one more.
_WRITES = f"""
SELECT tenant, name, arraySlice(writes.2, start, end - start + 1), length(writes) > end
FROM (
    SELECT tenant, name,
        arraySort(groupArray((at, action_id, at >= first OR last_write_place > since))) AS writes,
        greatest(arrayFirstIndex(write -> write.3, writes) - 1, 1) AS start,
        toInt64(countIf(at <= last)) + {{later:Int64}} AS end
    FROM (
        SELECT tenant_id AS tenant, arrayJoin({_PSEUDONYMS}) AS name, action_id, last_write_place,
            (toUnixTimestamp64Micro(ts), place) AS at
        FROM actions FINAL
        WHERE {statements.in_minutes_of("target", _BOTH_NAMES)}
            AND {IS_WRITE} AND status NOT IN ('failed', 'lapsed')
    ) AS written
    JOIN ({_TARGET_RANGES}) AS asked USING (tenant, name)
    GROUP BY tenant, name HAVING count() > 1
) {NO_TUNING}"""
_IS_REQUESTED = "undo_state = 'requested'"
_REQUESTED_ON_TARGETS = f"""
SELECT DISTINCT tenant_id, action_id FROM actions FINAL ARRAY JOIN targets AS name
WHERE {statements.in_minutes_of("target")} AND {_IS_REQUESTED} AND (tenant_id, name) IN ({PAIRS})
{NO_TUNING}"""


class MoreWritesNeeded(Exception):
    """A rule needs more of a target's later writes than were loaded."""


class _PartialRelatedActions(RelatedActions):
    last_loaded: Mapping[Target, tuple[datetime, int]]  # For the targets with more writes.

    def add_unrelated(self, unrelated: Iterable[Action]) -> None:
        """Add actions that have no related action, and so need no indexing."""
        for action in unrelated:
            self.actions[action.key], self._effects[action.key] = action, [action]

    def later_on_target(self, action: Action, target: str) -> Iterator[Action]:
        last = self.last_loaded.get((action.tenant_id, pseudonym(target)))
        for other in super().later_on_target(action, target):
            if last and other.order > last:
                break
            yield other
        if last:
            raise MoreWritesNeeded


async def load(
    database: Database, keys: Collection[Key], catalog: Catalog
) -> tuple[RelatedActions, Undos]:
    """Load the actions, their related actions, and the current decisions of both."""
    related, states = await load_for_rulings(database, keys, catalog)
    await add_corrections(database, keys, catalog, related, states)
    return related, states


async def load_for_rulings(
    database: Database, keys: Collection[Key], catalog: Catalog, later: int | None = None
) -> tuple[RelatedActions, Undos]:
    """Load what the decision table reads. With `later`, load only that many later writes to each
    target (a rule that needs more raises), and not what the undos would wait for."""
    loaded, states = await actions.load_with_undos(database, keys)
    unrelated = await _pop_unrelated(database, loaded) if later else {}
    writes = await actions.add_duplicates(
        database, [write for write in loaded.values() if write.has_effect]
    )
    calls = [(write.tenant_id, write.call_id) for write in writes.values()]
    shared = {"supersedes": writes, "undoes": writes, "call": calls}
    only = _AFFECTS_OTHERS if later else f"{_AFFECTS_OTHERS} OR {_MAY_BLOCK}"
    neighbours, (on_targets, cut), dependants = await asyncio.gather(
        actions.keys_sharing(database, shared, only),
        _on_targets(database, writes.values(), later or _ALL),
        links.walk(database, () if later else writes),
    )
    await _fill(
        database, [*writes, *neighbours, *on_targets, *_reached(dependants)], loaded, states
    )
    related = _PartialRelatedActions(loaded.values(), dependants, catalog)
    # The order of an effect's ids decides which id a reason names. Use one order in all slices.
    for action in sorted(writes.values(), key=attrgetter("order")):
        related.with_duplicates(loaded[action.key])
    related.add_unrelated(action for key, action in unrelated.items() if key not in loaded)
    related.last_loaded = {target: loaded[key].order for target, key in cut.items()}
    return related, states


async def add_corrections(
    database: Database,
    keys: Collection[Key],
    catalog: Catalog,
    related: RelatedActions,
    states: Undos,
) -> None:
    """Add what an approval of these actions depends on: opt-outs and earlier corrections."""
    await recipients.add_opt_outs(related, keys, database, catalog)
    states |= await undos.load(
        database, filter(None, (undo.correction_leader for undo in states.values()))
    )
    states |= await recipients.load_senders(
        database, filter(None, map(related.actions.get, keys)), catalog
    )


async def descendants(
    database: Database, roots: Iterable[Key], skip: Container[Key], unwanted: Container[Key]
) -> tuple[RelatedActions, Undos]:
    """Load the roots' descendants, without walking through `skip` or loading the `unwanted`."""
    dependants, states = await links.walk(database, roots, skip=skip), Undos()
    loaded: dict[Key, Action] = {}
    await _fill(database, [k for k in _reached(dependants) if k not in unwanted], loaded, states)
    return RelatedActions(loaded.values(), dependants), states


async def requested_near(database: Database, keys: Collection[Key]) -> set[Key]:
    """Find the requested undos that may wait for these actions, in any way that the rules know."""
    given = (await actions.load(database, keys)).values()
    calls = {"call": [(action.tenant_id, action.call_id) for action in given]}
    targets = {(action.tenant_id, target) for action in given for target in action.targets}
    near = set(await actions.keys_sharing(database, calls, _IS_REQUESTED))
    near |= {Key(*row) async for row in id_lists.rows(database, _REQUESTED_ON_TARGETS, targets)}
    named = {Key(a.tenant_id, name) for a in given for name in (a.supersedes, a.undoes) if name}
    named |= _reached(await links.walk(database, keys, upward=True))
    effects = await actions.add_duplicates(database, (await actions.load(database, named)).values())
    states = await undos.load(database, effects)
    return near | {key for key, undo in states.items() if undo.state == "requested"}


def sort_key(order: tuple[datetime, int]) -> tuple[int, str]:
    """Return an action's order for SQL. Its place is text, being too large for a JSON number."""
    return (order[0] - EPOCH) // timedelta(microseconds=1), str(order[1])


def _reached(graph: Graph) -> set[Key]:
    return {key for keys in graph.values() for key in keys}


async def _fill(
    database: Database, keys: Iterable[Key], loaded: dict[Key, Action], states: Undos
) -> None:
    """Load the missing actions, and then those that any action says it undid by `external_ref`."""

    async def add(keys: Iterable[Key]) -> None:
        missing = dict.fromkeys(key for key in keys if key not in loaded)
        new, decided = await actions.load_with_undos(database, missing)
        loaded.update(new)
        for key, undo in decided.items():
            states[key] = undo

    await add(keys)
    refs = [(other.tenant_id, other.undoes_ref) for other in loaded.values() if other.undoes_ref]
    await add(await actions.keys_sharing(database, {"ref": refs}))


async def _pop_unrelated(database: Database, loaded: dict[Key, Action]) -> dict[Key, Action]:
    """Remove and return the actions whose ruling no other action can change.

    In a large plan that is most actions, and one query is faster than a search for each relation.
    """
    if not (minutes := {minute_of(action.ts) for action in loaded.values()}):
        return {}
    when = {"first": min(minutes), "last": max(minutes), "hours": list({m // 60 for m in minutes})}
    others = {Key(*row) async for row in id_lists.rows(database, _HAS_RELATIVES, loaded, **when)}
    return {key: loaded.pop(key) for key in list(loaded) if key not in others}


async def _on_targets(
    database: Database, writes: Iterable[Action], later: int
) -> tuple[list[Key], dict[Target, Key]]:
    """Return the related writes to the same targets, and the last listed where more follow."""
    by_target, plain = defaultdict(list), dict[str, str]()
    for action in writes:
        for target in action.targets:
            by_target[action.tenant_id, alias := pseudonym(target)].append(action)
            if alias != target:
                plain[alias] = target
    ranges = []
    for (tenant, target), group in by_target.items():
        first, last = min(write.order for write in group), max(write.order for write in group)
        since = min(
            (write.place for write in group if was_reported_live(write)), default=2**128 - 1
        )
        bounds = *sort_key(first), *sort_key(last)
        asked = [target, *bounds, str(since), plain.get(target, target)]
        ranges.append((tenant, exact_json.as_text(asked)))
    keys: list[Key] = []
    cut: dict[Target, Key] = {}
    async for tenant, name, ids, has_more in id_lists.rows(database, _WRITES, ranges, later=later):
        keys += (Key(tenant, action_id) for action_id in ids)
        if has_more:
            cut[tenant, name] = keys[-1]
    return keys, cut
