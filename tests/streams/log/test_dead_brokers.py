"""A broker that has just died stays in the cluster's metadata for some seconds."""

import asyncio

import pytest
from aiokafka.client import AIOKafkaClient
from aiokafka.errors import NodeNotReadyError
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.structs import BrokerMetadata

from amends.domain.offsets import DECISIONS, Topic
from amends.streams.faust import batches
from amends.streams.faust.role import FaustRole
from amends.streams.log.kafka.access import KafkaAccess
from amends.streams.log.kafka.kafka_log import KafkaLog
from amends.streams.log.kafka.topics import Topics
from support.processes import free_port


async def test_topics_are_made_and_listed_past_brokers_that_are_dead(kafka, prefix, monkeypatch):
    async with KafkaLog.open(KafkaAccess(kafka), Topics(prefix)) as log:
        admin, port = log._admin, free_port()
        cluster = admin._client.cluster
        monkeypatch.setattr(cluster, "update_metadata", lambda _: None)
        cluster._brokers |= {n: BrokerMetadata(n, "127.0.0.1", port, None) for n in range(50, 90)}
        cluster.controller, admin._chosen = cluster._brokers[50], 51

        await Topics(f"{prefix}-2").prepare(admin)

        assert (await log.ends())[DECISIONS] == 0
        assert f"{prefix}-2.decisions" in await admin.list_topics()


async def test_an_append_that_was_given_up_is_not_sent_any_more(kafka, prefix, monkeypatch):
    has_failed, send = asyncio.Event(), AIOKafkaClient.send

    async def send_or_fail(client, node, request, **options):
        if isinstance(request, ProduceRequest):
            has_failed.set()
            raise NodeNotReadyError
        return await send(client, node, request, **options)

    async with KafkaLog.open(KafkaAccess(kafka), Topics(prefix)) as log:
        await log.append(Topic.UNDOS, [b"one"])
        sender = log._producer._sender.sender_task
        monkeypatch.setattr(AIOKafkaClient, "send", send_or_fail)
        appending = asyncio.create_task(log.append(Topic.UNDOS, [b"two"]))
        await has_failed.wait()
        appending.cancel()
        await asyncio.wait([appending])

        assert sender.done()


# The consumer's thread must not die, or Faust waits a minute for it.
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("failing", [FetchRequest, OffsetCommitRequest], ids=["fetch", "commit"])
async def test_a_role_stops_cleanly_while_its_requests_fail(kafka, prefix, monkeypatch, failing):
    loop, has_failed, send = asyncio.get_running_loop(), asyncio.Event(), AIOKafkaClient.send

    async def send_or_fail(client, node, request, **options):
        if isinstance(request, failing):
            loop.call_soon_threadsafe(has_failed.set)
            raise NodeNotReadyError
        return await send(client, node, request, **options)

    async def nothing(*_):
        return {}

    monkeypatch.setattr(AIOKafkaClient, "send", send_or_fail)
    monkeypatch.setattr(batches, "COURTESY_SECONDS", 0.3)
    async with KafkaLog.open(KafkaAccess(kafka), Topics(prefix)) as log:
        await log.append(Topic.UNDOS, [b"one"])
        role = FaustRole("any", log, [Topic.UNDOS], nothing, nothing)
        role._app.conf.broker_commit_interval = 0.1
        running = asyncio.create_task(role.run())
        await has_failed.wait()
        running.cancel()
        await asyncio.wait([running])

    assert running.cancelled()
