"""Retention: passes that list old, closed actions in the erasures topic, and then remove them."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import zip_longest

import structlog

from amends.app.runtime.jobs import retry_while_unavailable
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.erasure import restatements
from amends.domain.erasure.closed_actions import Cutoff
from amends.domain.erasure.entries import Removal
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.errors import AmendsError
from amends.domain.incidents.closings import closings_by_plan
from amends.domain.offsets import AGENT_TOPICS, DECISIONS, Partition, Span, Topic
from amends.domain.roles import Role
from amends.projections.clickhouse.database import Database
from amends.projections.erasure import removed_rows
from amends.projections.queries import incidents
from amends.streams.erasure import removals
from amends.streams.erasure.removable import Node, Search, call_group
from amends.streams.log.protocol import Log
from amends.streams.pipeline import Pipeline
from amends.streams.state import owners

_STANDBY_SECONDS = 1

logger = structlog.get_logger()


async def keep_removing(ledger: Ledger) -> None:
    """The active decider's job. A pass that fails stops no other job, and the next resumes it."""
    while True:
        if not ledger.pipeline.runs(Role.DECIDER):
            await asyncio.sleep(_STANDBY_SECONDS)
            continue
        try:
            await retry_while_unavailable(run_pass, ledger.pipeline, ledger.settings.retention)
        except AmendsError as error:
            logger.error("retention failed", reason=str(error))
        await asyncio.sleep(bounds.RETENTION_SECONDS)


async def run_pass(pipeline: Pipeline, age: timedelta | None, now: datetime | None = None) -> None:
    """Without an age, this only finishes a pass that was cut off."""
    await removals.finish(pipeline)
    if age is None:
        return
    before = (now := now or datetime.now(UTC)) - age
    before_ms, log = int(1000 * before.timestamp()), pipeline.log
    starts, topics = await log.starts(), (*AGENT_TOPICS, Topic.REJECTS, Topic.DECISIONS)
    ends = {
        partition: await _end_before(log, Span(partition, starts[partition], end), before_ms)
        for partition, end in (await log.ends()).items()
        if partition.topic in topics
    }
    await pipeline.catch_up()
    cutoff = Cutoff(now, before, ends, await _open_incidents(pipeline.database.maintenance))
    search, actions = Search(pipeline.processor.state, cutoff), 0

    # The partitions take turns, so that a slice seldom has to take in many older actions.
    gaps = pipeline.writer.erasures.erased.removed.gaps
    old = (gaps(Span(p, 0, end)) for p, end in ends.items() if p != DECISIONS)
    turns = zip_longest(*(removals.in_slices(spans, bounds.RETENTION_RECORDS) for spans in old))
    for number, spans in enumerate((each for turn in turns for each in turn if each), 1):
        actions += await _list_slice(pipeline, search, spans, age)
        if not number % bounds.RETENTION_SLICES:
            await removals.finish(pipeline)
    await removals.finish(pipeline)
    await removals.forget_charges(pipeline.gate, before_ms)
    kept = sum(isinstance(node, Key) for node in search.staying)
    logger.info("retention done", before=before.isoformat(), removed=actions, kept=kept)


async def _list_slice(
    pipeline: Pipeline, search: Search, spans: Sequence[Span], age: timedelta
) -> int:
    """Append an entry for all that can go of these records. Return how many actions it removes."""
    erasures = pipeline.writer.erasures
    async with pipeline.processor.open_state() as state:
        await pipeline.decider.catch_up(with_plans=True)
        events = (span for span in spans if span.partition.topic in AGENT_TOPICS)
        owned: list[tuple[Span, Node]] = [
            (record, Key(tenant, action) if action else call_group(tenant, call or ""))
            for record, (_, tenant, action, call) in owners.of_spans(state, events)
        ]
        going = await search.removable(node for _, node in owned)
        kept = SpanSet(record for record, node in owned if node in search.staying)
        # This takes in the records that belong to no action, such as rejects.
        listed = SpanSet(gap for span in spans for gap in kept.gaps(span))
        listed.update(Span.of_place(r.place) for record in going for r in record.reports)
        decided = [record.key for record in going if record.undo]
        listed.update(await removed_rows.decisions_of(pipeline.database.maintenance, decided))
        new = SpanSet(gap for span in listed for gap in erasures.erased.removed.gaps(span))
        if not new:
            return 0
        remains = (r for record in going if record.undo for r in record.reports if not r.is_removed)
        entry = Removal.of(new, age, map(restatements.removed, remains))
        if len(entry.model_dump_json()) > bounds.EVENT_BYTES // 2:
            if (size := sum(span.end - span.start for span in spans)) > 1:
                halves = removals.in_slices(spans, (size + 1) // 2)
                return sum([await _list_slice(pipeline, search, half, age) for half in halves])
            logger.warning("actions are kept: too many belong together", actions=len(going))
            search.staying.update(record.key for record in going)
            return 0
        await pipeline.decider.catch_up(with_plans=True)
        if any(state.record(record.key).version != record.version for record in going):
            logger.info("actions are kept until the next pass: one has changed meanwhile")
            return 0
        await erasures.append(entry)
        await pipeline.processor.reach_all_acknowledged()
    return sum(not record.is_removed for record in going)


async def _end_before(log: Log, span: Span, before_ms: int) -> int:
    """Return the offset of the span's first record that the log did not receive before a time."""
    low, high = span.start, span.end
    while low < high:
        middle = (low + high) // 2
        if (at := await _first_time(log, span.partition, middle, high)) and at < before_ms:
            low = middle + 1
        else:
            high = middle
    return low


async def _first_time(log: Log, partition: Partition, start: int, end: int) -> int | None:
    for offset in range(start, end, bounds.RETENTION_STEP):  # Not every offset has a record.
        span = Span(partition, offset, min(end, offset + bounds.RETENTION_STEP))
        if times := [r.timestamp async for batch in log.read(span) for r in batch.records]:
            return times[0]
    return None


async def _open_incidents(database: Database) -> set[str]:
    """An incident is open until a person closes it after its last plan."""
    seals: dict[str, list[int]] = {}
    for seal in await incidents.seals(database):
        seals.setdefault(seal.request.incident or "", []).append(seal.request.seal_offset or 0)
    closings = [(at, c) for at, c in await incidents.controls(database) if c.act == "close"]
    return {
        name
        for name, offsets in seals.items()
        if len(offsets)
        not in closings_by_plan(offsets, ((at, c) for at, c in closings if c.incident == name))
    }
