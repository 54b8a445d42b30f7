"""Reads decisions: the ones that stand, and an action's history."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import cast

from amends.ledger.actions import Key
from amends.ledger.decisions import CLOSED, Decision, State, Undos
from amends.ledger.entries import read_entry
from amends.projections import fold, picks, statements
from amends.projections.database import Database

_PHASE = "JSONExtractString(body, 'run', 'phase')"
HAS_A_RUN_AHEAD = (
    f"{_PHASE} IN ('calling', 'accepted') "
    f"OR ({_PHASE} IN ('waiting', 'pausing', 'permitted') AND undo_state NOT IN {CLOSED})"
)


async def load(database: Database, keys: Iterable[Key]) -> Undos:
    sql = f"SELECT body FROM ({fold.standing(statements.IS_NAMED)})"
    return Undos([_decision(body) async for (body,) in picks.rows(database, sql, keys)])


async def in_states(database: Database, states: Collection[State]) -> Undos:
    wanted = "{states:Array(String)}"
    ever = f"key IN (SELECT key FROM decisions WHERE state IN {wanted})"
    sql = f"SELECT body FROM ({fold.standing(ever)}) WHERE undo_state IN {wanted}"
    return _undos(body for (body,) in await database.rows(sql, states=list(states)))


async def to_follow(database: Database) -> list[Key]:
    """The undos that are to be checked again, and those that a provider has not confirmed."""
    wanted = "reason = 'not_confirmed' OR JSONHas(body, 'check_at')"
    ever = f"key IN (SELECT key FROM decisions WHERE {wanted})"
    sql = f"SELECT body FROM ({fold.standing(ever)}) WHERE {wanted}"
    return [_decision(body).key for (body,) in await database.rows(sql)]


async def with_runs(database: Database) -> Undos:
    """The proposals that have yet to run, or whose run has no outcome yet."""
    ever = """key IN (SELECT key FROM decisions WHERE body LIKE '%"run":{%')"""
    sql = f"SELECT body FROM ({fold.standing(ever)}) WHERE {HAS_A_RUN_AHEAD}"
    return _undos(body for (body,) in await database.rows(sql))


async def taken_up_by(database: Database, request_id: str, keys: Iterable[Key]) -> set[Key]:
    """Those of the actions for which a request has counted."""
    sql = (
        "SELECT DISTINCT tenant_id, action_id FROM (SELECT * FROM decisions "
        f"WHERE {statements.IS_NAMED} ORDER BY offset LIMIT 1 BY key, seq) "
        "WHERE JSONExtractString(body, 'request', 'id') = {id:String} "
        "OR JSONExtractString(body, 'run', 'verdict', 'id') = {id:String}"
    )
    return {Key(*row) async for row in picks.rows(database, sql, keys, id=request_id)}


async def history(database: Database, key: Key) -> list[tuple[datetime, Decision]]:
    """The decisions that counted, oldest first, each with when the log received it."""
    rows = await database.rows(
        f"SELECT received, body FROM decisions WHERE {statements.IS_NAMED} "
        "ORDER BY seq, offset LIMIT 1 BY seq",
        pairs=[tuple(key)],
    )
    return [(received, _decision(body)) for received, body in rows]


def _decision(body: str) -> Decision:
    return cast(Decision, read_entry(body))


def _undos(bodies: Iterable[str]) -> Undos:
    return Undos(map(_decision, bodies))
