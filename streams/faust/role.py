"""One role as a Faust app, with a consumer group of its own."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, cast

import faust
from faust.types.auth import CredentialsT
from mode import CrashingSupervisor

from amends.domain import bounds
from amends.domain.errors import Unavailable
from amends.domain.offsets import Offsets, Partition, Topic
from amends.streams.faust.batches import BatchConsumer
from amends.streams.log.kafka.access import KafkaAccess
from amends.streams.log.kafka.kafka_log import FETCH_SECONDS, KafkaLog
from amends.streams.log.protocol import Batch


class FaustRole:
    def __init__(
        self,
        name: str,
        log: KafkaLog,
        topics: Collection[Topic],
        on_batch: Callable[[Batch], Awaitable[None]],
        resume: Callable[[], Awaitable[Offsets]] | None,
        stored: Callable[[], Offsets] | None = None,
    ) -> None:
        """`resume` gives the starting offsets. The default is the group's, or else the end.

        If work continues after `on_batch` returns, `stored` must return the offsets to commit.
        """
        self._name, self._topics, self._on_batch = name, log.topics, on_batch
        self._log, self._group = log, f"{log.topics.prefix}.{name}"
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._app = app = faust.App(
            self._group,
            broker=[f"kafka://{server.strip()}" for server in log.access.servers.split(",")],
            broker_credentials=_credentials(log.access),
            # Faust would prefer a BROKER_URL that is meant for another program, and log in there.
            env={},
            loop=asyncio.get_running_loop(),
            autodiscover=False,
            web_enabled=False,
            agent_supervisor=CrashingSupervisor,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_recovery_delay=0,
            stream_buffer_maxsize=2,
            # After a rebalance, the partition's next owner repeats any unfinished batch.
            stream_wait_empty=False,
            broker_max_poll_records=bounds.BATCH_EVENTS,
            # Per partition. Small, because an undo request waits behind all that was fetched.
            consumer_max_fetch_size=bounds.MB,
            consumer_auto_offset_reset="earliest" if resume else "latest",
            consumer_metadata_max_age_ms=10_000,
            broker_request_timeout=FETCH_SECONDS,
            broker_heartbeat_interval=1,
            broker_session_timeout=10,
            broker_rebalance_timeout=10,
        )
        # Faust would create folders for tables in the working directory, although there are none.
        app._create_directories = lambda: None  # type: ignore[method-assign]
        transport: Any = app.transport
        transport.Consumer = partial(BatchConsumer, topics=log.topics, resume=resume, stored=stored)
        channel = app.topic(*map(log.topics.name, topics), schema=_NoDecoding())
        app.agent(channel, name=name)(self._agent)

    @property
    def _consumer(self) -> BatchConsumer:
        return cast(BatchConsumer, self._app.consumer)

    def assigned(self) -> set[Partition]:
        """Return the partitions that the group has given to this process."""
        if not self._consumer.flow_active or self._app.rebalancing:
            return set()
        try:
            return {self._topics.partition(*tp) for tp in self._consumer.assignment()}
        except faust.exceptions.ConsumerNotStarted:
            return set()

    async def run(self) -> None:
        """Run until cancelled. Raise if the agent or Faust fails, which Faust alone would not."""
        await self._log.check_group(self._group)
        try:
            await self._app.start()
            while not (self._failure.done() or self._app.crashed):
                await asyncio.wait([self._failure], timeout=0.5)
            if self._failure.done():
                await self._failure
            raise Unavailable(f"Faust stopped the {self._name} role: {self._app.crash_reason!r}")
        finally:
            await self._app.stop()

    async def _agent(self, stream: faust.StreamT[Batch]) -> None:
        async for batch in stream:
            try:
                await self._on_batch(batch)
            except Exception as error:
                if not self._failure.done():
                    self._failure.set_exception(error)
                return
            self._consumer.mark_done(batch)


def _credentials(access: KafkaAccess) -> CredentialsT | None:
    if login := access.login:
        return faust.SASLCredentials(
            username=login.user,
            password=login.password,
            mechanism=login.mechanism,
            ssl_context=access.tls,
        )
    return faust.SSLCredentials(access.tls) if access.tls else None


class _NoDecoding(faust.Schema[Any, Any]):
    """Passes batches through, so that Faust can never skip one for failing to decode."""

    def loads_key(self, app: Any, message: Any, **options: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value
