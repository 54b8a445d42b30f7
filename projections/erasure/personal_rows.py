"""Finds all that the database has about one person. Queries name them only by their pseudonym."""

from base64 import b64decode
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from uuid import UUID

import orjson
from msgspec import json

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.reports import Report
from amends.domain.erasure import placeholders
from amends.domain.erasure.restatements import PSEUDONYM_DIGITS, PSEUDONYM_START, pseudonym
from amends.domain.offsets import DECISIONS, Partition, Span, place
from amends.domain.undo.entries import PlanChunk, PlanSeal, read_entry
from amends.domain.undo.undo_messages import UndoMessage
from amends.projections.clickhouse.database import Database
from amends.projections.queries import refill
from amends.projections.sql import id_lists
from amends.projections.sql.statements import (
    IS_ERASED,
    PAIRS,
    PARTITION_OF_REJECT,
    in_minutes_of,
)

_PSEUDONYM = f"'{PSEUDONYM_START}' || lower(left(hex(SHA256(subject)), {PSEUDONYM_DIGITS}))"
_IS_THEIRS = f"ifNull({{subject:String}} IN (subject, {_PSEUDONYM}), false)"
_TEXTS = ("args", "result", "prior_state", "new_state", "inverse", "other")
_read_report = json.Decoder(Report).decode


async def spellings(database: Database, subject: str) -> list[tuple[str, str]]:
    """Return each tenant that has the person, with their subject there: plain, or the pseudonym."""
    sql = f"SELECT * FROM (SELECT DISTINCT tenant_id, subject FROM reports) WHERE {_IS_THEIRS}"
    return [(tenant, name) for tenant, name in await database.rows(sql, subject=subject)]


@dataclass(frozen=True)
class PersonalRows:
    database: Database
    tenant: str
    subject: str  # The pseudonym.
    keys: set[Key]
    _is_listed: str  # A condition for the rows of those actions.

    @classmethod
    async def find(cls, database: Database, tenant: str, subject: str) -> "PersonalRows":
        """An action is theirs if it has the subject from its call, or any of its reports has it."""
        where = f"WHERE tenant_id = {{tenant:String}} AND {_IS_THEIRS}"
        sql = f"SELECT action_id FROM actions FINAL {where} UNION DISTINCT "
        rows = await database.rows(
            f"{sql} SELECT action_id FROM reports {where}", tenant=tenant, subject=subject
        )
        keys = {Key(tenant, action_id) for (action_id,) in rows}
        listed = id_lists.select(await id_lists.store(database, keys))
        return cls(database, tenant, subject, keys, f"(tenant_id, action_id) IN ({listed})")

    async def reports(self) -> list[Report]:
        sql = f"SELECT DISTINCT {refill.REPORT_FIELDS} FROM reports WHERE {self._is_listed}"
        return list(map(_read_report, await self.database.json_lines(f"{sql} {refill.AS_JSON}")))

    async def undo_messages(self, calls: Collection[str]) -> list[UndoMessage]:
        """Include the messages about the whole of one of the calls."""
        listed = id_lists.select(await self._store(calls))
        rows = await self.database.rows(
            "SELECT DISTINCT source, offset, toUnixTimestamp64Milli(received), body FROM claims "
            f"WHERE {self._is_listed} OR (action_id = '' AND (tenant_id, call_id) IN ({listed}))"
        )
        return [
            UndoMessage.model_validate_json(body).replace(place=place(at, source, offset))
            for source, offset, at, body in rows
        ]

    async def shared(self, kind: str, values: Collection[str]) -> set[str]:
        """Return those of the calls or targets that other actions have too."""
        column = {"call": "ifNull(call_id, '')", "target": "arrayJoin(targets)"}[kind]
        sql = (
            f"SELECT DISTINCT {column} AS value FROM actions FINAL WHERE {in_minutes_of(kind)} "
            f"AND (tenant_id, value) IN ({PAIRS}) AND NOT {self._is_listed}"
        )
        pairs = ((self.tenant, value) for value in values)
        return {value async for (value,) in id_lists.rows(self.database, sql, pairs)}

    async def entries(self) -> list[Span]:
        """Find their decisions with any text, and the plans that are about them alone."""
        found = await self.database.rows(
            f"SELECT offset, body FROM decisions WHERE {self._is_listed}"
        )
        alone = f"SELECT plan_id FROM members GROUP BY plan_id HAVING min({self._is_listed})"
        for offset, body, is_alone in await self.database.rows(
            f"SELECT offset, body, plan_id IN ({alone}) FROM plans "
            """WHERE is_seal OR position(body, '"params"')"""
        ):
            if is_alone or self._concerns_them(read_entry(body)):
                found = [*found, (offset, body)]
        return [
            Span.at(DECISIONS, offset)
            for offset, body in found
            if placeholders.MARK in placeholders.placeholder(DECISIONS.topic, body.encode())
        ]

    async def others_that_mention(self, subject: str, calls: Collection[str]) -> list[str]:
        """List the other actions that have the subject as a value, or may be theirs by call."""
        texts = ", ".join(f"ifNull({name}, '')" for name in (*_TEXTS, "toJSONString(targets)"))
        listed = id_lists.select(await self._store(calls))
        rows = await self.database.rows(
            "SELECT action_id FROM actions FINAL WHERE tenant_id = {tenant:String} "
            f"AND NOT ({self._is_listed} OR {IS_ERASED}) AND (position(concat({texts}), "
            f"{{value:String}}) OR (subject IS NULL AND (tenant_id, call_id) IN ({listed}))) "
            f"ORDER BY ts LIMIT {bounds.LISTED_ACTIONS} SETTINGS log_queries = 0",
            tenant=self.tenant,
            value=orjson.dumps(subject).decode(),
        )
        return [action_id for (action_id,) in rows]

    def _concerns_them(self, entry: object) -> bool:
        if isinstance(entry, PlanChunk):
            return any(m.key in self.keys and m.terms and m.terms.params for m in entry.members)
        named = entry.selection.get("subject", ()) if isinstance(entry, PlanSeal) else ()
        return self.subject in map(pseudonym, named)

    async def _store(self, names: Collection[str]) -> UUID:
        return await id_lists.store(self.database, ((self.tenant, name) for name in names))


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
