"""Reads whole actions, and finds the actions around them."""

from collections.abc import Collection, Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any

from amends.ledger import exact_json
from amends.ledger.actions import EVENT_FIELDS, Action, Key
from amends.ledger.events import OBJECT_FIELDS
from amends.ledger.scene import Graph, Scene
from amends.projections import fold, links, statements
from amends.projections.database import Database

_COLUMNS = [
    *EVENT_FIELDS,
    *("undoes_ref", "place", "committed_place", "was_uncommitted"),
    *("tools", "all_args", "all_other"),
]
_COLUMN_OF = {
    "call": "call_id",
    "target": "target",
    "supersedes": "supersedes",
    "undoes": "undoes",
    "key": "idempotency_key",
    "ref": "external_ref",
}


async def load(database: Database, keys: Iterable[Key]) -> dict[Key, Action]:
    """The actions that have arrived. Keys in order of time are read the fastest."""
    sql = fold.named_actions(_COLUMNS, statements.reports_of())
    found = {}
    for part in statements.in_parts(keys):
        for record in await database.records(sql, **part):
            action = _action(record)
            found[action.key] = action
    return found


async def named(database: Database, action_ids: Iterable[str]) -> set[Key]:
    """The actions with these ids in any tenant, and those that are only awaited."""
    names = f"SELECT name FROM ({statements.PAIRS})"
    reported = statements.looked_up("id", f"SELECT cityHash64(name) FROM ({names})")
    sql = (
        f"SELECT tenant_id, action_id FROM reports WHERE {reported} AND action_id IN ({names}) "
        f"AND NOT is_update UNION DISTINCT "
        f"SELECT tenant_id, action_id FROM decisions WHERE action_id IN ({names})"
    )
    parts = statements.in_parts(("", name) for name in action_ids)
    return {Key(*row) for part in parts for row in await database.rows(sql, **part)}


async def sharing(
    database: Database, kind: str, values: Iterable[tuple[str, str | None]]
) -> list[Key]:
    """The actions that some report gives one of these calls, targets, refs or the like."""
    terms = f"SELECT cityHash64(tenant, name) FROM ({statements.PAIRS})"
    sql = (
        "SELECT DISTINCT tenant_id, action_id FROM reports "
        f"WHERE {statements.looked_up(kind, terms)} "
        f"AND (tenant_id, ifNull({_COLUMN_OF[kind]}, '')) IN ({statements.PAIRS})"
    )
    parts = statements.in_parts(dict.fromkeys((tenant, name) for tenant, name in values if name))
    return [Key(*row) for part in parts for row in await database.rows(sql, **part)]


async def twins(database: Database, actions: Collection[Action]) -> dict[Key, Action]:
    """The actions, and all that may be the same effect: a twin by key may have a twin by ref."""
    found = {action.key: action for action in actions}
    while actions:
        keys = await _sharing_with(database, actions, "key", "ref")
        new = await load(database, [key for key in keys if key not in found])
        found |= new
        actions = new.values()
    return found


async def scene_of(database: Database, keys: Collection[Key]) -> Scene:
    """The actions, with all that the rules of undo may ask about them."""
    subjects = await load(database, keys)
    writes = await twins(database, [action for action in subjects.values() if action.has_effect])
    dependants = await links.walk(database, writes)
    around = [
        *(key for below in dependants.values() for key in below),
        *await sharing(database, "supersedes", writes),
        *await sharing(database, "undoes", writes),
        *await _sharing_with(database, writes.values(), "call", "target"),
    ]
    found = subjects | writes
    found |= await load(database, [key for key in dict.fromkeys(around) if key not in found])
    return await with_undone(database, found, dependants)


async def with_undone(database: Database, actions: dict[Key, Action], dependants: Graph) -> Scene:
    """A scene of the actions, and of those that they say they undid by `external_ref`."""
    refs = [(action.tenant_id, action.undoes_ref) for action in actions.values()]
    missing = [key for key in await sharing(database, "ref", refs) if key not in actions]
    return Scene((actions | await load(database, missing)).values(), dependants)


async def reports(database: Database, key: Key) -> list[tuple[datetime, bool, str | None]]:
    """When each report of an action was received, whether it is an update, and its status."""
    rows = await database.rows(
        "SELECT DISTINCT received, is_update, status, source, offset FROM reports "
        f"WHERE {statements.reports_of()} ORDER BY received, source, offset",
        pairs=[tuple(key)],
    )
    return [(row[0], row[1], row[2]) for row in rows]


async def _sharing_with(database: Database, actions: Collection[Action], *kinds: str) -> list[Key]:
    keys = []
    for kind in kinds:
        values = [(action.tenant_id, getattr(action, _COLUMN_OF[kind])) for action in actions]
        keys += await sharing(database, kind, values)
    return list(dict.fromkeys(keys))


def _action(record: dict[str, Any]) -> Action:
    for name in OBJECT_FIELDS:
        record[name] = record[name] and exact_json.loads(record[name])
    all_args = record.pop("all_args")
    meanings = {exact_json.meaning(exact_json.loads(args)) for args in all_args if all_args[1:]}
    disagree = {"tool": record.pop("tools") > 1, "args": len(meanings) > 1}
    other = {
        name: value
        for text in record.pop("all_other")
        for name, value in exact_json.loads(text).items()
    }
    record["class_"] = record.pop("class")
    record["amount"] = record["amount"] and Decimal(record["amount"])
    record["observed_by"] = tuple(record["observed_by"])
    record["caused_by"] = tuple(record["caused_by"])
    conflicts = tuple(name for name, differs in disagree.items() if differs)
    return Action(**record, other=other, conflicts=conflicts)
