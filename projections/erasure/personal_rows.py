"""Finds all that the database has about one person. Queries name them only by their pseudonym."""

from base64 import b64decode
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass

import orjson
from msgspec import json

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.reports import Report
from amends.domain.erasure import placeholders
from amends.domain.erasure.entries import Person
from amends.domain.erasure.pseudonyms import pseudonym
from amends.domain.offsets import DECISIONS, Partition, Span, place
from amends.domain.undo.entries import PlanChunk, PlanSeal, read_entry
from amends.domain.undo.undo_messages import UndoMessage
from amends.projections.clickhouse.database import Database
from amends.projections.queries import refill
from amends.projections.sql import id_lists
from amends.projections.sql.statements import (
    ARRIVED,
    IS_ERASED,
    PAIRS,
    PARTITION_OF_REJECT,
    in_minutes_of,
    pseudonym_sql,
)

_IS_THEIRS = f"ifNull({pseudonym_sql('subject')} = {{subject:String}}, false)"
_AT = "{at:DateTime64(6, 'UTC')}"
_TEXTS = ("args", "result", "prior_state", "new_state", "inverse", "other")
_read_report = json.Decoder(Report).decode


async def spellings(database: Database, subject: str) -> list[tuple[str, str]]:
    """Return each tenant that has the person, with their subject there: plain, or the pseudonym."""
    sql = f"SELECT * FROM (SELECT DISTINCT tenant_id, subject FROM reports) WHERE {_IS_THEIRS}"
    return [(tenant, name) for tenant, name in await database.rows(sql, subject=subject)]


async def action_keys(database: Database, person: Person) -> set[Key]:
    """Find their actions from before `person.at`. Updates whose action has not arrived count too,
    if they have the subject, or were meant for one of the actions and lack the tenant."""
    tenant = "tenant_id = {tenant:String}"
    received = "fromUnixTimestamp64Milli(toInt64(bitShiftRight(place, 64)))"
    theirs = (
        f"SELECT tenant_id, action_id FROM actions FINAL WHERE {tenant} AND {_IS_THEIRS} "
        f"AND (ts <= {_AT} OR {received} <= {_AT})"
    )
    updates = (
        f"SELECT tenant_id, action_id FROM reports WHERE is_update AND (({tenant} AND {_IS_THEIRS} "
        f"AND received <= {_AT}) OR (tenant_id = 'default' AND action_id IN "
        f"(SELECT action_id FROM ({theirs}))))"
    )
    arrived = f"SELECT tenant_id, action_id FROM actions WHERE {ARRIVED} AND "
    arrived += f"(tenant_id, action_id) IN ({updates})"
    sql = f"{theirs} UNION DISTINCT ({updates} EXCEPT {arrived})"
    found = await database.rows(sql, tenant=person.tenant_id, subject=person.subject, at=person.at)
    return {Key(*row) for row in found}


@dataclass(frozen=True)
class PersonalRows:
    database: Database
    person: Person
    keys: Collection[Key]
    _is_listed: str  # A condition for the rows of those actions.

    @classmethod
    async def of(cls, database: Database, person: Person, keys: Collection[Key]) -> "PersonalRows":
        listed = id_lists.select(await id_lists.store(database, keys))
        return cls(database, person, keys, f"(tenant_id, action_id) IN ({listed})")

    async def reports(self) -> list[Report]:
        sql = f"SELECT DISTINCT {refill.REPORT_FIELDS} FROM reports WHERE {self._is_listed}"
        return list(map(_read_report, await self.database.json_lines(f"{sql} {refill.AS_JSON}")))

    async def undo_messages(self, calls: Iterable[str]) -> list[UndoMessage]:
        """Include the messages about the whole of one of the calls."""
        rows = await self.database.rows(
            "SELECT DISTINCT source, offset, toUnixTimestamp64Milli(received), body FROM claims "
            f"WHERE {self._is_listed} OR (action_id = '' AND {await self._is_in_calls(calls)})"
        )
        return [
            UndoMessage.model_validate_json(body).replace(place=place(at, source, offset))
            for source, offset, at, body in rows
        ]

    async def shared_calls(self, calls: Iterable[str]) -> set[str]:
        sql = (
            f"SELECT DISTINCT call_id FROM actions FINAL WHERE {in_minutes_of('call')} "
            f"AND (tenant_id, call_id) IN ({PAIRS}) AND NOT {self._is_listed}"
        )
        pairs = ((self.person.tenant_id, call) for call in calls)
        return {call async for (call,) in id_lists.rows(self.database, sql, pairs)}

    async def decisions(self) -> list[Span]:
        """Find those that have any text."""
        sql = f"SELECT offset, body FROM decisions WHERE {self._is_listed}"
        rows = await self.database.rows(sql)
        return [Span.at(DECISIONS, offset) for offset, body in rows if _has_text(body)]

    async def plans(self) -> tuple[list[Span], int]:
        """Return the parts of plans that are about them alone, and the number of other plans with
        a note or a filter that may be about them too."""
        plans = "SELECT plan_id FROM members GROUP BY plan_id HAVING"
        own, shared = [], 0
        for offset, body, has_them, has_only_them in await self.database.rows(
            f"SELECT DISTINCT offset, body, plan_id IN ({plans} max({self._is_listed})), "
            f"plan_id IN ({plans} min({self._is_listed})) FROM plans "
            """WHERE is_seal OR position(body, '"params"')"""
        ):
            entry = read_entry(body) if _has_text(body) else None
            if isinstance(entry, PlanChunk):
                if any(m.key in self.keys and m.terms and m.terms.params for m in entry.members):
                    own.append(Span.at(DECISIONS, offset))
            elif isinstance(entry, PlanSeal) and has_them:
                named = set(map(pseudonym, entry.selection.get("subject", ())))
                if has_only_them and named <= {self.person.subject}:
                    own.append(Span.at(DECISIONS, offset))
                else:
                    shared += 1
        return own, shared

    async def others_that_mention(self, subject: str, calls: Iterable[str]) -> list[str]:
        """List the other actions that have the subject as a value, or may be theirs by call."""
        texts = ", ".join(f"ifNull({name}, '')" for name in (*_TEXTS, "toJSONString(targets)"))
        was_theirs = "key IN (SELECT key FROM reports WHERE subject = {plain:String})"
        rows = await self.database.rows(
            "SELECT action_id FROM actions FINAL WHERE tenant_id = {tenant:String} "
            f"AND NOT ({self._is_listed} OR {IS_ERASED}) AND (position(concat({texts}), "
            f"{{json:String}}) OR {was_theirs} OR (subject IS NULL AND "
            f"{await self._is_in_calls(calls)})) "
            f"ORDER BY ts LIMIT {bounds.LISTED_ACTIONS} SETTINGS log_queries = 0",
            tenant=self.person.tenant_id,
            plain=subject,
            json=orjson.dumps(subject).decode(),
        )
        return [action_id for (action_id,) in rows]

    async def _is_in_calls(self, calls: Iterable[str]) -> str:
        stored = await id_lists.store(self.database, ((self.person.tenant_id, c) for c in calls))
        return f"(tenant_id, call_id) IN ({id_lists.select(stored)})"


def _has_text(body: str) -> bool:
    """Whether an entry of the decisions topic has anything personal, or had before an erasure."""
    return placeholders.MARK in placeholders.placeholder(DECISIONS.topic, body.encode())


async def rejects(database: Database) -> AsyncIterator[tuple[Span, bytes]]:
    """Yield every reject's record and bytes."""
    after = ("", 0)
    while rows := await database.rows(
        f"SELECT id, offset, {PARTITION_OF_REJECT}, raw FROM rejects "
        "WHERE (id, offset) > {after:Tuple(String, UInt64)} "
        f"ORDER BY id, offset LIMIT {bounds.SLICE_EVENTS}",
        after=after,
    ):
        for _, offset, partition, raw in rows:
            yield Span.at(Partition.named(partition), offset), b64decode(raw)
        after = tuple(rows[-1][:2])
