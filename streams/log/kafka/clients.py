"""Makes aiokafka's producer, and stops its clients in a bounded time."""

import asyncio
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaError, ProducerClosed

from amends.domain import bounds
from amends.streams.log.kafka.access import KafkaAccess
from amends.streams.log.kafka.topic_settings import MESSAGE_BYTES

# A client leaves a silent broker only on its own timeout, so that must be shorter than amends'.
REQUEST_MS = 1000 * bounds.CONNECT_SECONDS
COURTESY_SECONDS = 5  # For optional steps: leaving a group, and committing its offsets.


def new_producer(access: KafkaAccess) -> AIOKafkaProducer:
    return AIOKafkaProducer(
        bootstrap_servers=access.servers,
        **access.options(),
        request_timeout_ms=REQUEST_MS,
        acks="all",
        enable_idempotence=True,
        max_batch_size=bounds.MB // 2,
        max_request_size=MESSAGE_BYTES,
    )


async def stop_producer(producer: AIOKafkaProducer) -> None:
    """Stop by force, or an idempotent producer would retry a failed batch long afterwards."""
    with suppress(KafkaError, TimeoutError):
        await asyncio.wait_for(producer.stop(), 1)
    if (sender := producer._sender.sender_task) and not sender.done():
        sender.cancel()  # The sender then waits for requests in flight, so cancel it twice.
        await asyncio.wait([sender], timeout=1)
        sender.cancel()
        producer._message_accumulator.fail_all(ProducerClosed())
    await producer.client.close()


async def stop_consumer(consumer: AIOKafkaConsumer) -> None:
    """Bound aiokafka's `stop`, which can hang or raise CancelledError if a broker is dead."""
    stopping = asyncio.create_task(consumer.stop())
    try:
        await asyncio.wait([stopping], timeout=COURTESY_SECONDS)
        if stopping.done() and not stopping.cancelled():
            stopping.result()
    finally:
        stopping.cancel()
        await consumer._client.close()
