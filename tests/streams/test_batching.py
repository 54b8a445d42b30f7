"""Batches that share an insert."""

import asyncio
from collections import Counter

import pytest

from amends.domain import bounds
from amends.domain.offsets import Partition, Span, Topic
from amends.domain.roles import Role
from amends.projections.clickhouse.blocks import Block
from amends.streams.projection_writer import InsertBuffer
from amends.streams.projector import ProjectedBatch
from support.samples import event

ACTIONS, UNDOS = Partition(Topic.ACTIONS), Partition(Topic.UNDOS)


def weighing(size, offset=0):
    block = Block("reports", ())
    block.data += b"x" * size
    return ProjectedBatch(ACTIONS, offset, offset + 1, [block], None, 0, None)


async def is_waiting(task):
    return not (await asyncio.wait([task], timeout=0.05))[0]


async def test_batches_wait_for_each_other_until_enough_have_come(monkeypatch):
    monkeypatch.setattr(bounds, "INSERT_BUFFER_BYTES", 10)
    insert_buffer, batches = InsertBuffer(3600), [weighing(5, n) for n in range(3)]
    await insert_buffer.put(batches[0])
    assert await insert_buffer.take() == batches[:1]

    await insert_buffer.put(batches[1])
    taking = asyncio.create_task(insert_buffer.take())
    assert await is_waiting(taking)
    await insert_buffer.put(batches[2])

    assert await asyncio.wait_for(taking, 30) == batches[1:]


async def test_a_full_insert_buffer_blocks_the_next_batch():
    insert_buffer, full, next_ = (
        InsertBuffer(3600),
        weighing(bounds.INSERT_BUFFER_BYTES),
        weighing(1, 1),
    )
    await insert_buffer.put(full)

    putting = asyncio.create_task(insert_buffer.put(next_))

    assert await is_waiting(putting)
    assert await insert_buffer.take() == [full]
    await putting
    insert_buffer.hurry()
    assert await insert_buffer.take() == [next_]


async def test_a_hurry_can_bring_the_next_insert_nearer_and_never_puts_it_off():
    insert_buffer = InsertBuffer(3600)
    await insert_buffer.put(weighing(1))
    await insert_buffer.take()
    await insert_buffer.put(next_ := weighing(1, 1))
    taking = asyncio.create_task(insert_buffer.take())

    insert_buffer.hurry(600)
    assert await is_waiting(taking)
    insert_buffer.hurry(0.01)
    insert_buffer.hurry(600)

    assert await asyncio.wait_for(taking, 30) == [next_]


@pytest.mark.parametrize(
    "spans",
    [
        [(ACTIONS, 0, 2), (UNDOS, 0, 3), (ACTIONS, 2, 4), (UNDOS, 3, 4)],
        [(ACTIONS, 0, 1), (UNDOS, 0, 4), (ACTIONS, 3, 4)],
        [(ACTIONS, 0, 4), (ACTIONS, 1, 2), (UNDOS, 2, 4), (UNDOS, 0, 2)],
    ],
    ids=["in turn", "with a gap", "repeated"],
)
async def test_batches_stored_together_leave_each_event_there_once(ledger, spans):
    pipeline, names = ledger.ledger.pipeline, Counter()
    for topic in (Topic.ACTIONS, Topic.UNDOS):
        names.update(sent := [f"{topic}{n}" for n in range(4)])
        await ledger.send(*map(event, sent), topic=topic)
    batches = [batch for span in spans async for batch in pipeline.log.read(Span(*span))]

    await pipeline.writer.store([await pipeline.writer.project(batch) for batch in batches])

    stored = await ledger.ledger.database.rows("SELECT action_id, count() FROM reports GROUP BY 1")
    assert dict(stored) == names
    assert pipeline.positions.known(Role.PROJECTOR) == {ACTIONS: 4, UNDOS: 4}
