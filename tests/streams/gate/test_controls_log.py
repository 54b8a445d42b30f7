"""If the log loses controls, no freeze, limit or revocation is lifted by that."""

import asyncio
import sqlite3
from contextlib import AsyncExitStack, closing
from datetime import UTC, datetime

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete

from amends.app.admin import backups
from amends.app.settings import Settings
from amends.app.wiring import open_log
from amends.domain.access.tokens import TokenCreated, TokenHolder, TokenRevoked
from amends.domain.gate.checksums import CONTROLS_LOST
from amends.domain.gate.controls import CatalogRecorded, Freeze, Limit, WriteFilter
from amends.domain.offsets import CONTROLS, Topic
from amends.streams.gate.controls_log import ControlsLog
from support.lived_in import quietly

SIGNED = {"at": datetime(2026, 3, 2, tzinfo=UTC), "by": "ana"}
FREEZE = Freeze(what="writes", match=WriteFilter(tool="pay"), **SIGNED)
LIMIT = Limit(name="few", match=WriteFilter(), cap=3, **SIGNED)
TOKEN = TokenCreated(holder=TokenHolder(name="desk", role="agent"), sha256="a", **SIGNED)
REVOKED = TokenRevoked(sha256="a", **SIGNED)
LIFT_ALL = FREEZE.replace(type="freeze.lifted", match=WriteFilter())
ALL_STOPPED = (["everything"], [], [])

SQL = {
    "emptied": "DELETE FROM controls",
    "dropped": "DROP TABLE controls",
    "without its start": "DELETE FROM controls WHERE offset = 0",
    "without its middle": "DELETE FROM controls WHERE offset = 1",
    "without its end": "DELETE FROM controls WHERE offset = 3",
}
ON_KAFKA = ["deleted", "created again", "truncated"]


class Site:
    def __init__(self, settings, stack):
        self.settings, self._stack = settings, stack

    async def log(self, *only):
        return await self._stack.enter_async_context(open_log(self.settings, *only))

    async def agent(self):
        return ControlsLog(await self.log(Topic.CONTROLS), lenient=True)

    async def operator(self):
        return ControlsLog(await self.log())

    def execute(self, sql):
        with closing(sqlite3.connect(self.settings.log_path)) as db, db:
            db.execute(sql)

    async def lose(self, how):
        if how in SQL:
            self.execute(SQL[how])
            return
        name = f"{self.settings.prefix}.controls"
        admin = AIOKafkaAdminClient(bootstrap_servers=self.settings.kafka)
        await admin.start()
        self._stack.push_async_callback(admin.close)
        if how == "truncated":
            await admin.delete_records({TopicPartition(name, 0): RecordsToDelete(4)})
            return
        await admin.delete_topics([name])
        while name in await admin.list_topics():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        if how == "created again":
            await admin.create_topics([NewTopic(name, 1, 1)])


@pytest.fixture
async def site(request, tmp_path, prefix):
    params = getattr(request.node, "callspec", None)
    is_kafka = params and params.params["how"] in ON_KAFKA
    given = {"kafka": request.getfixturevalue("kafka")} if is_kafka else {}
    async with AsyncExitStack() as stack:
        yield Site(Settings(data=tmp_path / "site", prefix=prefix, **given), stack)


async def in_force(controls_log):
    """Return the freezes, the limits and the tokens that are in force."""
    controls = await controls_log.current()
    return (
        [str(each.match) for each in controls.rules.freezes],
        [each.name for each in controls.rules.limits],
        list(controls.keyring.live),
    )


@pytest.mark.parametrize("how", [*SQL, *ON_KAFKA])
async def test_a_loss_stops_every_write_and_token_until_a_person_lifts_the_freeze(site, how):
    running, idle = await site.agent(), await site.agent()
    assert await in_force(idle) == ([], [], [])
    await (await site.operator()).append(FREEZE, LIMIT, TOKEN, REVOKED)
    assert await in_force(running) == (["tool pay"], ["few"], [])

    await site.lose(how)

    new = await site.agent()
    assert [await in_force(new), await in_force(idle)] == [ALL_STOPPED, ALL_STOPPED]
    assert await in_force(running) in (ALL_STOPPED, (["tool pay"], ["few"], []))
    assert new.last_read.rules.freezes[0].note.startswith(CONTROLS_LOST)

    operator = await site.operator()
    await operator.append(LIMIT)
    for controls_log in (running, idle, new, await site.agent()):
        assert await in_force(controls_log) == (["everything"], ["few"], [])
    await operator.append(LIFT_ALL)
    for controls_log in (running, idle, new, await site.agent()):
        assert await in_force(controls_log) == ([], ["few"], [])


async def test_a_topic_that_has_grown_again_is_still_lost(site):
    await (running := await site.operator()).append(FREEZE)
    await site.lose("emptied")

    await (await site.log()).append(Topic.CONTROLS, [TOKEN.model_dump_json().encode()] * 2)

    assert await in_force(await site.agent()) == ALL_STOPPED
    assert (await running.current()).rules.freezes == (FREEZE,)


async def test_a_running_process_notices_a_loss_of_the_checksums_too_and_keeps_the_catalog(site):
    catalog = CatalogRecorded(text="{}", at=SIGNED["at"])
    await (running := await site.operator()).append(FREEZE, catalog)

    await site.lose("emptied")
    site.execute("DELETE FROM checksums")

    assert (await in_force(running), running.last_read.catalog) == (ALL_STOPPED, "{}")
    await running.verify()
    assert await in_force(await site.agent()) == ALL_STOPPED


async def test_controls_without_a_checksum_count_and_get_one(site):
    await (await site.log()).append(Topic.CONTROLS, [FREEZE.model_dump_json().encode()])
    assert await in_force(await site.agent()) == (["tool pay"], [], [])

    await (await site.operator()).verify()
    await site.lose("emptied")

    assert await in_force(await site.agent()) == ALL_STOPPED


async def test_verifying_finds_what_was_deleted_after_it_was_read_and_records_it_once(site):
    await (running := await site.operator()).append(FREEZE, LIMIT)
    await site.lose("without its start")

    await running.verify()
    ends = await (log := await site.log()).ends()
    await running.verify()

    assert (await in_force(running), await log.ends(), ends[CONTROLS]) == (ALL_STOPPED, ends, 3)


async def test_a_checksum_that_cannot_be_read_counts_as_a_loss(site):
    await (await site.operator()).append(TOKEN)
    await (await site.log()).append(Topic.CHECKSUMS, [b"\xff"])

    assert await in_force(await site.agent()) == ALL_STOPPED


async def test_two_who_notice_a_loss_at_once_leave_one_freeze_that_can_be_lifted(site):
    await (running := await site.operator()).append(FREEZE)
    await site.lose("emptied")

    await asyncio.gather(running.verify(), (await site.operator()).verify())
    assert await in_force(running) == ALL_STOPPED
    await (await site.operator()).append(LIFT_ALL)

    assert await in_force(running) == ([], [], [])


@pytest.mark.parametrize("how", ["without its middle", "truncated"])
async def test_a_backup_after_a_loss_is_restored_with_its_freeze(site, how, ledger, tmp_path):
    await (await site.operator()).append(FREEZE, LIMIT, TOKEN, REVOKED)
    await site.lose(how)

    await backups.export(await site.log(), tmp_path / "all.jsonl", quietly)
    await backups.restore(ledger.ledger, tmp_path / "all.jsonl", quietly)

    freezes = (await ledger.ledger.gate.controls_log.current()).rules.freezes
    assert [(each.what, each.match) for each in freezes] == [
        ("writes", WriteFilter()),
        ("executor", WriteFilter()),
    ]
