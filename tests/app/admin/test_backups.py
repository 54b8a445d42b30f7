import asyncio
import gzip
import json
import re
import stat

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from amends.app.admin import backups, tokens
from amends.app.gate import freezes
from amends.app.settings import Settings
from amends.app.wiring import open_log
from amends.domain.errors import AmendsError, Misuse, TooNew, Unavailable
from amends.domain.gate.controls import WriteFilter
from amends.domain.offsets import LEDGER_TOPICS, Partition, Span, Topic
from amends.streams.log.kafka import restore
from amends.streams.log.protocol import NotEmpty
from support.drivers import as_bytes
from support.lived_in import STATES, answers, answers_after_a_restore, fill, quietly
from support.processes import eventually
from support.samples import event, proposed, reported, request

OF_THE_FREEZES = {"decisions/0", "controls/0", "checksums/0"}


def records(path):
    return path.read_bytes().splitlines()[1:-1]


def added(path, to):
    """Check that a restore kept every record, and return the partitions of those that it added."""
    assert set(records(to)) <= set(records(path))
    return {json.loads(line)["at"] for line in set(records(path)) - set(records(to))}


async def frozen(ledger):
    return {each["what"] for each in (await freezes.list_freezes(ledger))["freezes"]}


async def lift_freezes(ledger):
    await freezes.freeze_undos(ledger, frozen=False)
    await freezes.freeze(ledger.gate, [WriteFilter()], executor=True, frozen=False)


async def as_agents_send(kafka, prefix):
    """Send as other producers do: to several partitions, in transactions, and with headers."""
    topic = f"{prefix}.actions"
    async with AIOKafkaProducer(bootstrap_servers=kafka, transactional_id=prefix) as producer:
        for number, name in enumerate(["aborted", "sent", "also_sent"]):
            await producer.begin_transaction()
            await producer.send_and_wait(topic, as_bytes(event(name, ts=None)), partition=1)
            await producer.send_and_wait(topic, as_bytes(reported(name, "reversed")), partition=2)
            await (producer.commit_transaction if number else producer.abort_transaction)()
    attributes = {"ce_specversion": "1.0", "ce_id": "wrapped", "ce_source": "desk", "ce_type": "x"}
    headers = [(name, value.encode()) for name, value in attributes.items()]
    async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:
        await producer.send_and_wait(topic, as_bytes(event("wrapped")), headers=headers)
        await producer.send_and_wait(topic, None, key=b"nothing")


async def test_a_ledger_moves_from_kafka_to_one_machine_and_back_with_undos_in_every_state(
    opened, kafka, provider, tmp_path
):
    async with opened(kafka=kafka, partitions=3) as first:
        await fill(first, provider)
        await as_agents_send(kafka, first.ledger.settings.prefix)
        before, calls = await answers(first.ledger), len(provider.calls)
        assert (await first.states()).items() >= (STATES | {"sent": "reversed"}).items()
        await backups.export(first.ledger.log, last := tmp_path / "first.jsonl", quietly)

    for name, parts in [("small", {}), ("large", {"kafka": kafka, "partitions": 1})]:
        async with opened(name, to_restore=True, **parts) as next_:
            found = (await backups.restore(next_.ledger, last, quietly))["to_check"]
        assert {each["action_id"] for each in found["undos"]} == {"in_doubt", "accepted", "paused"}
        async with opened(name, **parts) as next_:
            await next_.work()
            assert await frozen(next_.ledger) == {"writes", "executor", "undo"}
            after = await answers_after_a_restore(next_.ledger, before)
            assert (after, len(provider.calls)) == (before, calls)
            await backups.export(next_.ledger.log, last := tmp_path / f"{name}.jsonl", quietly)
            assert added(last, to=tmp_path / "first.jsonl") == OF_THE_FREEZES

            await next_.send(event("new", ts=None))
            newest = (await next_.actions())[-1]
            assert newest["action_id"] == "new"


async def test_an_undo_that_was_out_goes_on_after_a_move_with_the_same_key(
    opened, provider, tmp_path, monkeypatch
):
    provider.script["a"] = [500]
    async with opened() as first:
        await first.send(event("a"))
        await first.undo(wait=False)
        worker = first.ledger.worker()
        while not provider.calls:
            await worker.step()
            await worker.wait_for_wake(0.02)
        await worker.finish()
        await backups.export(first.ledger.log, tmp_path / "all.jsonl.gz", quietly)

    async with opened("second") as second:
        await backups.restore(second.ledger, tmp_path / "all.jsonl.gz", quietly)
        await second.work()
        assert (await second.states(), len(provider.calls)) == ({"a": "running"}, 1)
        await lift_freezes(second.ledger)
        await second.work()
        assert await second.states() == {"a": "reversed"}
    assert (len(provider.keys("a")), len(set(provider.keys("a")))) == (2, 1)


async def test_what_ran_after_the_backup_is_listed_and_does_not_run_again(
    opened, provider, add_tool, tmp_path
):
    add_tool("mail", 3, 'run = "{url}/run"')
    async with opened() as first:
        await tokens.create(first.ledger.gate, "desk", "agent")
        await first.send(event("a"), request("a"), event("b"), proposed("p", "mail"))
        await backups.export(first.ledger.log, tmp_path / "all.jsonl", quietly)
        await first.work()
    assert sorted(provider.called) == ["a", "p"]

    async with opened("second") as second:
        found = (await backups.restore(second.ledger, tmp_path / "all.jsonl", quietly))["to_check"]
        await second.work()
        assert (await frozen(second.ledger), len(provider.calls)) == ({"undo", "executor"}, 2)

    assert [(each["action_id"], each["undo_state"]) for each in found["undos"]] == [
        ("a", "requested")
    ]
    assert ([each["action_id"] for each in found["proposals"]], found["tokens"]) == (
        ["p"],
        ["desk"],
    )


async def test_a_restore_without_any_catalog_lists_and_keeps_no_rows(opened, tmp_path):
    (none := tmp_path / "empty.toml").touch()
    async with opened() as first:
        await first.settle(event("a"), request("a"))
        async with open_log(Settings(data=tmp_path / "bare")) as log:
            for topic in (Topic.ACTIONS, Topic.DECISIONS):
                span = Span(Partition(topic), 0, await first.ledger.log.end(Partition(topic)))
                async for batch in first.ledger.log.read(span):
                    await log.append(topic, [record.value for record in batch.records])
            await backups.export(log, tmp_path / "all.jsonl", quietly)

    async with opened("second", catalog=none) as second:
        found = (await backups.restore(second.ledger, tmp_path / "all.jsonl", quietly))["to_check"]

        assert [each["action_id"] for each in found["undos"]] == ["a"]
        assert not await second.ledger.database.rows("SELECT 1 FROM reports")


@pytest.fixture
async def export(tmp_path):
    async with open_log(Settings(data=tmp_path / "exported")) as log:
        await log.append(Topic.ACTIONS, [as_bytes(event(name, note="é")) for name in "abc"])
        await log.append(Topic.UNDOS, [b"\xff"])
        await backups.export(log, tmp_path / "all.jsonl", quietly)
    return tmp_path / "all.jsonl"


async def test_a_file_that_is_not_whole_is_refused_and_nothing_is_stored(ledger, export):
    header, a, b, *rest, seal = export.read_bytes().splitlines(keepends=True)
    whole, before = [header, a, b, *rest, seal], await ledger.ledger.log.ends()
    cases = {
        "cut short, and has no seal": whole[:-1],
        "line 3 is damaged: it is not JSON": [header, a, b[:30]],
        "line 2 is damaged: it is not a record": [header, b"{}\n", *whole[1:]],
        "lines were changed": [header, a.replace(b"reserve", b"pay"), *whole[2:]],
        "added or removed": [header, b, *rest, seal],
        "comes after the seal": whole * 2,
        "line 1 is damaged: ends": [header.replace(b"undos/0", b"x; DROP/0"), *whole[1:]],
        "not written by `amends export`": [as_bytes(event("a"))],
        "archive was cut short": [gzip.compress(b"".join(whole))[:-30]],
        "not written": [],
    }
    for expected, lines in cases.items():
        export.write_bytes(b"".join(lines))
        with pytest.raises(AmendsError, match=expected):
            await backups.restore(ledger.ledger, export, quietly)

    export.write_bytes(b"".join([header.replace(b'_version":2', b'_version":3'), *whole[1:]]))
    with pytest.raises(TooNew, match="The export has version 3"):
        await backups.restore(ledger.ledger, export, quietly)
    for path in (export.parent, export.with_name("missing")):
        with pytest.raises(AmendsError, match="Cannot restore"):
            await backups.restore(ledger.ledger, path, quietly)
    assert await ledger.ledger.log.ends() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_that_was_saved_anew_is_the_same_file(ledger, export, encoding):
    lines = [json.dumps(json.loads(line)) for line in export.read_text().splitlines()]
    export.write_bytes(("\r\n".join(lines) + "\r\n\r\n").encode(encoding))

    await backups.restore(ledger.ledger, export, quietly)

    assert list(await ledger.states()) == ["a", "b", "c"]


async def test_only_an_empty_ledger_is_restored_into(opened, export, kafka):
    for name, parts in [("small", {}), ("large", {"kafka": kafka})]:
        async with opened(name, to_restore=True, **parts) as driver:
            await driver.send(event("there"))
            with pytest.raises(NotEmpty):
                await backups.restore(driver.ledger, export, quietly)
        async with opened(name, **parts) as driver:
            assert list(await driver.states()) == ["there"]


async def test_a_ledger_that_was_only_opened_with_a_catalog_is_empty(opened, export, kafka):
    for name, parts in [("small", {}), ("large", {"kafka": kafka})]:
        async with opened(name, **parts) as driver:
            assert await driver.ledger.log.end(Partition(Topic.CONTROLS)) == 1
        async with opened(name, to_restore=True, **parts) as driver:
            await backups.restore(driver.ledger, export, quietly)
        async with opened(name, **parts) as driver:
            assert list(await driver.states()) == ["a", "b", "c"]
            assert await frozen(driver.ledger) == {"undo", "executor"}


async def test_an_export_replaces_only_an_export_of_a_log_that_is_no_longer(ledger, export):
    log, before = ledger.ledger.log, export.read_bytes()
    (other := export.with_name("notes.txt")).write_text("mine")

    for path, expected in [(export, "a longer log"), (other, "not an export")]:
        with pytest.raises(AmendsError, match=expected):
            await backups.export(log, path, quietly)
    assert (export.read_bytes(), other.read_text()) == (before, "mine")

    await ledger.send(*map(event, "vwxyz"))
    assert (await backups.export(log, export, quietly))["events"] == sum(
        (await log.ends()).values()
    )
    assert stat.S_IMODE(export.stat().st_mode) == 0o600


async def test_an_export_that_fails_leaves_the_last_one(ledger, export):
    def give_up(done, total):
        raise Unavailable("gone")

    await ledger.send(*map(event, "vwxyz"))
    before = export.read_bytes(), set(export.parent.iterdir())

    with pytest.raises(Unavailable):
        await backups.export(ledger.ledger.log, export, give_up)

    assert (export.read_bytes(), set(export.parent.iterdir())) == before


@pytest.mark.parametrize("on_kafka", [False, True])
async def test_a_restore_that_is_cut_short_shows_no_part_and_can_be_run_again(
    opened, export, kafka, on_kafka, monkeypatch
):
    def give_up(done, total):
        if done > 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("amends.domain.bounds.BATCH_EVENTS", 2)
    parts = {"kafka": kafka} if on_kafka else {}
    async with opened(to_restore=True, **parts) as driver:
        with pytest.raises(KeyboardInterrupt):
            await backups.restore(driver.ledger, export, give_up)
        stored = {str(where): end for where, end in (await driver.ledger.log.ends()).items() if end}
        assert stored == ({"decisions/0": 1, "controls/0": 1, "actions/0": 2} if on_kafka else {})
    if on_kafka:
        with pytest.raises(Unavailable, match="run `amends restore` again"):
            async with opened(**parts):
                pass
        async with open_log(Settings(data=export.with_name("other"))) as log:
            await log.append(Topic.DECISIONS, [b"{}"])
            await backups.export(log, other := export.with_name("other.jsonl"), quietly)
        async with opened(to_restore=True, **parts) as driver:
            with pytest.raises(AmendsError, match="a part of another export"):
                await backups.restore(driver.ledger, other, quietly)

    async with opened(to_restore=True, **parts) as driver:
        await backups.restore(driver.ledger, export, quietly)

    async with opened(**parts) as driver:
        await backups.export(driver.ledger.log, again := export.with_name("again"), quietly)
    assert added(again, to=export) == OF_THE_FREEZES


async def test_a_restore_to_kafka_mixes_with_no_other_writer(opened, export, kafka, monkeypatch):
    put = restore._put

    async def after_an_agent(log, producer, there, partition, batch):
        await producer.send_and_wait(log.topics.name(partition.topic), b"{}", partition=0)
        await put(log, producer, there, partition, batch)

    async with opened(to_restore=True, kafka=kafka) as driver:
        with monkeypatch.context() as patched:
            patched.setattr(restore, "_put", after_an_agent)
            with pytest.raises(AmendsError, match="Something else writes"):
                await backups.restore(driver.ledger, export, quietly)
        with pytest.raises(AmendsError, match="records that are not in this export"):
            await backups.restore(driver.ledger, export, quietly)


async def test_a_restore_keeps_a_topics_settings_and_refuses_one_that_would_forget(
    opened, export, kafka, prefix
):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
    await admin.start()
    own = {"retention.ms": "-1", "segment.bytes": "20000000"}
    forgetful = {"retention.ms": "86400000", "max.message.bytes": "3000000"}
    made = [(f"{prefix}-first.actions", own), (f"{prefix}-second.actions", forgetful)]
    await admin.create_topics([NewTopic(name, 1, 1, topic_configs=given) for name, given in made])

    async with opened("second", to_restore=True, kafka=kafka) as driver:
        with pytest.raises(Misuse, match=r"needs retention\.ms=-1"):
            await backups.restore(driver.ledger, export, quietly)
    async with opened(to_restore=True, kafka=kafka) as driver:
        await backups.restore(driver.ledger, export, quietly)
        log = driver.ledger.log
        kept = (await log.topics.settings(admin, LEDGER_TOPICS))[Topic.ACTIONS].own
        [batch] = [each async for each in log.read(Span(Partition(Topic.ACTIONS), 0, 1))]
    await admin.close()

    assert kept == own | {"message.timestamp.type": "LogAppendTime", "max.message.bytes": "2097152"}
    assert batch.records[0].timestamp == json.loads(records(export)[0])["received"]


def test_no_restore_runs_under_a_worker(on_kafka, clickhouse, kafka, prefix):
    on_kafka.env["AMENDS_CLICKHOUSE"] = clickhouse
    on_kafka.run("export", "empty.jsonl")
    on_kafka.start("worker", "--role", "projector")

    async def members():
        admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
        await admin.start()
        try:
            [answer] = await admin.describe_consumer_groups([f"{prefix}.projector"])
            return answer.groups[0][5]
        finally:
            await admin.close()

    eventually(lambda: asyncio.run(members()))

    assert "Stop all workers" in on_kafka.run("restore", "empty.jsonl", status=1).stderr


def test_the_commands_say_what_they_did_and_refuse_what_would_mislead(amends):
    amends.load(event("a"), event("b"))
    amends.run("undo", "b", "--expect", 1, "--no-wait", status=(0, 3))

    events = amends.json("export", "all.jsonl")["events"]
    assert f"Wrote {events} events" in amends.run("export", "all.jsonl").stdout
    assert "`amends restore`" in amends.run("import", "all.jsonl", status=1).stderr
    assert "already holds a ledger" in amends.run("restore", "all.jsonl", status=1).stderr
    amends.env["AMENDS_DATA"] = "elsewhere"
    output = amends.run("restore", "all.jsonl").stdout
    assert f"Restored {events} events" in output
    assert re.search(
        r"1 undo, pending or in doubt:.*\nb .*amends unfreeze --undo", output, re.DOTALL
    )
    amends.env["AMENDS_URL"] = "http://127.0.0.1:9"
    assert "cannot go through AMENDS_URL" in amends.run("export", "more.jsonl", status=2).stderr
