"""What deploy/grant-acls.sh grants, on a real broker with Kafka's own authorizer."""

import argparse
import asyncio
import os
import subprocess
from collections import namedtuple
from itertools import product
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import TopicAuthorizationFailedError
from aiokafka.protocol.admin import CreateAclsRequest

import amends as sdk
from amends.app.settings import Settings
from amends.app.wiring import open_log
from amends.domain.errors import Misuse, Refused
from amends.domain.offsets import LEDGER_TOPICS, Partition, Span, Topic
from amends.streams.log.kafka.topics import Topics
from support.broker import LIMITED_USERS
from support.drivers import as_bytes
from support.processes import eventually
from support.samples import event, request

SCRIPT = Path(__file__).parents[2] / "deploy/grant-acls.sh"
# The codes in Kafka's protocol for the names that kafka-acls.sh takes.
RESOURCES = {"topic": 2, "group": 3}
PATTERNS = {"literal": 3, "prefixed": 4}
OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Describe": 8, "DescribeConfigs": 10}
ALLOW = 3
Acl = namedtuple("Acl", "resource name pattern principal host operation permission")


def acls_in(command):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--add", action="store_true", required=True)
    parser.add_argument("--bootstrap-server", required=True)
    parser.add_argument("--allow-principal", required=True)
    parser.add_argument("--resource-pattern-type", default="literal")
    for option in (*RESOURCES, "operation"):
        parser.add_argument(f"--{option}", action="append", default=[])
    given = parser.parse_args(command.split())
    pattern, who = PATTERNS[given.resource_pattern_type], given.allow_principal
    return [
        Acl(number, name, pattern, who, "*", OPERATIONS[operation], ALLOW)
        for resource, number in RESOURCES.items()
        for name, operation in product(getattr(given, resource), given.operation)
    ]


class Cluster:
    """A broker whose restricted users are each named after the role that the script grants them."""

    def __init__(self, broker, prefix, folder):
        self._broker, self.prefix = broker, prefix
        # A fake kafka-acls.sh, because each run of the real one would start a JVM.
        (folder / "kafka-acls.sh").write_text('#!/bin/sh\necho "$@"\n')
        (folder / "kafka-acls.sh").chmod(0o755)
        self._env = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "AMENDS_PREFIX": prefix}

    def acls(self, user):
        command = [SCRIPT, user, f"User:{user}", "--bootstrap-server", self._broker.address]
        lines = subprocess.check_output(command, env=self._env, text=True).splitlines()
        return [acl for line in lines for acl in acls_in(line)]

    async def grant(self, acls):
        admin = AIOKafkaAdminClient(bootstrap_servers=self._broker.address)
        await admin.start()
        try:
            for acl in acls:
                answer = await admin._send_request(CreateAclsRequest(*acl))
                assert [code for code, _ in answer.creation_responses] == [0]
        finally:
            await admin.close()

    async def set_up(self, without=lambda acl: False):
        await self.grant(a for user in LIMITED_USERS for a in self.acls(user) if not without(a))

    def environment(self, user):
        return self._broker.environment("SASL_PLAINTEXT", user) | {"AMENDS_PREFIX": self.prefix}

    def log(self, user, *only):
        return open_log(Settings.from_environment(self.environment(user)), *only)

    async def produce(self, user, topic, value):
        """Send with a stock producer, as an agent in any language would."""
        access = Settings.from_environment(self.environment(user)).kafka_access()
        async with AIOKafkaProducer(
            bootstrap_servers=access.servers, enable_idempotence=True, **access.options()
        ) as producer:
            await producer.send_and_wait(f"{self.prefix}.{topic}", as_bytes(value))


@pytest.fixture
def cluster(broker, prefix, tmp_path):
    return Cluster(broker, prefix, tmp_path)


def test_a_worker_an_agent_and_an_sdk_work_with_only_their_grants(
    cluster, amends, clickhouse, provider, catalog_file, tmp_path
):
    asyncio.run(cluster.set_up())
    amends.env |= cluster.environment("ledger") | {"AMENDS_CLICKHOUSE": clickhouse}
    amends.run("limit", "set", "one", "--tool", "pay", "--count", 1)
    amends.start("worker")
    own = {"AMENDS_CATALOG": str(catalog_file), "AMENDS_DATA": str(tmp_path / "agent")}
    ledger = sdk.Ledger(on_unavailable="block", settings=cluster.environment("sdk") | own)

    @ledger.tool
    def pay(cents):
        return sdk.current().action_id

    asyncio.run(cluster.produce("agent", Topic.ACTIONS, event("a")))
    asyncio.run(cluster.produce("agent", Topic.UNDOS, request("a")))
    try:
        with ledger.call("call-1") as call:
            paid = pay(1)
            with pytest.raises(sdk.Blocked) as blocked:
                pay(2)
            [answer] = call.undo(last=1, wait=90)
    finally:
        assert ledger.close()

    assert (blocked.value.reason, answer["undo_state"]) == ("over_limit", "reversed")
    eventually(lambda: provider.undone == {"a": 1, paid: 1})


@pytest.mark.parametrize(
    ("user", "writes", "reads"),
    [
        ("agent", {"actions", "undos"}, set()),
        ("sdk", {"actions", "holds"}, {"controls", "holds", "decisions", "checksums"}),
    ],
)
async def test_every_other_topic_is_refused(cluster, user, writes, reads):
    await cluster.set_up()
    written, read, refusals = set(), set(), []

    async with cluster.log("ledger") as log:
        for topic in LEDGER_TOPICS:
            await log.append(topic, [b"the ledger's"])
        before = await log.ends()
        for topic in LEDGER_TOPICS:
            try:
                await cluster.produce(user, topic, b"an agent's")
            except TopicAuthorizationFailedError:
                continue
            written.add(topic)
        grown = {where.topic for where, end in (await log.ends()).items() if end > before[where]}

    for where in (where for where, end in before.items() if end):
        try:
            async with cluster.log(user, where.topic) as log:
                read |= {where.topic async for _ in log.read(Span(where, 0, 1))}
        except Refused as error:
            # Controls need checksums, and the other topics need keys.
            needed = (*Topics(cluster.prefix, only=(where.topic,)).used, Topic.KEYS)
            named = [f"a right to the topic {cluster.prefix}.{topic}" for topic in needed]
            refusals.append(any(text in str(error) for text in named))

    assert (written, grown, read) == (writes, writes, reads)
    assert refusals == [True] * (len(LEDGER_TOPICS) - len(reads))


@pytest.mark.parametrize("operation", ["Create", "DescribeConfigs", "Read", "Write"])
async def test_each_right_to_the_topics_is_needed_and_its_lack_is_named(cluster, operation):
    lacking = RESOURCES["topic"], OPERATIONS[operation]
    await cluster.set_up(without=lambda acl: (acl.resource, acl.operation) == lacking)

    async def use_the_log():
        async with cluster.log("ledger") as log:
            await log.append(Topic.CONTROLS, [b"one"])
            await anext(log.read(Span(Partition(Topic.CONTROLS), 0, 1)))

    with pytest.raises(Refused, match=rf"a right to the topic {cluster.prefix}\."):
        await use_the_log()


async def test_a_topic_that_the_ledger_may_not_mend_is_refused_with_the_remedy(cluster, broker):
    await cluster.set_up()
    admin = AIOKafkaAdminClient(bootstrap_servers=broker.address)
    await admin.start()
    await admin.create_topics([NewTopic(f"{cluster.prefix}.actions", 1, 1)])
    await admin.close()

    with pytest.raises(Misuse, match=r"--add-config retention\.ms=-1"):
        async with cluster.log("ledger"):
            pass


def test_a_worker_that_may_not_join_its_group_says_so_and_exits(cluster, amends, clickhouse):
    asyncio.run(cluster.set_up(without=lambda acl: acl.resource == RESOURCES["group"]))
    amends.env |= cluster.environment("ledger") | {"AMENDS_CLICKHOUSE": clickhouse}

    stderr = amends.run("worker", "--role", "projector", status=1).stderr

    assert f"lacks Read on the group {cluster.prefix}.projector. Check its ACLs." in stderr
