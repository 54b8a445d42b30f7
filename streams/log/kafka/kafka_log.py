"""The log on Apache Kafka."""

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from itertools import zip_longest

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import RecordsToDelete

from amends.domain import bounds
from amends.domain.erasure import placeholders
from amends.domain.errors import Refused, Unavailable
from amends.domain.offsets import FACTS, Offsets, Partition, Span, Topic
from amends.streams.log.kafka import clients, restore
from amends.streams.log.kafka.access import KafkaAccess
from amends.streams.log.kafka.encryption import Envelope, encrypt_if_many
from amends.streams.log.kafka.key_store import KeyStore, envelopes_in, without_ciphertexts
from amends.streams.log.kafka.refusals import refusal
from amends.streams.log.kafka.topics import Topics
from amends.streams.log.protocol import (
    Batch,
    LastAppend,
    PositionLost,
    Put,
    message_bytes,
    read_at,
    split_batch,
)

# At debug level aiokafka logs each request in full, and a login request contains the password.
logging.getLogger("aiokafka.conn").addFilter(
    lambda record: "SaslAuthenticate" not in record.getMessage()
)

FETCH_SECONDS = 20


class KafkaLog:
    """Reads by offset and joins no consumer group, because positions are stored in ClickHouse.

    Kafka's records cannot be overwritten, so their personal parts are stored encrypted.
    """

    id: str
    preparer = staticmethod(encrypt_if_many)

    def __init__(self, access: KafkaAccess, topics: Topics) -> None:
        self.access, self.topics = access, topics
        self.keys = KeyStore(self)
        self._admin = clients.new_admin(access)
        self._producer: AIOKafkaProducer | None = None
        self._actions_partition = secrets.randbits(32)  # Spreads writers over the partitions.
        self._consumer = self._new_consumer("read_committed")
        self._uncommitted: AIOKafkaConsumer | None = None  # Used only by `acknowledged`.
        self._starting = asyncio.Lock()
        self._reading, self._writing = asyncio.Lock(), asyncio.Lock()
        self._last_append = LastAppend()

    @classmethod
    @asynccontextmanager
    async def open(cls, access: KafkaAccess, topics: Topics) -> AsyncIterator["KafkaLog"]:
        """Connect, and create the topics that are missing."""
        log = cls(access, topics)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(log._admin.close)
            stack.push_async_callback(clients.stop_consumer, log._consumer)
            stack.push_async_callback(log._drop_producer)
            stack.push_async_callback(log._stop_uncommitted)
            async with log._with_timeout(bounds.CONNECT_SECONDS * len(access.servers.split(","))):
                await log._admin.start()
            async with log._with_timeout():
                log.id = f"kafka-{await topics.prepare(log._admin)}"
            async with log._with_timeout():
                await log._consumer.start()
            yield log

    def __str__(self) -> str:
        return f"Kafka at {self.access.servers}"

    async def append(self, topic: Topic, values: Sequence[bytes]) -> None:
        if not values:
            return
        with self._last_append.watched():
            await self.send(topic, await self.keys.encrypt(topic, values))

    async def check_writable(self) -> None:
        self._last_append.check()
        async with self._with_timeout():
            await self.topics.check_writable(self._admin)
        await self.ends()  # Only each partition's leader can answer this.

    async def send(self, topic: Topic, values: Sequence[bytes], keys: Sequence[bytes] = ()) -> None:
        """Append values as they are. `keys` are Kafka's message keys."""
        name = self.topics.name(topic)
        async with self._writing:
            try:
                async with self._with_timeout():
                    if not (producer := self._producer):
                        producer = self._producer = clients.new_producer(self.access)
                        await producer.start()
                    number = await self._partition_of(topic, producer)
                    # Wait for each batch before sending the next, so that a failure leaves no gap.
                    batch = producer.create_batch()
                    for value, key in zip_longest(values, keys):
                        while batch.append(key=key, value=value, timestamp=None) is None:
                            await (await producer.send_batch(batch, name, partition=number))
                            batch = producer.create_batch()
                    await (await producer.send_batch(batch, name, partition=number))
            except BaseException:
                await self._drop_producer()
                raise

    async def starts(self) -> Offsets:
        return await self._offsets(self._consumer.beginning_offsets)

    async def ends(self) -> Offsets:
        return await self._offsets(self._consumer.end_offsets)

    async def acknowledged(self) -> Offsets:
        async with self._starting, self._with_timeout():
            if self._uncommitted is None:
                self._uncommitted = self._new_consumer("read_uncommitted")
                try:
                    await self._uncommitted.start()
                except BaseException:
                    await self._stop_uncommitted()
                    raise
        return await self._offsets(self._uncommitted.end_offsets)

    async def create_facts_topic(self) -> None:
        async with self._with_timeout():
            await self.topics.create(self._admin, [Topic.FACTS])

    async def start(self, partition: Partition) -> int:
        async with self._with_timeout():
            where = self.topics.locate(partition)
            return int((await self._consumer.beginning_offsets([where]))[where])

    async def end(self, partition: Partition) -> int:
        async with self._with_timeout():
            [end] = (await self._consumer.end_offsets([self.topics.locate(partition)])).values()
        return int(end)

    async def check_group(self, group: str) -> None:
        """Raise Refused if this user may not join the group. Faust would hang with no message."""
        # Ignore other errors: the coordinator may not be ready yet, and Faust waits for it.
        with suppress(errors.KafkaError, OSError):
            try:
                await self._admin.find_coordinator(group)
            except errors.GroupAuthorizationFailedError:
                raise self._not_allowed(f"Read on the group {group}") from None

    async def read(self, span: Span) -> AsyncIterator[Batch]:
        async for batch in self.read_stored(span):
            yield await self.keys.decrypt(batch)

    async def read_placeholders(self, span: Span) -> AsyncIterator[Batch]:
        """Use another consumer, so that hashing a backlog keeps no other reader waiting."""
        consumer = self._new_consumer("read_committed")
        try:
            async with self._with_timeout():
                await consumer.start()
            while span.start < span.end:
                async with self._with_timeout():
                    batch = await self._fetch(consumer, span)
                for part in split_batch(batch, bounds.LEAF_SLICE_RECORDS):
                    yield without_ciphertexts(part)
                span = Span(span.partition, batch.end, span.end)
        finally:
            await clients.stop_consumer(consumer)

    async def read_stored(self, span: Span) -> AsyncIterator[Batch]:
        while span.start < span.end:
            async with self._reading, self._with_timeout():
                batch = await self._fetch(self._consumer, span)
            yield batch
            span = Span(span.partition, batch.end, span.end)

    async def erase(self, partition: Partition, offsets: Collection[int]) -> list[int]:
        envelopes, unencrypted = dict[int, Envelope](), []
        async for batch in read_at(self.read_stored, partition, offsets):
            envelopes |= envelopes_in(batch)
            for record in (record for record in batch.records if record.offset not in envelopes):
                if placeholders.split(partition.topic, message_bytes(record, partition)).personal:
                    unencrypted.append(record.offset)
        if envelopes:
            await self.keys.destroy(envelopes.values())
        return unencrypted

    async def drop(self, span: Span) -> None:
        """Kafka can delete only the start of a partition."""
        if span.start or span.end <= await self.start(span.partition):
            return
        where = self.topics.locate(span.partition)
        async with self._with_timeout():
            try:
                await self._admin.delete_records({where: RecordsToDelete(span.end)})
            except errors.TopicAuthorizationFailedError:
                raise self._not_allowed(f"Delete on the topic {where.topic}") from None

    async def purge(self) -> bool:
        """Facts are only a cache, so all of them are erased, and none has to be searched for."""
        async with self._with_timeout():
            has_facts = self.topics.name(Topic.FACTS) in await self._admin.list_topics()
        if has_facts:
            position, end, envelopes = 0, await self.end(FACTS), list[Envelope]()
            while (position := max(position, await self.start(FACTS))) < end:
                with suppress(PositionLost):  # They expired meanwhile.
                    async for batch in self.read_stored(Span(FACTS, position, end)):
                        envelopes += envelopes_in(batch).values()
                        position = batch.end
            await self.keys.destroy(envelopes)
        return await self.keys.wait_for_compaction()

    async def retention(self, topic: Topic) -> timedelta | None:
        async with self._with_timeout():
            settings = (await self.topics.settings(self._admin, [topic]))[topic].in_force
        kept, segment = int(settings["retention.ms"]), int(settings.get("segment.ms", 0))
        return None if kept < 0 else timedelta(milliseconds=kept + segment)

    async def give_up_lost_keys(self) -> bool:
        starts, used = await self.starts(), Counter[str]()
        for partition, end in (await self.ends()).items():
            async for batch in self.read_stored(Span(partition, starts.get(partition, 0), end)):
                times = {record.offset: record.timestamp for record in batch.records}
                for offset, envelope in envelopes_in(batch).items():
                    used[envelope.block] = max(used[envelope.block], times[offset])
        return await self.keys.give_up_lost(used)

    def restoring(
        self, ends: Offsets, digest: str, disposable: Offsets
    ) -> AbstractAsyncContextManager[Put]:
        return restore.restoring(self, self._admin, ends, digest, disposable)

    async def _offsets(
        self, query: Callable[[list[TopicPartition]], Awaitable[dict[TopicPartition, int]]]
    ) -> Offsets:
        async with self._with_timeout():
            partitions = await self.topics.partitions(self._admin)
            offsets = await query([self.topics.locate(partition) for partition in partitions])
        return {partition: offsets[self.topics.locate(partition)] for partition in partitions}

    async def _fetch(self, consumer: AIOKafkaConsumer, span: Span) -> Batch:
        where = self.topics.locate(span.partition)
        if consumer.assignment() != {where}:
            consumer.assign([where])
        consumer.seek(where, span.start)
        consumer.resume(where)
        try:
            # The position also moves past transaction markers, which are not records.
            records = []
            while (position := await consumer.position(where)) == span.start:
                fetched = await consumer.getmany(timeout_ms=100, max_records=bounds.BATCH_EVENTS)
                records = fetched.get(where, [])
        except errors.OffsetOutOfRangeError:
            raise PositionLost(span.partition, span.start) from None
        finally:
            consumer.pause(where)
        wanted = [record for record in records if record.offset < span.end]
        return Batch(span.partition, span.start, min(position, span.end), wanted)

    async def _partition_of(self, topic: Topic, producer: AIOKafkaProducer) -> int:
        if topic is not Topic.ACTIONS:
            return 0
        self._actions_partition %= len(await producer.partitions_for(self.topics.name(topic)))
        return self._actions_partition

    def _new_consumer(self, isolation: str) -> AIOKafkaConsumer:
        return AIOKafkaConsumer(
            bootstrap_servers=self.access.servers,
            **self.access.options(),
            request_timeout_ms=1000 * FETCH_SECONDS,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level=isolation,
            max_partition_fetch_bytes=bounds.BATCH_BYTES,
            # A fetch that waits for new records would delay the next request on its connection.
            fetch_max_wait_ms=10,
        )

    async def _stop_uncommitted(self) -> None:
        consumer, self._uncommitted = self._uncommitted, None
        if consumer:
            await clients.stop_consumer(consumer)

    async def _drop_producer(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            await clients.stop_producer(producer)

    def _not_allowed(self, right: str) -> Refused:
        return Refused(f"{self} refused: this user lacks {right}. Check its ACLs.")

    @asynccontextmanager
    async def _with_timeout(self, seconds: float = bounds.STALL_SECONDS) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except errors.TopicAuthorizationFailedError as error:
            raise self._not_allowed(f"a right to the topic {error.args[0]}") from None
        except errors.ClusterAuthorizationFailedError:
            raise self._not_allowed("a right to the cluster") from None
        except (errors.KafkaError, OSError) as error:
            unreached = isinstance(error, errors.KafkaConnectionError | errors.NodeNotReadyError)
            if unreached and (cause := await refusal(self.access)):
                raise type(cause)(f"{self} cannot be used: {cause}") from None
            why = f"no answer in {seconds} s" if isinstance(error, TimeoutError) else error
            raise Unavailable(f"{self} cannot be used ({why}). Check AMENDS_KAFKA.") from None
