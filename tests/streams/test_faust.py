"""`amends worker` on a real broker, as real processes that get killed."""

import asyncio
import itertools
import signal

import clickhouse_connect
import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions

from amends.domain.offsets import Topic
from amends.streams.faust.role import FaustRole
from amends.streams.log.kafka.access import KafkaAccess
from amends.streams.log.kafka.kafka_log import KafkaLog
from amends.streams.log.kafka.topics import Topics
from support.broker import own_broker
from support.clickhouse_front import Front
from support.drivers import as_bytes
from support.processes import eventually, kill
from support.provider import Hang
from support.samples import event, reported, request, update
from support.servers import Server


@pytest.fixture
def fleet(on_kafka, clickhouse):
    """Use Kafka and a database server. Commands then run no role, so Faust does all the work."""
    on_kafka.env |= {"AMENDS_CLICKHOUSE": clickhouse, "AMENDS_LOG_LEVEL": "debug"}
    return on_kafka


def numbered(start, count):
    return [event(f"a{n}", second=n) for n in range(start, start + count)]


def stored(fleet):
    client = clickhouse_connect.get_client(
        dsn=fleet.env["AMENDS_CLICKHOUSE"], autogenerate_session_id=False
    )
    table = f"{fleet.env['AMENDS_PREFIX']}.reports"
    return client.command(f"EXISTS {table}") and client.command(
        f"SELECT uniqExact(action_id) FROM {table}"
    )


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_a_projector_that_is_stopped_midway_loses_nothing(fleet, how):
    fleet.produce("actions", numbered(0, 60_000))
    first = fleet.start("worker", "--role", "projector")
    eventually(lambda: "projected" in first.output())

    first.send_signal(how)
    assert first.wait(60) == (0 if how == signal.SIGTERM else -how)
    assert 0 < stored(fleet) < 60_000
    fleet.produce("actions", numbered(60_000, 1000))
    fleet.start("worker", "--role", "projector")

    eventually(lambda: stored(fleet) == 61_000)


def test_two_projectors_share_the_partitions_and_lose_nothing_in_a_rebalance(fleet):
    workers, sent = [fleet.start("worker", "--role", "projector")], 0

    def keep_sending_until(look):
        def send_and_look():
            nonlocal sent
            fleet.produce("actions", numbered(sent, 500))
            sent += 500
            return look()

        eventually(send_and_look)

    keep_sending_until(lambda: "projected" in workers[0].output())
    workers.append(fleet.start("worker", "--role", "projector"))
    keep_sending_until(lambda: "projected" in workers[1].output())
    before = len(workers[0].output())
    keep_sending_until(lambda: "projected" in workers[0].output()[before:])
    kill(workers[0])
    fleet.produce("actions", numbered(sent, 500))

    eventually(lambda: stored(fleet) == sent + 500)


async def test_a_batch_whose_handler_raises_ends_the_role_and_is_not_committed(kafka, prefix):
    async def fail(batch):
        raise RuntimeError("no room")

    async def from_the_start():
        return {}

    async with KafkaLog.open(KafkaAccess(kafka), Topics(prefix)) as log:
        await log.append(Topic.ACTIONS, [b"one", b"two"])

        with pytest.raises(RuntimeError, match="no room"):
            await asyncio.wait_for(FaustRole("failing", log, Topic, fail, from_the_start).run(), 90)

        committed = await log._admin.list_consumer_group_offsets(f"{prefix}.failing")
        assert [at.offset for at in committed.values() if at.offset > 0] == []


async def test_a_running_role_has_no_folder_that_a_kill_could_leave_behind(
    kafka, prefix, tmp_path, monkeypatch
):
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr("tempfile.tempdir", str(folder))

    async def list_folder(batch):
        raise LookupError(list(folder.iterdir()))

    async def from_the_start():
        return {}

    async with KafkaLog.open(KafkaAccess(kafka), Topics(prefix)) as log, asyncio.timeout(90):
        await log.append(Topic.ACTIONS, [b"one"])
        with pytest.raises(LookupError) as raised:
            await FaustRole("any", log, [Topic.ACTIONS], list_folder, from_the_start).run()

    assert raised.value.args == ([],)


async def test_a_group_commits_what_is_stored_and_not_what_was_handed_over(kafka, prefix):
    handed, stored = asyncio.Event(), {}

    async def hand_over(batch):
        stored[batch.partition] = 1
        handed.set()

    async def from_the_start():
        return {}

    async with KafkaLog.open(KafkaAccess(kafka), Topics(prefix)) as log, asyncio.timeout(90):
        await log.append(Topic.ACTIONS, [b"one", b"two", b"three"])
        role = FaustRole("slow", log, [Topic.ACTIONS], hand_over, from_the_start, lambda: stored)
        running = asyncio.create_task(role.run())
        await handed.wait()
        await role._consumer.commit()
        running.cancel()
        await asyncio.wait([running])

        committed = await log._admin.list_consumer_group_offsets(f"{prefix}.slow")
        assert [at.offset for at in committed.values() if at.offset > 0] == [1]


def test_a_database_outage_is_waited_out_and_rejects_nothing(on_kafka, tmp_path):
    front = Front(tmp_path / "clickhouse")
    on_kafka.env["AMENDS_CLICKHOUSE"] = front.url
    front.start()
    try:
        worker = on_kafka.start("worker")
        on_kafka.produce("actions", numbered(0, 10))
        eventually(lambda: stored(on_kafka) == 10)
        front.stop()
        on_kafka.produce("actions", numbered(10, 10))
        eventually(lambda: "does not answer" in worker.output())
        front.start()

        eventually(lambda: stored(on_kafka) == 20)
        assert (worker.poll(), on_kafka.json("rejects")["total"]) == (None, 0)
        assert "front-door-password" not in worker.output()
    finally:
        front.stop()


def test_a_broker_outage_is_waited_out(amends, prefix, provider):
    with own_broker() as broker:
        amends.env |= {"AMENDS_KAFKA": broker.address, "AMENDS_PREFIX": prefix}
        amends.run("status")
        worker = amends.start("worker")
        amends.produce("undos", [event("before"), request("before")])
        eventually(lambda: "attempt ended" in worker.output())
        broker.stop()
        eventually(lambda: "cannot be used" in worker.output())
        broker.start()

        amends.produce("undos", [event("since"), request("since")])

        eventually(lambda: provider.called == ["before", "since"], 150)


def test_compressed_and_committed_messages_are_read_to_the_end_and_aborted_ones_never(fleet):
    fleet.start("worker")
    fleet.produce("actions", numbered(0, 50), compression_type="zstd")
    fleet.produce("actions", numbered(50, 50), transactional_id=fleet.env["AMENDS_PREFIX"])
    fleet.produce(
        "actions", numbered(100, 90), abort=True, transactional_id=fleet.env["AMENDS_PREFIX"]
    )

    def answer():
        radius = fleet.json("blast-radius")
        return radius["actions"], radius["as_of"]["behind"]

    eventually(lambda: answer() == (100, 0))


def test_an_operator_waits_for_workers_elsewhere_to_undo_and_flag(fleet, provider):
    provider.script["a3"] = [500]
    fleet.produce("actions", [*numbered(0, 40), event("text", "sms")])
    fleet.produce("actions", [event("child", caused_by="a7", prompt_version="v1")])
    fleet.start("worker")
    eventually(lambda: stored(fleet) == 42)

    done = fleet.json("undo", "--prompt-version", "v2", "--expect", 41, status=3)

    assert (done["states"], set(provider.undone.values())) == ({"reversed": 40, "review": 1}, {1})
    assert [orphan["cause"] for orphan in fleet.json("orphans")["orphans"]] == ["a7"]


def test_the_standby_takes_over_a_killed_compensators_call_with_the_same_key(
    fleet, provider, add_tool
):
    add_tool("slow", 3, 'timeout = "3s"')
    provider.script["a"] = [hang := Hang()]
    active = fleet.start("worker")
    fleet.produce("undos", [event("a", "slow"), request("a")])
    assert hang.reached.wait(90)

    kill(active)
    fleet.start("worker")

    eventually(lambda: fleet.states() == {"a": "reversed"})
    assert (len(provider.calls), provider.undone) == (2, {"a": 1})
    hang.release.set()


def test_sigterm_lets_a_call_that_is_out_finish(on_kafka, provider):
    provider.script["a"] = [hang := Hang()]
    worker = on_kafka.start("worker")
    on_kafka.produce("undos", [event("a"), request("a")])
    assert hang.reached.wait(90)
    assert on_kafka.states() == {"a": "running"}  # The worker lends its embedded database.

    worker.terminate()
    eventually(lambda: "stopping" in worker.output())
    hang.release.set()

    assert worker.wait(60) == 0
    assert {path.name for path in on_kafka.folder.iterdir() if path.is_dir()} == {".amends"}
    assert (on_kafka.states(), provider.called) == ({"a": "reversed"}, ["a"])


def test_after_sigterm_the_standby_does_the_undos_that_had_not_begun(fleet, provider):
    provider.script["later"] = [hang := Hang()]
    fleet.start("worker", "--role", "projector", "--role", "decider")
    active = fleet.start("worker", "--role", "compensator")
    # Within a call, the earlier action waits for the later.
    steps = [event("earlier", call_id="c"), event("later", second=1, call_id="c")]
    fleet.produce("actions", steps)
    eventually(lambda: stored(fleet) == 2)
    fleet.produce("undos", [request(call_id="c")])
    assert hang.reached.wait(90)

    active.terminate()
    eventually(lambda: "stopping" in active.output())
    standby = fleet.start("worker", "--role", "compensator")
    hang.release.set()

    assert active.wait(60) == 0
    eventually(lambda: "state='reversed'" in standby.output())
    assert provider.called == ["later", "earlier"]
    assert ("'later'" in active.output(), "'earlier'" in active.output()) == (True, False)


def test_a_partition_that_is_added_is_picked_up_by_all_that_run(fleet, provider):
    async def send_to_a_new_partition(*events):
        servers, topic = fleet.env["AMENDS_KAFKA"], f"{fleet.env['AMENDS_PREFIX']}.actions"
        await (admin := AIOKafkaAdminClient(bootstrap_servers=servers)).start()
        await admin.create_partitions({topic: NewPartitions(4)})
        await admin.close()
        async with AIOKafkaProducer(bootstrap_servers=servers, metadata_max_age_ms=50) as producer:
            while 3 not in await producer.partitions_for(topic):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            for each in events:
                await producer.send_and_wait(topic, as_bytes(each), partition=3)

    fleet.start("worker")
    server = Server(fleet, "--no-workers")
    fleet.produce("undos", [event("before"), request("before")])
    eventually(lambda: server.states() == {"before": "reversed"})

    asyncio.run(send_to_a_new_partition(event("a"), event("child", caused_by="a"), request("a")))

    expected = {"before": "reversed", "a": "reversed", "child": "orphaned"}
    eventually(lambda: server.states() == expected)
    assert provider.called == ["before", "a"]


def test_a_decider_takes_the_facts_of_projectors_elsewhere_and_a_standby_takes_over(
    fleet, provider
):
    fleet.start("worker", "--role", "projector")
    deciders = [fleet.start("worker", "--role", "decider")]
    server = Server(fleet, "--no-workers")
    sent = itertools.count()

    def has_taken_facts():
        fleet.produce("actions", numbered(300 * next(sent), 300))
        return "facts taken" in deciders[0].output()

    eventually(has_taken_facts)
    deciders.append(fleet.start("worker", "--role", "decider"))
    eventually(lambda: "worker started" in deciders[1].output())
    kill(deciders[0])
    fleet.produce(
        "actions", [event("child", second=-1, caused_by="a0"), reported("a0", "reversed")]
    )

    eventually(lambda: server.states().get("child") == "orphaned")


async def test_an_open_transaction_hides_nothing_from_an_answer_or_from_the_barrier(
    open_driver, kafka, prefix, provider, monkeypatch
):
    monkeypatch.setattr("amends.domain.bounds.ANSWER_STALL_SECONDS", 0.2)
    ledger = await open_driver(kafka=kafka, partitions=1)
    await ledger.settle(event("a"), request("a"))

    async with (
        AIOKafkaProducer(bootstrap_servers=kafka, transactional_id=prefix) as producer,
        producer.transaction(),
    ):
        await producer.send_and_wait(f"{prefix}.actions", as_bytes(event("other")))
        await ledger.send(update("a", observed_by="customer"))
        assert (await ledger.radius())["as_of"]["behind"] == 2
        step = asyncio.create_task(ledger.ledger.worker().step())
        assert not (await asyncio.wait([step], timeout=1))[0]
    await step

    assert ((await ledger.states())["a"], provider.calls) == ("review: observed", [])
