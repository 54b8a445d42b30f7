"""aiokafka's clients, made to cope with a broker that is down and to stop in a bounded time."""

import asyncio
import random
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, errors
from aiokafka.admin import AIOKafkaAdminClient

from amends.domain import bounds
from amends.streams.log.kafka.access import KafkaAccess
from amends.streams.log.kafka.topic_settings import MESSAGE_BYTES

# A client leaves a silent broker only on its own timeout, so that must be shorter than amends'.
REQUEST_MS = 1000 * bounds.CONNECT_SECONDS
COURTESY_SECONDS = 5  # For optional steps: leaving a group, and committing its offsets.
_NO_ANSWER = (errors.KafkaConnectionError, errors.NodeNotReadyError, errors.RequestTimedOutError)


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    """Uses one broker for as long as it answers, and then tries the others.

    aiokafka's client sends each request once, to any broker. That broker may be dead, or may not
    yet know of a topic that the previous broker listed.
    """

    _chosen: int | None = None

    async def _send_request(self, request: Any, node_id: int | None = None) -> Any:
        if node_id is not None:
            return await self._client.send(node_id, request)
        self._chosen, answer = await self._first_answer(request, self._chosen)
        return answer

    async def _send_to_controller(self, request: Any) -> Any:
        """Under KRaft any broker forwards the request, and any may be named as the controller."""
        controller = self._client.cluster.controller
        _, answer = await self._first_answer(request, controller and controller.nodeId)
        return answer

    async def _first_answer(self, request: Any, preferred: int | None) -> tuple[int, Any]:
        nodes = [broker.nodeId for broker in self._client.cluster.brokers()]
        failure: Exception = errors.NodeNotReadyError("no broker is known")
        for node in sorted(nodes, key=lambda node: (node != preferred, random.random())):
            try:
                return node, await self._client.send(node, request)
            except _NO_ANSWER as error:
                failure = error
        raise failure


def new_admin(access: KafkaAccess) -> Admin:
    options = access.options()
    return Admin(bootstrap_servers=access.servers, **options, request_timeout_ms=REQUEST_MS)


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
    with suppress(errors.KafkaError, TimeoutError):
        await asyncio.wait_for(producer.stop(), 1)
    if (sender := producer._sender.sender_task) and not sender.done():
        sender.cancel()  # The sender then waits for requests in flight, so cancel it twice.
        await asyncio.wait([sender], timeout=1)
        sender.cancel()
        producer._message_accumulator.fail_all(errors.ProducerClosed())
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
