"""The SQLite log and the Kafka log both pass these tests."""

import asyncio
import sqlite3
import time
from contextlib import AsyncExitStack, closing

import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from amends.domain import bounds
from amends.domain.errors import Misuse
from amends.domain.offsets import DECISIONS, LEDGER_TOPICS, Partition, Span, Topic
from amends.streams.log.kafka.access import KafkaAccess
from amends.streams.log.kafka.kafka_log import KafkaLog
from amends.streams.log.kafka.topics import Topics
from amends.streams.log.sqlite_log import SqliteLog

ACTIONS = Partition(Topic.ACTIONS)


@pytest.fixture(params=["sqlite", "kafka"])
async def connect(request, tmp_path, prefix):
    """Each call opens another connection to the same log."""
    kafka = request.param == "kafka" and request.getfixturevalue("kafka")
    async with AsyncExitStack() as stack:
        yield lambda: stack.enter_async_context(
            KafkaLog.open(KafkaAccess(kafka), Topics(prefix))
            if kafka
            else SqliteLog.open(tmp_path / "log")
        )


async def values(log, partition=ACTIONS, start=0, end=None):
    span = Span(partition, start, (await log.ends())[partition] if end is None else end)
    return [record.value async for batch in log.read(span) for record in batch.records]


async def test_a_new_log_has_every_topic_and_nothing_in_it(connect):
    log = await connect()

    assert await log.ends() == {Partition(topic): 0 for topic in LEDGER_TOPICS}
    assert await values(log) == []


async def test_two_processes_erase_neighbouring_records_at_once(connect):
    one, other = await connect(), await connect()
    await one.append(Topic.ACTIONS, [b'{"action_id":"a","args":"name %d"}' % n for n in range(3)])

    assert await asyncio.gather(one.erase(ACTIONS, [0]), other.erase(ACTIONS, [2])) == [[], []]

    read = await values(await connect())
    assert [b"name" in value for value in read] == [False, True, False]
    assert all(value.startswith(b'{"action_id":"a",') for value in read)


async def test_what_was_appended_is_read_back_in_order_from_its_own_topic(connect):
    log, sent = await connect(), [b"one", b"", b"\xff\x00", b"x" * bounds.EVENT_BYTES]

    await log.append(Topic.ACTIONS, sent[:2])
    await log.append(Topic.DECISIONS, [b"decided"])
    await log.append(Topic.ACTIONS, sent[2:])
    await log.append(Topic.ACTIONS, [])

    assert (await values(log), await values(log, DECISIONS)) == (sent, [b"decided"])


async def test_any_span_can_be_read_again_and_in_any_order(connect):
    log = await connect()
    await log.append(Topic.ACTIONS, [b"%d" % n for n in range(10)])

    spans = [await values(log, ACTIONS, *span) for span in ((7, 9), (1, 3), (7, 9), (4, 4))]

    assert spans == [[b"7", b"8"], [b"1", b"2"], [b"7", b"8"], []]


async def test_a_long_span_comes_in_bounded_batches_that_cover_it_exactly(connect):
    log, count = await connect(), 2 * bounds.BATCH_EVENTS + 5
    await log.append(Topic.ACTIONS, [b"x"] * count)

    batches = [batch async for batch in log.read(Span(ACTIONS, 0, count))]

    assert [batch.start for batch in batches] + [count] == [0] + [batch.end for batch in batches]
    assert [r.offset for batch in batches for r in batch.records] == list(range(count))
    assert max(len(batch.records) for batch in batches) <= bounds.BATCH_EVENTS


async def test_a_record_carries_the_time_at_which_the_log_received_it(connect):
    log, before = await connect(), int(1000 * time.time())

    await log.append(Topic.ACTIONS, [b"x"])

    [batch] = [batch async for batch in log.read(Span(ACTIONS, 0, 1))]
    assert before <= batch.records[0].timestamp <= 1000 * time.time()


async def test_writers_that_race_lose_nothing_and_all_see_one_order(connect):
    logs = await asyncio.gather(*(connect() for _ in range(3)))

    async def write(writer, log):
        for n in range(20):
            await log.append(Topic.DECISIONS, [b"%d %02d" % (writer, n)])

    await asyncio.gather(*(write(writer, log) for writer, log in enumerate(logs)))

    first, *others = [await values(log, DECISIONS) for log in logs]
    assert others == [first, first]
    assert len({log.id for log in logs}) == 1
    by_writer = sorted(first, key=lambda value: value[:1])
    assert by_writer == [b"%d %02d" % (writer, n) for writer in range(3) for n in range(20)]


@pytest.mark.parametrize(
    ("partitions", "settings", "need"),
    [
        (1, {"retention.ms": "1000"}, "retention.ms=-1"),
        (1, {"retention.ms": "-1", "cleanup.policy": "compact"}, "cleanup.policy=delete"),
        (2, {"retention.ms": "-1"}, "exactly one partition"),
    ],
)
async def test_a_decisions_topic_that_could_forget_is_refused(
    kafka, prefix, partitions, settings, need
):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
    await admin.start()
    await admin.create_topics(
        [NewTopic(f"{prefix}.decisions", partitions, 1, topic_configs=settings)]
    )
    await admin.close()

    with pytest.raises(Misuse, match=need):
        async with KafkaLog.open(KafkaAccess(kafka), Topics(prefix)):
            pass


@pytest.mark.parametrize(("version", "more"), [(1, []), (2, ["controls"])])
async def test_an_embedded_log_of_an_older_format_opens_whole_and_gains_the_new_topics(
    tmp_path, version, more
):
    with closing(sqlite3.connect(tmp_path / "log")) as db, db:
        for topic in ("actions", "undos", "decisions", "rejects", *more):
            db.execute(f"CREATE TABLE {topic} (offset INTEGER PRIMARY KEY, received, value)")
        db.execute("INSERT INTO actions VALUES (0, 1, ?)", [b"old"])
        db.execute("CREATE TABLE identity AS SELECT 'first' AS id")
        db.execute(f"PRAGMA user_version = {version}")

    async with SqliteLog.open(tmp_path / "log") as log:
        assert (log.id, await values(log)) == ("first", [b"old"])
        for topic in (Topic.CONTROLS, Topic.HOLDS):
            await log.append(topic, [b"new"])
            assert await values(log, Partition(topic)) == [b"new"]


async def test_writers_spread_over_the_partitions_and_each_keeps_to_one(kafka, prefix):
    for _ in range(16):
        async with KafkaLog.open(KafkaAccess(kafka), Topics(prefix, 4, (Topic.ACTIONS,))) as log:
            for _ in range(17):
                await log.append(Topic.ACTIONS, [b"{}"])
            ends = await log.ends()

    assert {partition.topic for partition in ends} == {Topic.ACTIONS}
    assert ({end % 17 for end in ends.values()}, max(ends.values()) < 16 * 17) == ({0}, True)
