"""Finds the writes of a call for an agent that writes to the log and has no server to ask."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from datetime import UTC, datetime
from typing import cast

from amends.domain.actions.action import Key
from amends.domain.actions.fold import fold, merge, to_action
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.reports import Report
from amends.domain.errors import TooNew, Unreadable
from amends.domain.events.models import CallAsked, encode
from amends.domain.offsets import AGENT_TOPICS, DECISIONS, HOLDS, Span, Topic
from amends.domain.undo import call_writes
from amends.domain.undo.decisions import Decision, Undos
from amends.domain.undo.entries import CallAnswer, read_entry
from amends.domain.undo.promises import Standing
from amends.domain.undo.rulings import Policy
from amends.domain.undo.undo_messages import UndoMessage
from amends.domain.values import exact_json
from amends.streams.gate.reservations import Reservations
from amends.streams.log.protocol import Log
from amends.streams.log.sqlite_log import SqliteLog
from amends.streams.projector import project

_POLL_SECONDS = 0.02
_HAS_TEXT = "instr(value, ?)"
_NAMES_AN_ACTION = (
    "received >= ? AND CASE WHEN json_valid(CAST(value AS TEXT)) THEN "
    "json_extract(CAST(value AS TEXT), '$.action_id') IN (SELECT j.value FROM json_each(?) j) END"
)


async def ask_decider(question: CallAsked, actions: Log, decisions: Log) -> list[Standing]:
    """Ask through Kafka, and wait for the decider's answer. The caller must set a timeout."""
    position, reply_id = await decisions.end(DECISIONS), secrets.token_hex(16)
    question = question.model_copy(update={"reply_id": reply_id})
    await actions.append(Topic.ACTIONS, [encode(question)])
    writes: list[Standing] = []
    while True:
        end = await decisions.end(DECISIONS)
        async for batch in decisions.read(Span(DECISIONS, position, end)):
            position = batch.end
            for raw in (record.value or b"" for record in batch.records):
                part = read_entry(raw) if reply_id.encode() in raw else None
                if isinstance(part, CallAnswer) and part.start <= len(writes):
                    writes[part.start :] = cast(list[Standing], part.writes)
                    if len(writes) == part.total:
                        return writes
        await asyncio.sleep(_POLL_SECONDS)


async def search_log(
    question: CallAsked, log: SqliteLog, reservations: Reservations, policy: Policy
) -> list[Standing]:
    """Answer from the embedded log, which needs no worker. Other calls' actions are not read."""
    reports: defaultdict[Key, list[Report]] = defaultdict(list)
    undo_messages: list[UndoMessage] = []
    partitions = [partition for partition in await log.ends() if partition.topic in AGENT_TOPICS]
    call = question.tenant_id, question.call_id

    async def collect(condition: str, *values: object) -> None:
        for partition in partitions:
            batch = await log.search(partition, condition, *values)
            has_holds = partition == HOLDS and batch.records
            grants = await reservations.grants(batch) if has_holds else {}
            facts = project(batch, policy.catalog, grants).facts
            for report in facts.reports:
                if report.tenant_id == question.tenant_id:
                    reports[Key(report.tenant_id, report.action_id)].append(report)
            for message in map(UndoMessage.model_validate_json, facts.undo_messages):
                if (message.tenant_id, message.call_id) == call:
                    undo_messages.append(message)

    await collect(_HAS_TEXT, exact_json.dumps(question.call_id))
    # Updates and decisions do not name the call, so a second search goes by the actions' ids.
    received = (report.received_ms for group in reports.values() for report in group)
    since = min(received, default=2**62)
    ids = exact_json.as_text([key.action_id for key in reports])
    await collect(_NAMES_AN_ACTION, since, ids)
    undos = Undos()
    for record in (await log.search(DECISIONS, _NAMES_AN_ACTION, since, ids)).records:
        apply_decision(undos, record.value or b"", reports)

    folded = (fold(merge([], group)) for group in reports.values())
    related = RelatedActions(map(to_action, filter(None, folded)), catalog=policy.catalog)
    keys = call_writes.choose_writes(
        question, related.actions.values(), undo_messages, policy.catalog
    )
    now = datetime.now(UTC)
    return call_writes.statuses_of(question, keys, undo_messages, related, undos, policy, now)


def apply_decision(undos: Undos, raw: bytes, wanted: Container[Key]) -> None:
    """Update `undos` from an entry of the decisions topic. Call this in the order of the log."""
    with suppress(Unreadable, TooNew):
        entry = read_entry(raw)
        if isinstance(entry, Decision) and entry.key in wanted and entry.seq > undos[entry.key].seq:
            undos[entry.key] = entry
