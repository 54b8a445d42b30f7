import asyncio
import shutil
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from amends.app.admin import backups, rebuilds
from amends.app.gate import freezes
from amends.domain.errors import AmendsError, Misuse, Unavailable
from amends.domain.offsets import DECISIONS, Partition, Topic
from amends.domain.roles import Role
from amends.projections.clickhouse import generations
from amends.streams.log.protocol import NotEmpty, PositionLost
from support.lived_in import quietly
from support.processes import eventually
from support.provider import Hang
from support.samples import event, reported, request
from support.servers import Server


@pytest.mark.parametrize("at_scale", [False, True])
def test_a_server_and_its_workers_go_on_through_a_rebuild(
    amends, provider, kafka, clickhouse, prefix, at_scale
):
    if at_scale:
        amends.env |= {"AMENDS_KAFKA": kafka, "AMENDS_CLICKHOUSE": clickhouse}
    amends.env["AMENDS_PREFIX"] = prefix
    server, sent, is_over = Server(amends), [], threading.Event()
    provider.script["out"] = [out := Hang()]
    server.ask("/v1/events", [event("done"), request("done"), event("out", "wire"), request("out")])
    assert out.reached.wait(90)

    def keep_sending():
        while not is_over.wait(0.05):
            sent.append(server.ask("/v1/events", [event(f"a{len(sent)}")]).status)

    (agent := threading.Thread(target=keep_sending)).start()
    try:
        rebuilt = amends.json("rebuild")
        eventually(lambda: rebuilt["database"] in server.process.output())
    finally:
        is_over.set()
        agent.join()
    out.release.set()
    server.ask("/v1/events", [event("child", caused_by="done"), request("a0")])

    expected = {f"a{n}": "none" for n in range(len(sent))} | {"child": "orphaned"}
    expected |= dict.fromkeys(["done", "out", "a0"], "reversed")
    eventually(lambda: server.states() == expected)
    assert (set(sent), sorted(provider.called)) == ({200}, ["a0", "done", "out"])
    assert amends.json("audit")["problems"] == []


async def test_a_rebuild_imports_no_compensator_and_starts_no_undo_that_is_due(
    opened, add_tool, provider
):
    add_tool("own", 3, undo="no_such_module:refund")
    async with opened() as driver:
        await driver.send(event("a"), request("a"))
        await rebuilds.rebuild(driver.ledger, False, quietly)
    async with opened() as driver:
        assert (await driver.states(), provider.calls) == ({"a": "requested"}, [])


async def test_a_rebuild_applies_todays_catalog_and_refuses_if_it_can_find_none(
    opened, add_tool, tmp_path
):
    async with opened() as driver:
        await driver.settle(event("a", "new", args={"pin": "1234"}))
    with closing(sqlite3.connect(driver.ledger.settings.log_path)) as db:
        db.executescript("DELETE FROM controls; DELETE FROM checksums")  # No catalog is recorded.
    (tmp_path / "empty.toml").touch()
    async with opened(catalog=tmp_path / "empty.toml") as driver:
        with pytest.raises(Misuse, match="there is none here"):
            await rebuilds.rebuild(driver.ledger, False, quietly)
    add_tool("new", 3, 'redact = ["args.pin"]')
    async with opened():
        pass  # Opening records the catalog, so a process without the file can rebuild.

    async with opened(catalog=tmp_path / "empty.toml") as driver:
        await rebuilds.rebuild(driver.ledger, False, quietly)

    async with opened() as driver:
        [row] = await driver.actions()
    assert (row["class"], "1234" in str(row)) == (3, False)


@pytest.mark.parametrize("feed", ["alerts", "waiting-alerts"])
async def test_a_rebuild_pages_nobody_a_second_time(opened, feed):
    async with opened() as driver:
        await driver.settle(event("a"), request("a"))
        await driver.ledger.pipeline.positions.store(feed, {DECISIONS: 1})
        await rebuilds.rebuild(driver.ledger, False, quietly)
    async with opened() as driver:
        await (positions := driver.ledger.pipeline.positions).refresh()
        assert positions.known(feed) == {DECISIONS: 1}


async def test_a_draft_is_never_used_and_the_next_rebuild_clears_it_away(opened, clickhouse):
    async with opened(clickhouse=clickhouse) as driver:
        await driver.settle(event("a"))
        first = driver.ledger.database
        async with generations.draft(first, "rebuild", datetime(2999, 1, 1, tzinfo=UTC)) as left:
            assert await generations.current_name(first) == first.name

            rebuilt = await rebuilds.rebuild(driver.ledger, False, quietly)

            assert await generations.current_name(first) == rebuilt["database"] > left.name
            for gone in (first, left):
                with pytest.raises(Unavailable, match="A rebuild may have replaced it"):
                    await gone.rows("SELECT 1 FROM reports")
    async with opened(clickhouse=clickhouse) as driver:
        assert await driver.states() == {"a": "none"}


async def test_what_retention_has_taken_is_forgotten_only_when_that_is_asked_for(
    opened, kafka, tmp_path
):
    async with opened(kafka=kafka, partitions=1) as driver:
        ledger = driver.ledger
        await driver.settle(event("old"), event("kept"))
        admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
        await admin.start()
        actions = TopicPartition(f"{ledger.settings.prefix}.actions", 0)
        await admin.delete_records({actions: RecordsToDelete(1)})
        await admin.close()
        with pytest.raises(PositionLost, match="--accept-loss"):
            await rebuilds.rebuild(ledger, False, quietly)
        with pytest.raises(AmendsError, match="An audit needs the whole log"):
            await rebuilds.audit(ledger, quietly)
        assert (await backups.export(ledger.log, tmp_path / "all.jsonl", quietly))["expired"] == 1
    async with opened("restored") as driver:
        await backups.restore(driver.ledger, tmp_path / "all.jsonl", quietly)
        assert list(await driver.states()) == ["kept"]
    async with opened(kafka=kafka) as driver:
        await driver.send(event("new"))
        assert list(await driver.states()) == ["old", "kept", "new"]

        rebuilt = await rebuilds.rebuild(driver.ledger, True, quietly)

    async with opened(kafka=kafka) as driver:
        assert list(await driver.states()) == ["kept", "new"]
    assert (rebuilt["events"], rebuilt["lost"], rebuilt["frozen"]) == (2, ["actions/0"], False)


async def test_going_on_without_lost_decisions_repeats_no_call(opened, provider):
    async with opened() as driver:
        await driver.send(event("a", "wire"), request("a"))
        await driver.work()
        with closing(sqlite3.connect(driver.ledger.settings.log_path)) as db, db:
            db.execute("DELETE FROM decisions")

        rebuilt = await rebuilds.rebuild(driver.ledger, True, quietly)

        assert await driver.ledger.database.rows("SELECT 1 FROM decisions WHERE state = 'reversed'")
    async with opened() as driver:
        await driver.work()
        frozen = {each["what"] for each in (await freezes.list_freezes(driver.ledger))["freezes"]}
        assert (await driver.states(), provider.called) == ({"a": "requested"}, ["a"])
    assert (rebuilt["lost"], frozen) == (["decisions/0"], {"undo", "executor"})


async def test_a_rebuild_mends_positions_that_were_moved_or_dropped(opened, clickhouse):
    async with opened(clickhouse=clickhouse) as driver:
        await driver.settle(event("a"))
        await driver.ledger.pipeline.positions.store(Role.DECIDER, {Partition(Topic.ACTIONS): 1000})
        with pytest.raises(AmendsError, match=r"decider role's position .* Run `amends rebuild`"):
            await driver.settle(request("a"))
        await rebuilds.rebuild(driver.ledger, False, quietly)
    async with opened(clickhouse=clickhouse) as driver:
        await driver.ledger.database.command("DROP TABLE positions")
        with pytest.raises(AmendsError, match="give --accept-loss"):
            await rebuilds.rebuild(driver.ledger, False, quietly)
        await rebuilds.rebuild(driver.ledger, True, quietly)
    async with opened(clickhouse=clickhouse) as driver:
        assert await driver.states() == {"a": "requested"}


async def test_an_undo_that_is_under_way_follows_a_rebuild(opened, clickhouse, provider):
    provider.script["out"] = [out := Hang()]
    async with opened(clickhouse=clickhouse) as person, opened(clickhouse=clickhouse) as other:
        await person.send(event("first", "wire"), event("out", "wire", 1, caused_by="first"))
        undoing = asyncio.create_task(person.undo())
        assert await asyncio.to_thread(out.reached.wait, 90)

        await rebuilds.rebuild(other.ledger, False, quietly)
        await other.send(event("news"))
        out.release.set()

        assert (await undoing)["states"] == {"reversed": 2}
    assert provider.called == ["out", "first"]


@pytest.mark.parametrize("refill", ["", "x", "xyz"])
async def test_an_older_copy_of_the_log_is_noticed_even_once_it_has_grown_again(
    opened, tmp_path, refill
):
    async with opened() as driver:
        log = driver.ledger.settings.log_path
        await backups.export(driver.ledger.log, tmp_path / "empty.jsonl", quietly)
    await asyncio.to_thread(shutil.copy, log, tmp_path / "copy")
    async with opened() as driver:
        await driver.settle(event("a"), event("b"))
    await asyncio.to_thread(shutil.copy, tmp_path / "copy", log)

    async with opened() as driver:
        with pytest.raises(NotEmpty):
            await backups.restore(driver.ledger, tmp_path / "empty.jsonl", quietly)
        await driver.send(*map(event, refill))
        for refused in (driver.settle(), rebuilds.rebuild(driver.ledger, False, quietly)):
            with pytest.raises(PositionLost, match="actions/0 at offset 2"):
                await refused
        await rebuilds.rebuild(driver.ledger, True, quietly)
    async with opened() as driver:
        assert list(await driver.states()) == list(refill)


async def test_a_database_that_has_gone_back_stops_the_projector_before_it_leaves_a_gap(
    opened, clickhouse
):
    async with opened(clickhouse=clickhouse) as driver:
        pipeline, database = driver.ledger.pipeline, driver.ledger.database
        await driver.settle(event("a"))
        for table in ("reports", "actions", "positions"):
            await database.command(f"TRUNCATE {table}")
        await driver.send(event("b"))
        [(actions, end)] = [
            (partition, end)
            for partition, end in (await pipeline.log.ends()).items()
            if partition.topic == "actions" and end
        ]

        with pytest.raises(AmendsError, match="has lost rows"):
            await pipeline.writer.project_up_to(actions, end)

    async with opened(clickhouse=clickhouse) as driver:
        assert list(await driver.states()) == ["a", "b"]


async def test_a_bounce_is_not_applied_again_for_a_duplicate_that_came_after_it(opened):
    duplicates = [event(name, args={}, external_ref="ch_1") for name in ("a1", "a2")]
    async with opened() as driver:
        await driver.send(duplicates[0])
        await driver.undo()
        await driver.settle(reported("a1", "failed", ts="2026-03-02T13:00:00Z"))
        await driver.settle(duplicates[1])
        await driver.judge("retry", "a1")
        ends = await driver.ledger.log.ends()

        await rebuilds.rebuild(driver.ledger, False, quietly)

    async with opened() as driver:
        assert await driver.states() == {"a1": "reversed", "a2": "reversed"}
        assert await driver.ledger.log.ends() == ends
