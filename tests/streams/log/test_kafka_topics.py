"""Topics that amends did not create, and the settings that it needs of them."""

import asyncio

import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from amends.domain import bounds
from amends.domain.errors import AmendsError, Misuse
from amends.domain.offsets import LEDGER_TOPICS, Topic
from amends.streams.log.kafka.access import KafkaAccess
from amends.streams.log.kafka.kafka_log import KafkaLog
from amends.streams.log.kafka.topic_settings import DEFAULTS, TopicSettings
from amends.streams.log.kafka.topics import Topics


@pytest.fixture
async def admin(kafka):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
    await admin.start()
    yield admin
    await admin.close()


async def create(admin, name, settings):
    await admin.create_topics([NewTopic(name, 1, 1, topic_configs=settings)])
    while name not in await admin.list_topics():  # noqa: ASYNC110
        await asyncio.sleep(0.05)


def with_own(own):
    return TopicSettings(DEFAULTS | own, own)


@pytest.mark.parametrize("topic", LEDGER_TOPICS)
@pytest.mark.parametrize(
    "wrong",
    [
        {"cleanup.policy": "compact"},
        {"cleanup.policy": "compact,delete"},
        {"max.message.bytes": "1048588"},
    ],
)
def test_no_topic_may_be_compacted_or_too_small(topic, wrong):
    needs = with_own(wrong).required_changes(topic)

    assert needs == {key: DEFAULTS[key] for key in wrong}
    assert not with_own(wrong).may_fix(needs)


def test_compaction_is_refused_even_as_the_brokers_default():
    settings = TopicSettings(DEFAULTS | {"cleanup.policy": "compact"}, {})

    assert not settings.may_fix(settings.required_changes(Topic.ACTIONS))


def test_a_chosen_retention_is_kept_only_on_what_amends_does_not_decide_by():
    settings = with_own({"retention.ms": "1000"})

    assert {topic for topic in LEDGER_TOPICS if not settings.required_changes(topic)} == {
        "actions",
        "undos",
        "rejects",
    }


@pytest.mark.parametrize("omitted", DEFAULTS)
def test_a_broker_may_omit_a_setting(omitted):
    reported = {key: value for key, value in DEFAULTS.items() if key != omitted}

    assert TopicSettings(reported, {}).required_changes(Topic.DECISIONS) == {}


@pytest.mark.parametrize(
    ("topic", "only", "wrong", "remedy"),
    [
        ("undos", (), {"cleanup.policy": "compact"}, "cleanup.policy=delete"),
        ("actions", (Topic.ACTIONS,), {"max.message.bytes": "1000"}, "max.message.bytes=2097152"),
    ],
)
async def test_the_refusal_gives_the_remedy(kafka, admin, prefix, topic, only, wrong, remedy):
    await create(admin, f"{prefix}.{topic}", DEFAULTS | wrong)

    with pytest.raises(Misuse, match=f"--topic {prefix}.{topic} --add-config {remedy}`"):
        async with KafkaLog.open(KafkaAccess(kafka), Topics(prefix, only=only)):
            pass


async def test_a_topic_with_the_brokers_defaults_is_made_to_keep_everything(kafka, admin, prefix):
    await create(admin, f"{prefix}.actions", own := {"segment.bytes": "20000000"})

    async with KafkaLog.open(KafkaAccess(kafka), topics := Topics(prefix)) as log:
        await log.append(Topic.ACTIONS, [b"x" * bounds.EVENT_BYTES])
    [settings] = (await topics.settings(admin, [Topic.ACTIONS])).values()

    assert settings.in_force.items() >= (DEFAULTS | own).items()


async def test_a_log_is_not_writable_while_a_topic_is_unfit_or_a_restore_runs(kafka, admin, prefix):
    async def until(expected):
        async with asyncio.timeout(30):
            while True:
                try:
                    found = await log.check_writable() or "writable"
                except AmendsError as error:
                    found = str(error)
                if expected in found:
                    return
                await asyncio.sleep(0.05)

    async with KafkaLog.open(KafkaAccess(kafka), topics := Topics(prefix)) as log:
        await topics.alter(admin, Topic.ACTIONS, DEFAULTS | {"min.insync.replicas": "4"})
        await until("too few replicas in sync")
        await topics.alter(admin, Topic.ACTIONS, DEFAULTS | {"cleanup.policy": "compact"})
        await until("is compacted")
        await topics.alter(admin, Topic.ACTIONS, DEFAULTS)
        await create(admin, topics.marker, {})
        await until("A restore")
        await admin.delete_topics([topics.marker])
        await until("writable")
        assert not any((await log.ends()).values())
        await admin.delete_topics([topics.name(Topic.REJECTS)])
        await until("has been deleted")
