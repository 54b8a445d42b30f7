"""Both modes of CloudEvents on a real broker, through both of the projector's readers."""

import asyncio

from aiokafka import AIOKafkaProducer

from amends.app.queries import many_actions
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
        for value, said in messages:
            await producer.send_and_wait(topic, as_bytes(value), partition=0, headers=said)


async def assert_all_were_read(ledger):
    rows = await ledger.actions()
    [reject] = (await many_actions.list_rejects(ledger.ledger, 10))["rejects"]

    assert [row["action_id"] for row in rows] == ["binary", "structured", "plain"]
    assert {row["ts"].isoformat() for row in rows} == {ENVELOPE["time"]}
    assert ("com.example.paid" in reject["reason"], "4242" in reject["raw"]) == (True, False)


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
