"""Writes the rows of changed actions to ClickHouse, and then the decider's position."""

import asyncio

from amends.domain import bounds
from amends.domain.offsets import DECISIONS, Offsets, count_behind
from amends.domain.roles import Role
from amends.projections.clickhouse.blocks import Block, merge_by_table
from amends.projections.sinks import action_rows
from amends.projections.sinks.positions import Positions
from amends.streams.processor import Processor
from amends.streams.state.state import Queue

# The position that an older amends, which wrote no action rows, had decided up to.
UPGRADE = "upgrade"


async def publish(processor: Processor, positions: Positions) -> Offsets:
    """Return the stored position if the store has no work left, or else an empty mapping."""
    async with processor.open_state() as state:
        await positions.refresh()
        # Catch up with any other decider first, or a stale row could replace one that it wrote.
        await processor.reach(positions.known(Role.DECIDER))
        tail = state.tail(Queue.ROWS)
        while True:
            tasks, head = state.first_tasks(Queue.ROWS, bounds.BATCH_EVENTS)
            position = state.position(head)
            is_settled = position == state.progress.offsets and not state.has_tasks(Queue.RULES)
            keys = list({key: None for task in tasks for key in (*task.reported, *task.decided)})
            blocks: list[Block] = []
            for start in range(0, len(keys), bounds.SLICE_EVENTS):
                if sum(len(block.data) for block in blocks) > bounds.INSERT_BUFFER_BYTES:
                    await positions.store(Role.DECIDER, {}, merge_by_table(blocks))
                    blocks = []
                records = state.latest(keys[start : start + bounds.SLICE_EVENTS])
                blocks += action_rows.blocks(records, sum(state.progress.offsets.values()))
                await asyncio.sleep(0)
            if blocks or count_behind(position, positions.known(Role.DECIDER)):
                await positions.store(Role.DECIDER, position, merge_by_table(blocks))
                state.progress.published = dict(positions.known(Role.DECIDER))
                state.save({})
            state.finish(Queue.ROWS, head)
            if head >= tail:
                return position if is_settled else {}


def drop_finished_tasks(processor: Processor, positions: Positions) -> None:
    """Drop the tasks before the decider's stored position, in a standby's or a refilled store.

    The active decider must do all of its tasks instead. After two deciders have worked at once, the
    stored position is the furthest in each partition, and neither may have seen all of that.
    """
    state, published = processor.state, positions.known(Role.DECIDER)
    decided = {**positions.known(UPGRADE)}
    decided |= {p: max(at, decided.get(p, 0)) for p, at in published.items()}
    state.finish_covered(Queue.RULES, decided)
    while (seal := state.first_seal()) is not None and seal < decided.get(DECISIONS, 0):
        state.finish(Queue.PLANS, state.head(Queue.PLANS) + 1)
    state.progress.published = dict(published)
    state.finish_covered(Queue.ROWS, published)
