"""The faults. Each does its damage, and yields once the fleet should be able to work again.

The repair after the `yield` is made only once the fleet has recovered without it.
"""

import asyncio
import shutil
import signal
import time
from contextlib import ExitStack, contextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import NewPartitions

from amends.domain.offsets import Topic
from amends.streams.log.kafka.access import KafkaAccess
from amends.streams.log.kafka.kafka_log import KafkaLog
from amends.streams.log.kafka.topics import Topics
from chaos.fleet import PAIRS, PREFIX, pair
from support.processes import eventually, kill


@contextmanager
def sigkill(fleet, dice, name):
    with fleet.services[name].controlled() as process:
        kill(process)
    yield


@contextmanager
def lose_store(fleet, dice, name):
    """Delete a worker's store and suspend its partner, so recovery needs the refilled store."""
    with fleet.services[name].controlled() as process:
        kill(process)
        shutil.rmtree(fleet.data_of(name), ignore_errors=True)
    [other] = set(pair(name.rpartition("-")[0])) - {name}
    with suspend(fleet, dice, other):
        yield


@contextmanager
def sigterm(fleet, dice, name):
    with fleet.services[name].controlled():
        fleet.services[name].terminate()
    yield


@contextmanager
def suspend_briefly(fleet, dice, name):
    """Suspend a worker for up to about the timeout of a provider call or of a group's session."""
    with suspend(fleet, dice, name):
        time.sleep(dice.uniform(1, 12))
    yield


@contextmanager
def suspend(fleet, dice, name):
    """Suspend a worker until the block ends, so that its partner has to take over."""
    with fleet.services[name].controlled() as process:
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)


@contextmanager
def kill_broker(fleet, dice):
    cluster = fleet.cluster
    cluster.wait_until_whole()
    node = dice.choice([cluster.leader(f"{PREFIX}.decisions"), dice.choice(cluster.nodes)])
    node.kill()
    yield
    asyncio.run(_make_a_topic(cluster.address, prefix := f"new{dice.randrange(10**9)}"))
    [partition] = eventually(lambda: cluster.partitions(f"{prefix}.actions"))
    assert len(partition["replicas"]) == 3, "A topic that is made now needs all its replicas."
    node.start()


async def _make_a_topic(address, prefix):
    async with KafkaLog.open(KafkaAccess(address), Topics(prefix, only=(Topic.ACTIONS,))) as log:
        await log.append(Topic.ACTIONS, [b"one"])


@contextmanager
def kill_database(fleet, dice):
    fleet.database.stop()
    time.sleep(dice.uniform(1, 6))
    assert not fleet.is_closed
    fleet.database.start()
    yield


@contextmanager
def add_partition(fleet, dice):
    topic = f"{PREFIX}.actions"
    wanted = len(fleet.cluster.partitions(topic)) + 1

    async def add(admin):
        [described] = await admin.describe_topics([topic])
        if len(described["partitions"]) < wanted:
            await admin.create_partitions({topic: NewPartitions(wanted)})

    fleet.cluster.administer(add)
    yield


@contextmanager
def reset_groups(fleet, dice, kind):
    """Move a pair's consumer groups to the start, or to the end and so past unread events.

    The pair is stopped first, because Kafka moves only a group that has no members.
    """
    to_the_end = dice.random() < 0.5

    async def reset(admin):
        for role in PAIRS[kind]:
            group = f"{PREFIX}.{role}"
            topics = await admin.describe_topics([f"{PREFIX}.{name}" for name in _READ])
            partitions = [
                TopicPartition(topic["topic"], partition["partition"])
                for topic in topics
                for partition in topic["partitions"]
            ]
            await _move_group(fleet.cluster.address, group, partitions, to_the_end)

    with ExitStack() as stack:
        services = [fleet.services[name] for name in pair(kind)]
        for service in services:
            stack.enter_context(service.controlled())
        for service in services:
            service.terminate()
        fleet.cluster.administer(reset)
    yield


_READ = ("actions", "undos", "decisions", "rejects")


async def _move_group(address, group, partitions, to_the_end):
    consumer = AIOKafkaConsumer(bootstrap_servers=address, group_id=group, enable_auto_commit=False)
    try:
        await consumer.start()
        consumer.assign(partitions)
        consumer.pause(*partitions)
        offsets = consumer.end_offsets if to_the_end else consumer.beginning_offsets
        await consumer.commit(await offsets(partitions))
    finally:
        await consumer.stop()
