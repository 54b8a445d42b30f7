"""Reads incidents: their plans and members, the controls, and the failures that trip breakers."""

from collections.abc import Collection, Iterable
from typing import cast

from amends.ledger.actions import Key
from amends.ledger.decisions import Decision
from amends.ledger.entries import Control, PlanSeal, read_entry
from amends.projections.database import Database

_INCIDENT = "JSONExtractString(body, 'request', 'incident')"
KEY = "reinterpretAsUInt128(sipHash128(tenant_id, action_id))"


def members_of(names: str) -> str:
    """A query for the actions of the incidents in a parameter."""
    return (
        "SELECT DISTINCT JSONExtractString(member, 1) AS tenant_id, "
        "JSONExtractString(member, 2) AS action_id "
        "FROM plans ARRAY JOIN JSONExtractArrayRaw(body, 'members') AS member "
        f"WHERE plan_id IN (SELECT plan_id FROM plans WHERE is_seal AND {_INCIDENT} IN {names})"
    )


_MEMBERS = members_of("{names:Array(String)}")


async def seals(database: Database, names: Collection[str] | None = None) -> list[PlanSeal]:
    """The confirmed plans of these incidents, or of all, oldest first."""
    which = "!= ''" if names is None else "IN {names:Array(String)}"
    rows = await database.rows(
        f"SELECT DISTINCT offset, body FROM plans WHERE is_seal AND {_INCIDENT} {which} ORDER BY 1",
        names=list(names or ()),
    )
    return [cast(PlanSeal, read_entry(body)) for _, body in rows]


async def members(database: Database, name: str) -> list[Key]:
    return [Key(*row) for row in await database.rows(_MEMBERS, names=[name])]


async def history(database: Database, name: str) -> Iterable[Decision]:
    """The decisions that counted about an incident's actions, in the order of the log."""
    rows = await database.rows(
        "SELECT body FROM (SELECT offset, body FROM decisions "
        f"WHERE (tenant_id, action_id) IN ({_MEMBERS}) ORDER BY offset LIMIT 1 BY key, seq)",
        names=[name],
    )
    return (cast(Decision, read_entry(body)) for (body,) in rows)


async def controls(database: Database) -> list[tuple[int, Control]]:
    rows = await database.rows("SELECT DISTINCT offset, body FROM controls ORDER BY 1")
    return [(offset, cast(Control, read_entry(body))) for offset, body in rows]


async def failures(database: Database) -> list[tuple[int, Decision]]:
    rows = await database.rows(
        "SELECT offset, body FROM decisions "
        f"WHERE state IN ('failed', 'unknown') AND {_INCIDENT} != ''"
    )
    return [(offset, cast(Decision, read_entry(body))) for offset, body in rows]
