import asyncio
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from amends.app.runtime.watchdog import Stuck, Watchdog
from amends.domain.errors import Unavailable
from amends.domain.offsets import Partition, Topic
from amends.domain.roles import STREAM_ROLES, Role
from support.processes import eventually
from support.samples import event


def watch(ledger, *roles):
    return Watchdog(ledger.ledger.pipeline, roles, timedelta(seconds=10))


async def test_a_role_that_has_work_and_makes_no_progress_is_stuck_however_busy_the_others_are(
    ledger,
):
    pipeline, watching = ledger.ledger.pipeline, watch(ledger, *STREAM_ROLES)
    pipeline.own_roles = [Role.PROJECTOR]

    async def a_while_later(now):
        await pipeline.run_own_roles()
        await ledger.send(event("a"))
        await watching.check(now)

    for now in (0, 5, 10):
        await a_while_later(now)
    with pytest.raises(Stuck, match="The decider role has been stuck at actions/0@0 for over 10s"):
        await a_while_later(11)


async def test_none_is_stuck_while_it_waits_for_a_backlog_or_for_a_role_elsewhere(
    ledger, monkeypatch
):
    monkeypatch.setattr("amends.domain.bounds.BATCH_EVENTS", 1)
    await ledger.send(*map(event, "abcde"))
    await ledger.send(b"?", topic=Topic.DECISIONS)
    everything, others = watch(ledger, *Role), watch(ledger, Role.DECIDER, Role.COMPENSATOR)

    for now in (0, 100, 200):
        await others.check(now)
    for done in (1, 2, 3):
        await ledger.ledger.pipeline.advance(Role.PROJECTOR, {Partition(Topic.ACTIONS): done})
        await everything.check(100 * done)

    with pytest.raises(Stuck, match="The projector role"):
        await everything.check(400)


async def test_an_outage_is_waited_out_but_a_database_that_is_gone_is_not(
    open_driver, clickhouse, monkeypatch
):
    async def outage():
        raise Unavailable("down")

    ledger = await open_driver(clickhouse=clickhouse)
    database, watching = ledger.ledger.database, watch(ledger, Role.PROJECTOR)
    await ledger.send(event("a"))
    await watching.check(0)
    with monkeypatch.context() as patched:
        patched.setattr(ledger.ledger.pipeline, "checked_ends", outage)
        await watching.check(100)
    await watching.check(200)

    await database.system.command(f"DROP DATABASE {database.name}")
    await watching.check(300)
    with pytest.raises(Stuck, match="Each query has failed"):
        await watching.check(311)


async def test_a_worker_that_cannot_store_says_why_and_exits_1(
    amends, open_driver, clickhouse, kafka, prefix
):
    parts = {"kafka": kafka, "clickhouse": clickhouse, "prefix": prefix, "stuck": "4s"}
    amends.env |= {f"AMENDS_{name.upper()}": value for name, value in parts.items()}
    driver = await open_driver(kafka=kafka, clickhouse=clickhouse)
    await driver.ledger.database.command("DROP TABLE reports")
    await driver.send(event("a"))

    stderr = (await asyncio.to_thread(amends.run, "worker", "--role", "projector", status=1)).stderr

    assert "Error: The projector role has been stuck at actions/" in stderr


def test_a_running_worker_stops_when_the_log_loses_its_position(amends):
    amends.load(event("a"), event("b"))
    worker = amends.start("worker")
    eventually(lambda: "worker started" in worker.output())

    with closing(sqlite3.connect(amends.folder / ".amends/amends.sqlite")) as db, db:
        db.execute("DELETE FROM actions WHERE offset = 1")

    assert worker.wait(90) == 1
    assert "no longer holds actions/0 at offset 2" in worker.output()
