"""Both modes of CloudEvents on a real broker, through both of the projector's readers."""

import asyncio
import json
from types import SimpleNamespace

from aiokafka import AIOKafkaProducer

from amends.app.queries import many_actions
from amends.domain.catalog.model import Catalog
from amends.domain.offsets import Partition, Topic
from amends.streams.log.protocol import Batch
from amends.streams.projector import project
from support.drivers import as_bytes
from support.processes import eventually
from support.samples import event

ENVELOPE = {"specversion": "1.0", "id": "1", "source": "/desk", "type": "action.recorded"}
ENVELOPE["time"] = "2026-03-01T08:00:00+00:00"


def headers(**changes):
    return [(f"ce_{name}", value.encode()) for name, value in (ENVELOPE | changes).items()]


async def send(kafka, prefix):
    is_structured = ("content-type", b"application/cloudevents+json; charset=utf-8")
    messages = [
        (event("binary", ts=None), [*headers(), ("content-type", b"application/json")]),
        (ENVELOPE | {"data": event("structured", ts=None)}, [is_structured, *headers()]),
        (event("plain", ts=ENVELOPE["time"]), [("traceparent", b"\xff"), ("empty", None)]),
        (event("foreign", "pay", args={"card": "4242"}), headers(type="com.example.paid")),
    ]
    topic = f"{prefix}.actions"
    async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:
        for value, its_headers in messages:
            await producer.send_and_wait(topic, as_bytes(value), partition=0, headers=its_headers)


async def assert_all_were_read(ledger):
    rows = await ledger.actions()
    [reject] = (await many_actions.list_rejects(ledger.ledger, 10))["rejects"]

    assert [row["action_id"] for row in rows] == ["binary", "structured", "plain"]
    assert {row["ts"].isoformat() for row in rows} == {ENVELOPE["time"]}
    assert ("com.example.paid" in reject["reason"], "4242" in reject["raw"]) == (True, False)


def test_undo_requests_keep_distinct_ids_when_their_headers_are_not_utf8():
    """Requests that share an id count as one, which changes what each undo waits for."""
    senders = [(b"\xfe", b"/desk"), (b"\xff", b"/desk"), (b"1", b"/\xe8"), (b"1", b"/\xe9")]
    common = headers(type="undo.requested")
    records = [
        SimpleNamespace(
            offset=offset,
            timestamp=1,
            value=as_bytes({"call_id": "c1"}),
            headers=[*common, ("ce_id", event_id), ("ce_source", source)],
        )
        for offset, (event_id, source) in enumerate([*senders, senders[0]])
    ]

    facts = project(Batch(Partition(Topic.UNDOS), 0, len(records), records), Catalog()).facts

    *ids, resent = (json.loads(message)["id"] for message in facts.undo_messages)
    assert (len(set(ids)), resent) == (len(senders), ids[0])


async def test_a_command_reads_cloudevents_in_either_mode(open_driver, kafka, prefix):
    ledger = await open_driver(kafka=kafka, partitions=1)

    await send(kafka, prefix)

    await assert_all_were_read(ledger)


async def test_faust_reads_cloudevents_in_either_mode(
    open_driver, amends, kafka, clickhouse, prefix
):
    ledger = await open_driver(kafka=kafka, clickhouse=clickhouse, partitions=1)
    amends.env |= {"AMENDS_KAFKA": kafka, "AMENDS_CLICKHOUSE": clickhouse, "AMENDS_PREFIX": prefix}
    amends.env["AMENDS_LOG_LEVEL"] = "debug"
    await send(kafka, prefix)

    worker = amends.start("worker", "--role", "projector")
    await asyncio.to_thread(eventually, lambda: "up_to={'actions/0': 4}" in worker.output())

    await assert_all_were_read(ledger)
