import asyncio
import json
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from structlog.testing import capture_logs

from amends.app.admin import backups, checkpoints, rebuilds
from amends.app.admin.verification import Verifier
from amends.app.settings import Settings
from amends.app.wiring import open_log
from amends.domain.erasure.entries import Erasure, Removal
from amends.domain.offsets import CHECKPOINTS, Partition, Span, Topic
from amends.formats.exports import ExportWriter
from amends.streams.erasure.erasure_log import ErasureLog
from amends.streams.leaf_log import update_leaves
from support.drivers import as_bytes
from support.lived_in import fill, quietly
from support.samples import event

ACTIONS = Partition(Topic.ACTIONS)


class Books:
    """A log with no database, and the file of its latest checkpoint."""

    def __init__(self, log, settings, folder):
        self.log, self.settings, self.folder = log, settings, folder
        self.file = folder / "checkpoint.txt"

    async def add(self, count):
        events = [event(f"a{n}", "pay", amount="5.00", args={"name": "Ann"}) for n in range(count)]
        await self.log.append(Topic.ACTIONS, list(map(as_bytes, events)))

    async def sign(self):
        signed = await checkpoints.sign(self.log, self.settings)
        self.file.write_text(signed["checkpoint"])
        return signed

    async def verify(self, allow_expired=False):
        return await Verifier(self.file, None, allow_expired).verify_log(self.log, quietly)

    async def export(self):
        await backups.export(self.log, path := self.folder / "export.jsonl", quietly)
        return path

    def verify_export(self, path, allow_expired=False):
        return Verifier(self.file, None, allow_expired).verify_export(path, quietly)

    def edit(self, script):
        with closing(sqlite3.connect(self.settings.log_path)) as db:
            db.executescript(script)


@pytest.fixture(autouse=True)
def small_leaves(monkeypatch):
    monkeypatch.setattr("amends.domain.bounds.LEAF_OFFSETS", 4)
    monkeypatch.setattr("amends.domain.bounds.LEAVES_AT_ONCE", 2)


@pytest.fixture
async def books(request, tmp_path, prefix):
    """Ten events, and a checkpoint whose leaves end at offsets 4, 8 and 10."""
    kafka = request.getfixturevalue("kafka") if getattr(request, "param", "") == "kafka" else None
    settings = Settings(data=tmp_path / "data", prefix=prefix, kafka=kafka, partitions=1)
    async with open_log(settings) as log:
        books = Books(log, settings, tmp_path)
        await books.add(10)
        await books.sign()
        yield books


on_both_logs = pytest.mark.parametrize("books", ["embedded", "kafka"], indirect=True)


def places(answer):
    return [(p["place"], p["start"], p["end"], p["change"]) for p in answer["problems"]]


def replaced(old, new, offset):
    value = f"CAST(replace(CAST(value AS TEXT), '{old}', '{new}') AS BLOB)"
    return f"UPDATE actions SET value = {value} WHERE offset = {offset};"


SWAP = """UPDATE actions SET offset = 99 WHERE offset = 5;
    UPDATE actions SET offset = 5 WHERE offset = 6;
    UPDATE actions SET offset = 6 WHERE offset = 99"""


@pytest.mark.parametrize(
    ("script", "place"),
    [
        (replaced("5.00", "0.50", 5), (4, 8, "changed")),
        (replaced("Ann", "Bob", 9), (8, 10, "changed")),
        ("UPDATE actions SET received = received - 1 WHERE offset = 0", (0, 4, "changed")),
        (SWAP, (4, 8, "changed")),
        ("DELETE FROM actions WHERE offset = 6", (4, 8, "dropped")),
        ("DELETE FROM actions WHERE offset = 0", (0, 4, "dropped")),
        ("DELETE FROM actions WHERE offset BETWEEN 4 AND 7", (4, 8, "dropped")),
        ("DELETE FROM actions WHERE offset = 9", (9, 10, "dropped")),
        ("DELETE FROM actions", (0, 10, "dropped")),
    ],
)
async def test_an_edit_is_found_and_a_later_checkpoint_does_not_cover_it_up(books, script, place):
    books.edit(script)
    assert places(await books.verify()) == [("actions/0", *place)]

    await books.sign()

    assert places(await books.verify()) == [("actions/0", *place)]


async def test_an_edit_with_leaves_to_match_is_found(books):
    books.edit(replaced("5.00", "0.50", 5) + "DELETE FROM checkpoints")
    without_leaves = await books.verify()
    await update_leaves(books.log)

    assert places(without_leaves) == [("actions/0", 0, 10, "rewritten")]
    assert await books.verify() == without_leaves


async def test_only_events_may_expire(books):
    await books.log.append(Topic.DECISIONS, [b"{}"] * 5)
    await books.sign()
    books.edit("DELETE FROM decisions WHERE offset < 4")

    assert places(await books.verify()) == [("decisions/0", 0, 4, "dropped")]


@on_both_logs
async def test_a_checkpoint_holds_as_the_log_grows_and_is_erased_from(books):
    await books.add(3)
    await update_leaves(books.log)
    await books.log.erase(ACTIONS, [1, 5, 11])
    assert places(await books.verify()) == [("actions/0", n, n + 1, "erased") for n in (1, 5)]
    await ErasureLog(books.log).append(Erasure(records=[Span.at(ACTIONS, n) for n in (1, 5, 11)]))

    answer = await books.verify()

    assert (answer["complete"], answer["records"], answer["placeholders"]) == (True, 10, 2)
    assert books.verify_export(await books.export()) == answer


@on_both_logs
async def test_racing_makers_agree_and_an_idle_log_does_not_grow(books):
    await books.add(20)
    async with open_log(books.settings) as other:
        both = await asyncio.gather(books.sign(), checkpoints.sign(other, books.settings))
    ends = await books.log.ends()

    assert both == 2 * [await books.sign()]
    assert (await books.log.ends(), (await books.verify())["records"]) == (ends, 30)


async def test_a_missing_leaf_is_excused_only_if_retention_lists_all_of_it(books):
    async def list_up_to(end):
        removal = Removal(age=timedelta(days=1), records={"actions/0": [(0, end)]})
        await ErasureLog(books.log).append(removal)

    await books.add(4)
    books.edit("DELETE FROM actions WHERE offset < 4")
    await books.sign()
    await list_up_to(3)
    assert places(await books.verify()) == [("actions/0", 0, 4, "dropped")]
    await list_up_to(4)

    answer = await books.verify()

    assert (answer["ok"], answer["complete"]) == (True, False)
    assert (answer["records"], answer["removed"], answer["expired"]) == (10, 4, [])
    assert books.verify_export(await books.export()) == answer
    books.edit("DELETE FROM actions WHERE offset = 4")
    assert places(await books.verify()) == [("actions/0", 4, 8, "dropped")]


@pytest.mark.parametrize("books", ["kafka"], indirect=True)
@pytest.mark.parametrize(("cut", "before", "left"), [(5, 8, 12), (14, 14, 6)])
async def test_kafkas_own_retention_may_cut_anywhere(books, kafka, prefix, cut, before, left):
    await books.add(10)
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
    await admin.start()
    await admin.delete_records({TopicPartition(f"{prefix}.actions", 0): RecordsToDelete(cut)})
    await admin.close()
    assert [(await books.verify(allowed))["ok"] for allowed in (False, True)] == [False, True]

    await books.sign()
    answer = await books.verify(allow_expired=True)

    assert (answer["ok"], answer["complete"], answer["records"]) == (True, False, left)
    assert answer["expired"] == [{"partition": "actions/0", "before": before}]
    assert books.verify_export(await books.export(), allow_expired=True) == answer


async def test_an_export_from_just_before_a_checkpoint_extends_it(books):
    await books.add(7)
    export = await books.export()
    await books.sign()

    assert books.verify_export(export)["complete"]


async def test_an_edited_export_is_found_whether_or_not_it_was_sealed_again(books):
    export = await books.export()
    with backups.open_export(export) as reader:
        header, records = reader.header, list(reader.records())

    def sealed_again(*order):
        with (path := books.folder / "forged.jsonl").open("wb") as file:
            writer = ExportWriter(file, header.ends, header.at)
            for partition, record in [*(records[n] for n in order), *records[10:]]:
                writer.add(partition, [record])
            writer.seal()
        return places(books.verify_export(path))

    assert sealed_again(*range(10)) == []
    assert sealed_again(*range(1, 10)) == [("actions/0", 0, 4, "dropped")]
    assert sealed_again(0, 1, 1, *range(2, 10)) == [("actions/0", 1, 2, "reordered")]
    assert ("actions/0", 3, 4, "reordered") in sealed_again(0, 1, 2, 4, 3, *range(5, 10))
    export.write_text(export.read_text().replace("5.00", "0.50", 1))
    assert places(books.verify_export(export)) == [
        ("actions/0", 0, 4, "changed"),
        (str(export), None, None, "damaged"),
    ]


async def test_a_record_that_was_put_into_a_gap_is_found(books):
    await books.log.append(Topic.UNDOS, [b"{}", backups.FILLER, b"{}"])
    await books.sign()
    books.edit("UPDATE undos SET value = x'7b7d'")

    assert places(await books.verify()) == [("undos/0", 0, 3, "added")]


async def test_a_checkpoint_holds_through_a_rebuild_and_a_move_to_kafka_and_back(
    opened, provider, kafka, tmp_path
):
    files = []

    async def sign_verify_and_export(ledger):
        files.append(tmp_path / f"checkpoint-{len(files)}.txt")
        files[-1].write_text((await checkpoints.checkpoint(ledger))["checkpoint"])
        for file in files:
            answer = await Verifier(file, None).verify_log(ledger.log, quietly)
            assert (answer["problems"], answer["complete"]) == ([], True)
        await backups.export(ledger.log, tmp_path / "moved.jsonl", quietly)

    async with opened() as driver:
        await fill(driver, provider)
        await sign_verify_and_export(driver.ledger)
        await rebuilds.rebuild(driver.ledger, False, quietly)
        await sign_verify_and_export(driver.ledger)
    for name, settings in ("second", {"kafka": kafka}), ("third", {}):
        async with opened(name, **settings) as driver:  # As an idle server leaves it.
            assert (await checkpoints.checkpoint(driver.ledger))["size"]
        async with opened(name, True, **settings) as driver:
            await backups.restore(driver.ledger, tmp_path / "moved.jsonl", quietly)
            await driver.send(event(name))
            await sign_verify_and_export(driver.ledger)


async def test_an_export_has_no_leaf_for_a_record_that_it_lacks(books, monkeypatch):
    end = books.log.end

    async def while_busy(partition):
        if partition.topic is Topic.CHECKSUMS:
            await books.log.append(Topic.DECISIONS, [b"{}"])
            await update_leaves(books.log)
        return await end(partition)

    monkeypatch.setattr(books.log, "end", while_busy)
    with backups.open_export(await books.export()) as reader:
        leaves = [json.loads(r.value) for p, r in reader.records() if p == CHECKPOINTS]

    ends = {str(partition): end for partition, end in reader.header.ends.items()}
    assert max(leaf["end"] - ends[leaf["at"]] for leaf in leaves) == 0


async def test_a_server_goes_on_posting_after_a_refusal_and_logs_no_url(
    open_driver, receiver, monkeypatch
):
    monkeypatch.setattr("amends.domain.bounds.CHECKPOINT_SECONDS", 0.01)
    driver = await open_driver(checkpoint_url=receiver.url)
    receiver.script += [500, 302]

    with capture_logs() as logs:
        job = asyncio.create_task(checkpoints.keep_checkpointing(driver.ledger))
        await driver.send(event("a"))
        while not (job.done() or any(b"actions/0 1 " in p.raw for p in receiver.posts[2:])):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        job.cancel()

    assert (
        receiver.posts[-1].raw.decode()
        == (await checkpoints.checkpoint(driver.ledger))["checkpoint"]
    )
    assert [log["reason"] for log in logs if "reason" in log] == [
        f"AMENDS_CHECKPOINT_URL answered {status}" for status in (500, 302)
    ]
