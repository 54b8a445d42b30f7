"""Fills empty topics with records that keep their offsets and their times.

That cannot be one transaction. So empty marker topics keep every other command out until the
restore is complete, and an interrupted restore continues where it stopped.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Protocol

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.errors import KafkaError, for_code

from amends.domain import bounds
from amends.domain.erasure.placeholders import placeholder
from amends.domain.errors import AmendsError, Unavailable
from amends.domain.offsets import LEDGER_TOPICS, Offsets, Partition, Span
from amends.domain.roles import Role
from amends.streams.log.kafka.access import KafkaAccess
from amends.streams.log.kafka.clients import new_producer, stop_producer
from amends.streams.log.kafka.key_store import KeyStore
from amends.streams.log.kafka.topic_settings import CLOCK, HEADER_BYTES, MESSAGE_BYTES
from amends.streams.log.kafka.topics import Topics
from amends.streams.log.protocol import Log, NotEmpty, PlainRecord, Put, Record

# Time for a topic's new settings to reach every broker. No broker reports that they have.
_SPREAD_SECONDS = 1
_START_AGAIN = "Delete its topics, or use another AMENDS_PREFIX."


class _KafkaLog(Log, Protocol):
    access: KafkaAccess
    topics: Topics
    keys: KeyStore


@asynccontextmanager
async def restoring(
    log: _KafkaLog, admin: AIOKafkaAdminClient, ends: Offsets, digest: str, disposable: Offsets
) -> AsyncIterator[Put]:
    topics = log.topics
    markers = [f"{topics.marker}-{digest[:16]}", topics.marker]  # The first names the export.
    async with AsyncExitStack() as stack:
        async with _with_timeout(log):
            await _refuse_workers(admin, topics)
            await topics.check_settings(admin, LEDGER_TOPICS, keep_all=True)
            present = set(await admin.list_topics())
            existing = {partition: end for partition, end in (await log.ends()).items() if end}
            if existing and existing != disposable and not present.issuperset(markers):
                if topics.marker not in present:
                    raise NotEmpty(log)
                raise AmendsError(f"{log} holds a part of another export. Restore that one.")
            await _create(admin, [name for name in markers if name not in present])
            if existing and existing == disposable:
                await _delete(admin, [topics.name(partition.topic) for partition in existing])
                await topics.prepare(admin)
            await _add_partitions(admin, topics, ends)
            await _set_clocks(admin, topics, "CreateTime")
            producer = new_producer(log.access)
            stack.push_async_callback(stop_producer, producer)
            await producer.start()
        yield partial(_put, log, producer, await log.ends())
        if any(end != ends.get(partition, 0) for partition, end in (await log.ends()).items()):
            raise AmendsError(f"{log} holds records that are not in this export. {_START_AGAIN}")
        async with _with_timeout(log):
            await _set_clocks(admin, topics, "LogAppendTime")
            await _delete(admin, markers[::-1])


async def _put(
    log: _KafkaLog,
    producer: AIOKafkaProducer,
    existing: Offsets,
    partition: Partition,
    records: Sequence[PlainRecord],
) -> None:
    def compared(some: Sequence[Record]) -> list[tuple[int, int, bytes]]:
        return [(r.offset, r.timestamp, placeholder(partition.topic, r.value or b"")) for r in some]

    start = records[0].offset
    done = max(0, min(len(records), existing[partition] - start))
    async for logged in log.read(Span(partition, start, start + done)):
        if compared(logged.records) != compared(records[logged.start - start : logged.end - start]):
            raise AmendsError(f"{log} holds records that are not in this export. {_START_AGAIN}")
    records, done = await _encrypted(log, partition, records[done:]), 0
    while done < len(records):
        batch, first = producer.create_batch(), records[done]
        for _, timestamp, value in records[done:]:
            if batch.append(key=None, value=value, timestamp=timestamp) is None:
                break
            done += 1
        async with _with_timeout(log):
            name = log.topics.name(partition.topic)
            stored = await (await producer.send_batch(batch, name, partition=partition.number))
        if stored.offset != first.offset:
            raise AmendsError(f"Something else writes to {name}. Stop it. {_START_AGAIN}")
        if stored.timestamp_type:
            raise AmendsError(f"A broker has put its own time on {name}. {_START_AGAIN}")


async def _encrypted(
    log: _KafkaLog, partition: Partition, records: Sequence[PlainRecord]
) -> list[PlainRecord]:
    """Another producer's record may be too large to be an event, and too large to encrypt."""
    plain = [record.value for record in records]
    # The placeholder repeats a part of the record, which matters only near Kafka's maximum.
    exactly = all(len(value) < MESSAGE_BYTES // 3 for value in plain)
    values = await log.keys.encrypt(partition.topic, plain, exactly)
    return [
        record._replace(value=value) if len(value) < MESSAGE_BYTES - HEADER_BYTES else record
        for record, value in zip(records, values, strict=True)
    ]


async def _refuse_workers(admin: AIOKafkaAdminClient, topics: Topics) -> None:
    """Raise if a worker is running, because it would decide on a partly restored log."""
    names = tuple(f"{topics.prefix}.{role}" for role in Role)
    groups = [name for name, *_ in await admin.list_consumer_groups() if name.startswith(names)]
    for answer in await admin.describe_consumer_groups(groups):
        for _, group, _, _, _, members, *_ in answer.groups:
            if members:
                raise AmendsError(
                    f"A worker is in the group {group}. Stop all workers, servers and agents "
                    "before a restore. Nothing was changed."
                )


async def _create(admin: AIOKafkaAdminClient, names: Sequence[str]) -> None:
    replicas = min(3, len((await admin.describe_cluster())["brokers"]))
    answer = await admin.create_topics([NewTopic(name, 1, replicas) for name in names])
    for name, code, *_ in answer.topic_errors:
        if code:
            raise for_code(code)(name)


async def _delete(admin: AIOKafkaAdminClient, names: Sequence[str]) -> None:
    for name, code, *_ in (await admin.delete_topics(names)).topic_error_codes:
        if code:
            raise for_code(code)(name)
    while set(names).intersection(await admin.list_topics()):  # noqa: ASYNC110
        await asyncio.sleep(0.05)


async def _add_partitions(
    admin: AIOKafkaAdminClient, topics: Topics, wanted: Collection[Partition]
) -> None:
    def lacking(existing: Collection[Partition]) -> dict[str, NewPartitions]:
        missing = sorted(set(wanted).difference(existing))
        return {topics.name(topic): NewPartitions(number + 1) for topic, number in missing}

    if more := lacking(await topics.partitions(admin)):
        await admin.create_partitions(more)
        while lacking(await topics.partitions(admin)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def _set_clocks(admin: AIOKafkaAdminClient, topics: Topics, clock: str) -> None:
    """Set whether new records get the producer's time or the broker's. Old ones keep theirs."""
    for topic, settings in (await topics.settings(admin, LEDGER_TOPICS)).items():
        await topics.alter(admin, topic, settings.own | {CLOCK: clock})
    await asyncio.sleep(_SPREAD_SECONDS)


@asynccontextmanager
async def _with_timeout(log: _KafkaLog) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(bounds.STALL_SECONDS):
            yield
    except (KafkaError, OSError) as error:
        why = str(error) or "no answer in time"
        remedy = "Check its ACLs" if "Authorization" in why else "Run the restore again"
        raise Unavailable(f"{log} cannot be used ({why}). {remedy}.") from None
