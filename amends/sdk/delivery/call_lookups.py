"""Finds the writes of a call without a server."""

import asyncio
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from datetime import UTC, datetime
from typing import cast

from amends.domain.actions.action import Key
from amends.domain.actions.fold import FoldedAction, fold, merge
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
from amends.sdk.recording.call_history import new_id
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
    """On Kafka. It waits until it is answered or cancelled."""
    position, reply_id = await decisions.end(DECISIONS), new_id()
    await actions.append(
        Topic.ACTIONS, [encode(question.model_copy(update={"reply_id": reply_id}))]
    )
    found: list[Standing] = []
    while True:
        async for batch in decisions.read(
            Span(DECISIONS, position, await decisions.end(DECISIONS))
        ):
            position = batch.end
            for raw in (record.value or b"" for record in batch.records):
                part = read_entry(raw) if reply_id.encode() in raw else None
                if isinstance(part, CallAnswer) and part.start <= len(found):
                    found[part.start :] = cast(list[Standing], part.writes)
                    if len(found) == part.total:
                        return found
        await asyncio.sleep(_POLL_SECONDS)


async def search_log(
    question: CallAsked, log: SqliteLog, book: Reservations, policy: Policy
) -> list[Standing]:
    """On the embedded log, where no worker may be running. It knows only this call's actions."""
    reports: defaultdict[Key, list[Report]] = defaultdict(list)
    undo_messages: list[UndoMessage] = []
    partitions = [each for each in await log.ends() if each.topic in AGENT_TOPICS]
    call = question.tenant_id, question.call_id

    async def gather(condition: str, *values: object) -> None:
        for partition in partitions:
            batch = await log.search(partition, condition, *values)
            grants = await book.grants(batch) if partition == HOLDS and batch.records else {}
            facts = project(batch, policy.catalog, grants).facts
            for report in facts.reports:
                if report.tenant_id == question.tenant_id:
                    reports[Key(report.tenant_id, report.action_id)].append(report)
            read = map(UndoMessage.model_validate_json, facts.undo_messages)
            undo_messages.extend(
                claim for claim in read if (claim.tenant_id, claim.call_id) == call
            )

    await gather(_HAS_TEXT, exact_json.dumps(question.call_id))
    # Updates and decisions do not name the call, so a second search goes by the actions' ids.
    since = min((report.received_ms for each in reports.values() for report in each), default=2**62)
    ids = exact_json.as_text([key.action_id for key in reports])
    await gather(_NAMES_AN_ACTION, since, ids)
    undos = Undos()
    for record in (await log.search(DECISIONS, _NAMES_AN_ACTION, since, ids)).records:
        note_decision(undos, record.value or b"", reports)

    folded = (fold(merge([], each)) for each in reports.values())
    related = RelatedActions(
        [FoldedAction(each) for each in folded if each], catalog=policy.catalog
    )
    keys = call_writes.choose(question, related.actions.values(), undo_messages, policy.catalog)
    return call_writes.standings(
        question, keys, undo_messages, related, undos, policy, datetime.now(UTC)
    )


def note_decision(undos: Undos, raw: bytes, wanted: Container[Key]) -> None:
    """For the entries of the decisions topic, in their order."""
    with suppress(Unreadable, TooNew):
        entry = read_entry(raw)
        if isinstance(entry, Decision) and entry.key in wanted and entry.seq > undos[entry.key].seq:
            undos[entry.key] = entry
