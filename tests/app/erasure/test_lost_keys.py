"""Keys that are missing stop amends, and are never taken for an erasure."""

import asyncio

from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from amends.streams.log.kafka.topic_settings import FOR_KEYS
from support.samples import event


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

    empty = {"num_partitions": 1, "replication_factor": 1, "topic_configs": FOR_KEYS}
    change_topics(amends, lambda admin, name: admin.create_topics([NewTopic(name, **empty)]))
    for command in (["export", "out.jsonl"], ["rebuild"]):
        assert "no erasure destroyed it" in amends.run(*command, status=1).stderr

    rebuilt = amends.json("rebuild", "--accept-loss")
    assert (rebuilt["lost"], rebuilt["frozen"]) == (["keys/0"], True)
    [row] = amends.json("actions")["actions"]
    assert (row["amount"], row["args"], row["amends_erased"]) == ("5", None, True)
