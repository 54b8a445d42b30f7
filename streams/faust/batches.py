"""Hands a Faust agent one partition's whole fetch as a single event.

By default Faust acknowledges an event whose handler raised, and takes hundreds of microseconds per
message. Here an offset is committed only once the agent has finished with it. This overrides
private methods, so Faust is pinned, and tests/streams/test_faust.py fails if an event is lost.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from faust.transport.consumer import ConsumerThread
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread, Consumer
from faust.types import TP, Message

from amends.domain import bounds
from amends.domain.offsets import Offsets
from amends.streams.log.kafka.clients import COURTESY_SECONDS, stop_consumer
from amends.streams.log.kafka.topics import Topics
from amends.streams.log.protocol import Batch

_BUSY_WAIT_MS, _QUIET_WAIT_MS = 20, 1500


class _Thread(AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        """Faust would read aborted transactions, and an aborted request must move no money."""
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        return consumer

    async def _fetch_records(self, consumer: Any, *args: Any, **kwargs: Any) -> Any:
        """Wait less in a backlog. aiokafka has one fetch in flight, which omits partitions with
        buffered records, so a long wait on the quiet partitions would delay the busy ones."""
        fetched = await super()._fetch_records(consumer, *args, **kwargs)
        is_busy = sum(map(len, fetched.values())) > bounds.SLICE_EVENTS
        consumer._fetcher._fetch_max_wait_ms = _BUSY_WAIT_MS if is_busy else _QUIET_WAIT_MS
        return fetched

    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        """Give up on a failed commit, which loses nothing. Faust would hang or crash."""
        try:
            async with asyncio.timeout(COURTESY_SECONDS):
                await self._ensure_consumer().commit(
                    {TopicPartition(*tp): offset for tp, offset in offsets.items()}
                )
        except (KafkaError, TimeoutError):
            return False
        return True

    def close(self) -> None:
        """Do nothing. In a rebalance during a stop, Faust would close from the wrong thread."""

    async def on_thread_stop(self) -> None:
        """Stop without raising, or Faust would wait a minute for the thread."""
        await ConsumerThread.on_thread_stop(self)
        if self._consumer is not None:
            await stop_consumer(self._consumer)


class BatchConsumer(Consumer):
    def __init__(
        self,
        *args: Any,
        topics: Topics,
        resume: Callable[[], Awaitable[Offsets]] | None,
        stored: Callable[[], Offsets] | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._topics, self._resume, self._stored = topics, resume, stored
        self._done: dict[TP, int] = {}

    def mark_done(self, batch: Batch) -> None:
        self._done[TP(*self._topics.locate(batch.partition))] = batch.end

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:  # noqa: ASYNC109
        fetched, _ = await self._wait_next_records(timeout)
        generation = self.app.consumer_generation_id
        for where, records in (fetched or {}).items():
            if self.should_stop or not self.flow_active:
                return
            if generation != self.app.consumer_generation_id:
                return  # The next owner resumes from the stored position.
            tp = TP(where.topic, where.partition)
            message = self._to_message(tp, records[-1])
            partition = self._topics.partition(*tp)
            batch = Batch(partition, records[0].offset, records[-1].offset + 1, records)
            message.key, message.value = None, batch  # type: ignore[assignment]
            yield tp, message

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """Resume from the position that is stored with the projection, not from the group's."""
        if not self._resume:
            return await super().seek_to_committed()
        stored = await self._resume()
        offsets = {tp: stored.get(self._topics.partition(*tp), 0) for tp in self.assignment()}
        await self.seek_wait(offsets)
        return offsets

    def _new_consumer_thread(self) -> AIOKafkaConsumerThread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    def on_buffer_full(self, tp: TP) -> None:
        """Let the fetcher wait for space. Faust would pause the partition and sleep a second."""

    async def _add_gap(self, tp: TP, offset_from: int, offset_to: int) -> None:
        """Do nothing. Faust takes a batch's other offsets for a gap, and remembers it for ever."""

    def _new_offset(self, tp: TP) -> int | None:
        self._acked[tp].clear()
        self._acked_index[tp].clear()
        return (
            self._stored().get(self._topics.partition(*tp)) if self._stored else self._done.get(tp)
        )
