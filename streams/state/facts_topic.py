"""Carries facts from a fleet's projectors to its stores, one message for each slice of the log.

A store that misses a message parses that slice itself, so nothing here has to succeed.
"""

from collections.abc import AsyncIterator, Callable

import structlog
from msgspec import DecodeError, msgpack

from amends.domain.erasure.placeholders import is_placeholder
from amends.domain.errors import Unavailable
from amends.domain.offsets import Partition, Topic
from amends.projections.clickhouse.database import Database
from amends.projections.queries import refill
from amends.streams.log.kafka.kafka_log import KafkaLog
from amends.streams.log.kafka.topic_settings import MESSAGE_BYTES
from amends.streams.log.protocol import Batch
from amends.streams.state.facts import Facts, FactsHeader
from amends.streams.state.state import FORMAT

_LARGEST_BYTES = MESSAGE_BYTES * 2 // 3  # Encryption adds a third.

logger = structlog.get_logger()


class FactsTopic:
    def __init__(self, log: KafkaLog, database: Database) -> None:
        self._log, self._database = log, database
        self._projection = ""

    async def create(self) -> None:
        """Create the topic if it is missing."""
        if not self._projection:
            await self._log.create_facts_topic()
            self._projection = f"{await refill.database_uuid(self._database)} {FORMAT}"

    async def send(self, facts: Facts) -> None:
        try:
            await self.create()
            facts.projection = self._projection
            if len(message := msgpack.encode(facts)) < _LARGEST_BYTES:
                await self._log.append(Topic.FACTS, [message])
        except Unavailable as error:
            logger.warning("facts not sent", reason=str(error))

    async def read(self, batch: Batch, offset: Callable[[Partition], int]) -> AsyncIterator[Facts]:
        """Yield the facts that were made for this database and go beyond the store's `offset`."""
        for record in (await self._log.keys.decrypt(batch)).records:
            if is_placeholder(Topic.FACTS, record.value or b""):
                continue
            try:
                header = msgpack.decode(record.value or b"", type=FactsHeader)
                if header.projection == self._projection and offset(header.partition) < header.end:
                    logger.debug("facts taken", partition=str(header.partition), end=header.end)
                    yield msgpack.decode(record.value or b"", type=Facts)
            except DecodeError as error:
                logger.warning("facts cannot be read", offset=record.offset, reason=str(error))
