"""Carries out the entries of retention: in the log, the database and the reservations.

Every step can be repeated, and the stored position says which entries are done.
"""

from collections.abc import Iterable, Iterator

import structlog

from amends.domain import bounds
from amends.domain.erasure.entries import Removal
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.errors import Refused
from amends.domain.gate.holds import HoldsForgotten, encode_hold
from amends.domain.offsets import ERASURES, HOLDS, Span
from amends.domain.proof.leaves import EXPIRING_TOPICS
from amends.projections.erasure import deletions, removed_rows
from amends.projections.sinks import action_rows
from amends.streams.erasure import tables
from amends.streams.gate.gate import Gate
from amends.streams.leaf_log import update_leaves
from amends.streams.log.protocol import Log
from amends.streams.pipeline import Pipeline

RETENTION = "retention"  # The role of the stored position.

logger = structlog.get_logger()


async def unfinished(pipeline: Pipeline) -> tuple[list[Removal], int]:
    """Return the entries that are not done for this database, and the offset after them."""
    await pipeline.positions.refresh()
    done = pipeline.positions.known(RETENTION).get(ERASURES, 0)
    return await pipeline.writer.erasures.removals(done)


async def finish(pipeline: Pipeline) -> None:
    entries, end = await unfinished(pipeline)
    if not entries:
        return
    await pipeline.catch_up()
    removed = SpanSet(span for entry in entries for span in entry.spans)
    await _erase(pipeline.log, removed)
    await delete_rows(pipeline, removed)
    for entry in entries:
        spans = [(span.start, span.end) for span in entry.spans if span.partition == HOLDS]
        await _forget(pipeline.gate, HoldsForgotten(records=spans))
    await _drop(pipeline.log, removed, pipeline.writer.erasures.erased.removed)
    await pipeline.positions.store(RETENTION, {ERASURES: end})


async def delete_rows(pipeline: Pipeline, removed: Iterable[Span]) -> None:
    """The roles must have applied the entries, so that they write none of these rows again."""
    database = pipeline.database.maintenance
    for part in removed_rows.in_parts(removed):
        if keys := await removed_rows.actions_in(database, part):
            await removed_rows.delete_actions(database, keys)
        # The deletion has also taken the row of an action's decision, so write that again.
        async with pipeline.processor.open_state() as state:
            await pipeline.processor.reach_all_acknowledged()
            for start in range(0, len(keys), bounds.RETENTION_RECORDS):
                records = state.records(keys[start : start + bounds.RETENTION_RECORDS])
                rows = action_rows.blocks(records, pipeline.processor.events_applied)
                await database.insert(*rows)
        offsets = await removed_rows.whole_decisions(database, part)
        await tables.project_decisions_again(pipeline, offsets)
        await removed_rows.delete_records(database, part)
    await deletions.remove_old_parts(database)


async def forget_charges(gate: Gate, before_ms: int) -> None:
    """Drop the budget that removed actions used, as soon as no limit counts it."""
    limits = [limit.budget for limit in (await gate.controls_log.current()).rules.limits]
    await _forget(gate, HoldsForgotten(charged_before=before_ms, limits=limits))


async def _forget(gate: Gate, entry: HoldsForgotten) -> None:
    if await gate.follow() and await gate.reservations.would_forget(entry):
        await gate.append([encode_hold(entry)])
        await gate.follow()


def in_slices(spans: Iterable[Span], size: int) -> Iterator[list[Span]]:
    """Cut and group the spans into lists of `size` offsets."""
    part, room = list[Span](), size
    for span in spans:
        start = span.start
        while start < span.end:
            part.append(Span(span.partition, start, end := min(span.end, start + room)))
            start, room = end, room - (end - start)
            if not room:
                yield part
                part, room = [], size
    if part:
        yield part


async def _erase(log: Log, removed: SpanSet) -> None:
    starts, ends = await log.starts(), await log.ends()
    for partition in removed.edges:
        present = removed.within(Span(partition, starts[partition], ends[partition]))
        for spans in in_slices(present, bounds.RETENTION_RECORDS):
            await log.erase(partition, [n for s in spans for n in range(s.start, s.end)])


async def _drop(log: Log, new: Iterable[Span], removed: SpanSet) -> None:
    """Give back the space of whole leaves only, so that every other record can be verified."""
    leaves, dropped = await update_leaves(log), SpanSet()
    for span in (span for span in new if span.partition.topic in EXPIRING_TOPICS):
        first = Span(span.partition, 0, removed.first_gap(span.partition))
        dropped.update([Span(first.partition, 0, leaves.boundary(first.partition, first.end))])
        dropped.update(filter(removed.has, leaves.spans_around(span)))
    try:
        for span in dropped:
            await log.drop(span)
    except Refused as error:
        logger.warning("removed records are erased, but keep their space", reason=str(error))
