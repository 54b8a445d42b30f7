"""Keys that are missing stop amends, and are never taken for an erasure."""

import asyncio
from contextlib import closing

from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from amends import Ledger
from amends.streams.log.kafka.topic_settings import FOR_KEYS
from support.samples import event

EMPTY = {"num_partitions": 1, "replication_factor": 1, "topic_configs": FOR_KEYS}


def change_topics(amends, change):
    async def run():
        admin = AIOKafkaAdminClient(bootstrap_servers=amends.env["AMENDS_KAFKA"])
        await admin.start()
        try:
            before = set(await admin.list_topics()) & {name}
            await change(admin, name)
            while set(await admin.list_topics()) & {name} == before:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        finally:
            await admin.close()

    name = f"{amends.env['AMENDS_PREFIX']}.keys"
    asyncio.run(run())


def test_lost_keys_stop_every_reader_until_a_person_accepts_the_loss(on_kafka, provider):
    amends = on_kafka
    amends.load(event("a", amount=5, currency="USD"))

    change_topics(amends, lambda admin, name: admin.delete_topics([name]))
    assert ".keys is missing" in amends.run("actions", status=1).stderr

    change_topics(amends, lambda admin, name: admin.create_topics([NewTopic(name, **EMPTY)]))
    for command in (["export", "out.jsonl"], ["rebuild"]):
        assert "no erasure destroyed it" in amends.run(*command, status=1).stderr

    rebuilt = amends.json("rebuild", "--accept-loss")
    assert (rebuilt["lost"], rebuilt["frozen"]) == (["keys/0"], True)
    [row] = amends.json("actions")["actions"]
    assert (row["amount"], list(row["args"]), row["amends_erased"]) == (
        "5",
        ["amends_erased"],
        True,
    )


def test_what_a_running_agent_writes_with_lost_keys_is_not_taken_for_erased(on_kafka, monkeypatch):
    monkeypatch.setattr("amends.streams.log.kafka.key_store._CHECK_SECONDS", 1000)
    amends = on_kafka
    settings = {name: value for name, value in amends.env.items() if name.startswith("AMENDS_")}
    with closing(Ledger(settings=settings | {"AMENDS_DATA": str(amends.folder / "agent")})) as sdk:
        sdk.record(**event("before"))
        change_topics(amends, lambda admin, name: admin.delete_topics([name]))
        change_topics(amends, lambda admin, name: admin.create_topics([NewTopic(name, **EMPTY)]))
        amends.run("rebuild", "--accept-loss")
        sdk.record(**event("after"))

    assert "no erasure destroyed it" in amends.run("export", "out.jsonl", status=1).stderr
