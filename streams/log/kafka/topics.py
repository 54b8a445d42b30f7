"""amends' topics on Kafka: their names, and how they are created and checked."""

import asyncio
import logging
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAuthorizationFailedError, for_code

from amends.domain.errors import AmendsError, Misuse, Unavailable
from amends.domain.offsets import LEDGER_TOPICS, Partition, Topic
from amends.streams.log.kafka.topic_settings import (
    DEFAULTS,
    FOR_FACTS,
    FOR_KEYS,
    MUST_KEEP,
    TopicSettings,
)

_SET_ON_THE_TOPIC = 1  # Kafka's code for where a setting comes from.
_CHANGE_REFUSED = (errors.PolicyViolationError, errors.InvalidRequestError)

logger = logging.getLogger(__name__)  # Not structlog, because the SDK imports this module.


@dataclass(frozen=True)
class Topics:
    prefix: str
    action_partitions: int = 1
    only: tuple[Topic, ...] = ()  # The topics that an agent uses. It may have no right to others.
    to_restore: bool = False

    @property
    def marker(self) -> str:
        """The name of a topic that exists only while a restore is incomplete."""
        return f"{self.prefix}.restoring"

    @property
    def used(self) -> tuple[Topic, ...]:
        """The topics that this process needs. Reading the controls takes their checksums too."""
        if Topic.CONTROLS in self.only:
            return (*self.only, Topic.CHECKSUMS)
        return self.only or LEDGER_TOPICS

    @property
    def _needed(self) -> tuple[Topic, ...]:
        return self.used if self.only == (Topic.CONTROLS,) else (Topic.KEYS, *self.used)

    def name(self, topic: Topic) -> str:
        return f"{self.prefix}.{topic}"

    def locate(self, partition: Partition) -> TopicPartition:
        return TopicPartition(self.name(partition.topic), partition.number)

    def partition(self, name: str, number: int) -> Partition:
        return Partition(Topic(name.removeprefix(f"{self.prefix}.")), number)

    async def partitions(self, admin: AIOKafkaAdminClient) -> list[Partition]:
        """List the partitions that exist now. Raises a KafkaError if a topic is not ready."""
        return sorted(await self._described(admin))

    async def prepare(self, admin: AIOKafkaAdminClient) -> str:
        """Create the topics that are missing, check the rest, and return the cluster's id."""
        cluster = await admin.describe_cluster()
        missing = await self._missing(admin, (*self._needed, Topic.ERASURES))
        if Topic.KEYS in missing:
            if Topic.ERASURES not in missing:
                raise AmendsError(self._keys_lost())
            await self.create(admin, [Topic.KEYS])
        if set(missing).intersection(self.used):
            await self.create(admin, self.used)
        if not self.only:
            await self.check_settings(admin, self._needed)
            for topic, number in await self.partitions(admin):
                if number and topic in MUST_KEEP:
                    raise Misuse(
                        f"The topic {self.name(topic)} has more than one partition, so its "
                        "records could be read out of order. It needs exactly one partition: if "
                        "it is empty, delete it, and amends creates it again."
                    )
        elif Topic.ACTIONS in self.only:
            with suppress(TopicAuthorizationFailedError):  # An agent needs no DescribeConfigs.
                await self.check_settings(admin, [Topic.ACTIONS])
        return str(cluster["cluster_id"])

    async def create(self, admin: AIOKafkaAdminClient, topics: Collection[Topic]) -> None:
        """Create those of the topics that are missing."""
        # Try three replicas first: a broker that is down is not listed, but can be given one.
        replicas = 3
        while missing := await self._missing(admin, topics):
            answer = await admin.create_topics([self._new(topic, replicas) for topic in missing])
            for name, code, *_ in answer.topic_errors:
                if code == errors.InvalidReplicationFactorError.errno and replicas > 1:
                    replicas -= 1
                    break
                if code not in (0, errors.TopicAlreadyExistsError.errno):
                    raise for_code(code)(name)
            await asyncio.sleep(0.05)

    async def check_settings(
        self, admin: AIOKafkaAdminClient, topics: Iterable[Topic], keep_all: bool = False
    ) -> None:
        """Refuse a topic that could lose records, unless amends can fix an inherited default."""
        for topic, settings in (await self.settings(admin, topics)).items():
            if not (needs := settings.required_changes(topic, keep_all)):
                continue
            name = self.name(topic)
            if settings.may_fix(needs):
                with suppress(TopicAuthorizationFailedError, *_CHANGE_REFUSED):
                    await self.alter(admin, topic, settings.own | needs)
                    logger.warning("%s had the broker's defaults, and now has %s", name, needs)
                    continue
            raise Misuse(settings.refusal(name, needs))

    async def check_writable(self, admin: AIOKafkaAdminClient) -> None:
        """Raise if the brokers' metadata shows that a topic would refuse or lose an append."""
        if missing := await self._missing(admin, self._needed):
            raise Unavailable(f"The topic {self.name(missing[0])} has been deleted.")
        by_topic = await self.settings(admin, self._needed)
        for topic, settings in by_topic.items():
            if needs := settings.required_changes(topic):
                raise Misuse(settings.refusal(self.name(topic), needs))
        for partition, state in (await self._described(admin)).items():
            if state["leader"] < 0:
                raise Unavailable(f"{self.prefix}.{partition} has no leader.")
            if len(state["isr"]) < by_topic[partition.topic].min_in_sync:
                raise Unavailable(f"{self.prefix}.{partition} has too few replicas in sync.")

    async def settings(
        self, admin: AIOKafkaAdminClient, topics: Iterable[Topic]
    ) -> dict[Topic, TopicSettings]:
        named, result = {self.name(topic): topic for topic in topics}, {}
        resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in named]
        for answer in await admin.describe_configs(resources):
            for code, _, _, name, entries in answer.resources:
                if code:
                    raise for_code(code)(name)
                given = [entry for entry in entries if entry[1] is not None]
                result[named[name]] = TopicSettings(
                    {key: value for key, value, *_ in given},
                    {key: value for key, value, _, by, *_ in given if by == _SET_ON_THE_TOPIC},
                )
        return result

    async def alter(self, admin: AIOKafkaAdminClient, topic: Topic, own: Mapping[str, str]) -> None:
        """Replace all the settings that were made on the topic itself."""
        resource = ConfigResource(ConfigResourceType.TOPIC, self.name(topic), dict(own))
        [answer] = await admin.alter_configs([resource])
        [(code, _, _, name)] = answer.resources
        if code:
            raise for_code(code)(name)

    async def _described(self, admin: AIOKafkaAdminClient) -> dict[Partition, dict[str, Any]]:
        result = {}
        for topic in await admin.describe_topics([self.name(topic) for topic in self.used]):
            if topic["error_code"]:
                raise for_code(topic["error_code"])(topic["topic"])
            for state in topic["partitions"]:
                result[self.partition(topic["topic"], state["partition"])] = state
        return result

    async def _missing(self, admin: AIOKafkaAdminClient, topics: Iterable[Topic]) -> list[Topic]:
        # List all topics, because asking by name lets a broker create the topic with its defaults.
        present = set(await admin.list_topics())
        if self.marker in present and not self.to_restore:
            raise Unavailable(
                f"A restore into the topics {self.prefix}.* is not complete. If it has stopped, "
                "run `amends restore` again with the same file."
            )
        return [topic for topic in topics if self.name(topic) not in present]

    def _keys_lost(self) -> str:
        """The topic of keys is created before that of erasures, so it has been deleted."""
        name, settings = self.name(Topic.KEYS), (f"--config {k}={v}" for k, v in FOR_KEYS.items())
        return (
            f"The topic {name} is missing, and the log's records cannot be read without it. To get "
            "them back, `amends restore` an export under another AMENDS_PREFIX. To go on without "
            f"their personal data, run `kafka-topics.sh --bootstrap-server BROKER --create --topic "
            f"{name} --partitions 1 {' '.join(settings)}`, and then `amends rebuild --accept-loss`."
        )

    def _new(self, topic: Topic, replicas: int) -> NewTopic:
        settings = DEFAULTS | {"min.insync.replicas": str(max(1, replicas - 1))}
        settings |= {Topic.FACTS: FOR_FACTS, Topic.KEYS: FOR_KEYS}.get(topic, {})
        partitions = self.action_partitions if topic is Topic.ACTIONS else 1
        return NewTopic(self.name(topic), partitions, replicas, topic_configs=settings)
