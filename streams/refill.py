"""Fills a store that is new, lost or out of date: from ClickHouse, and then from the log.

The log alone will not do: retention may delete agents' events, though never decisions or holds.
"""

import time

import structlog

from amends.domain.offsets import DECISIONS, HOLDS, Offsets, Topic, count_behind, source_number
from amends.domain.roles import Role
from amends.projections.clickhouse.database import Database
from amends.projections.queries import refill
from amends.projections.sinks.positions import Positions
from amends.streams.processor import Processor
from amends.streams.publisher import UPGRADE, drop_finished_tasks
from amends.streams.state.facts import Facts
from amends.streams.state.updates import apply_facts

_MAY_EXPIRE = (Topic.ACTIONS, Topic.UNDOS)

logger = structlog.get_logger()


async def prepare(
    processor: Processor, database: Database, positions: Positions, ends: Offsets
) -> None:
    """Empty and refill the store if needed. Call this before any other use, with the log's ends."""
    state, published = processor.state, positions.known(Role.DECIDER)
    # The index lists recipients who have opted out, which depends on the catalog.
    opt_outs = {name: vars(t.opts_out) for name, t in state.catalog.tools.items() if t.opts_out}
    identity = f"{await refill.database_uuid(database)} {sorted(opt_outs.items())}"
    progress = state.progress
    is_ahead = count_behind(progress.published, published) or count_behind(progress.offsets, ends)
    if progress.identity != identity or is_ahead:
        state.clear(identity)

    starts = {p: at for p, at in (await processor.log.starts()).items() if p.topic in _MAY_EXPIRE}
    if not state.progress.is_filled or count_behind(starts, state.progress.offsets):
        await _fill(processor, database, positions, starts)
        drop_finished_tasks(processor, positions)


async def _fill(
    processor: Processor, database: Database, positions: Positions, starts: Offsets
) -> None:
    """Load what the decider has dealt with. Later events come from the log, and so leave tasks."""
    state, began, count = processor.state, time.monotonic(), 0
    offsets = {p: at for p, at in positions.known(Role.PROJECTOR).items() if p.topic in _MAY_EXPIRE}
    if done := dict(positions.known(Role.DECIDER) or positions.known(UPGRADE)):
        still_in_log = (p for p in offsets if done.get(p, 0) >= starts.get(p, 0))
        offsets |= {p: min(offsets[p], done.get(p, 0)) for p in still_in_log}

    async for reports, undo_messages in refill.pages(database):
        # Leave out reports that will be read from the log. If the store had them already, reading
        # them would not update the inferred causes of other actions.
        ends = await processor.log.acknowledged()
        unread = {source_number(p): range(offsets.get(p, 0), ends[p]) for p in starts}
        unread[source_number(HOLDS)] = range(done.get(HOLDS, 0), ends[HOLDS] if done else 0)
        reports = [r for r in reports if r.offset not in unread.get(r.source, ())]
        apply_facts(state, Facts(HOLDS, 0, 0, "", reports, undo_messages), offsets, {})
        drop_finished_tasks(processor, positions)
        count += len(reports)
    state.progress.is_filled = True
    state.commit({}, (), (), {}, offsets)
    # Apply old decisions before any newer event, so that their tasks can be dropped as done.
    await processor.decisions.follow(done.get(DECISIONS, 0))
    if count:
        logger.info("state store filled", reports=count, seconds=round(time.monotonic() - began, 1))
