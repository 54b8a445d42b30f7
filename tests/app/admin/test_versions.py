"""Data from an earlier release opens completely, and data from a later release is refused."""

import json
import sqlite3
import tarfile
from contextlib import closing

import pytest

from amends.app.admin import backups, rebuilds
from amends.app.gate import freezes
from amends.app.queries import many_actions
from amends.app.settings import Settings
from amends.app.wiring import open_log
from amends.domain.errors import TooNew
from amends.domain.gate.controls import WriteFilter
from amends.domain.offsets import Topic
from amends.streams.gate.controls_log import ControlsLog
from support.lived_in import RELEASES, answers, answers_after_a_restore, quietly
from support.samples import event

NEWER = {"amends_version": 2, "type": "something.new"}


def without_additions(now, then):
    """Drop the keys of `now` that `then` lacks, because a later release may add to its answers."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_additions(now[name], then[name]) for name in then if name in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_additions, now, then))
    return now


@pytest.mark.parametrize("way", ["data", "data with a cut log", "export"])
@pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)
async def test_the_ledger_of_each_release_opens_whole_and_works_on(
    release, way, opened, tmp_path, catalog_file, provider
):
    catalog_file.write_text((release / "amends.toml").read_text().replace("{url}", provider.url))
    then = json.loads((release / "answers.json").read_text())
    if way != "export":
        with tarfile.open(release / "data.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
    if way == "data with a cut log":
        with closing(sqlite3.connect(tmp_path / "data/amends.sqlite")) as db, db:
            db.execute("DELETE FROM actions WHERE offset < (SELECT max(offset) FROM actions)")

    async with opened("data", prefix="amends") as driver:
        ledger = driver.ledger
        if way == "export":
            await backups.restore(ledger, release / "export.jsonl.gz", quietly)
        now = await (answers_after_a_restore(ledger, then) if way == "export" else answers(ledger))

        assert without_additions(now, then) == then
        if way != "data with a cut log":  # An audit needs the whole log.
            assert (await rebuilds.audit(ledger, quietly))["problems"] == []
        await freezes.freeze_undos(ledger, frozen=False)
        await driver.work()
        assert (provider.called, (await driver.states())["paused"]) == (["paused"], "reversed")


async def test_a_newer_event_or_hold_is_a_reject_that_says_what_to_do(ledger):
    await ledger.send(event("a") | NEWER, event("b"))
    await ledger.send(NEWER, topic=Topic.HOLDS)

    rejects = (await many_actions.list_rejects(ledger.ledger))["rejects"]

    assert list(await ledger.states()) == ["b"]
    assert [each["reason"] for each in rejects] == 2 * [
        "amends_version: 2 is newer than this amends, which knows 1. "
        "Upgrade amends, and run `amends rebuild`"
    ]


async def test_a_newer_entry_among_the_decisions_stops_all_undos_since_it_may_be_a_pause(
    ledger, provider
):
    await ledger.send(event("a"))
    await ledger.undo(wait=False)
    await ledger.send(NEWER, topic=Topic.DECISIONS)

    for refused in (ledger.ledger.worker().step(), ledger.states()):
        with pytest.raises(TooNew, match=r"has version 2, .* Upgrade amends"):
            await refused
    assert provider.calls == []


async def test_a_newer_control_is_refused_but_an_agent_gets_the_freezes_after_it(ledger):
    gate = ledger.ledger.gate
    await freezes.freeze(gate, [WriteFilter(tool="pay")])
    [freeze] = gate.controls_log.last_read.rules.freezes
    await ledger.send(NEWER, topic=Topic.CONTROLS)
    await ControlsLog(gate.log, lenient=True).append(freeze.replace(match=WriteFilter(tool="sms")))

    with pytest.raises(TooNew, match=r"controls/0@\d has version 2"):
        await gate.controls_log.current()
    assert len((await ControlsLog(gate.log, lenient=True).current()).rules.freezes) == 2


async def test_a_newer_embedded_log_is_refused(tmp_path):
    async with open_log(settings := Settings(data=tmp_path)):
        pass
    with closing(sqlite3.connect(settings.log_path)) as db:
        db.execute("PRAGMA user_version = 99")

    with pytest.raises(TooNew, match=r"has format 99, .* Upgrade amends"):
        async with open_log(settings):
            pass
