"""A process that lacks the ledger's catalog, and one whose catalog changes while it runs."""

import asyncio
import json
import sqlite3
import sys
from contextlib import asynccontextmanager, closing

import pytest

from amends.app.catalog import catalog_check, catalog_watch
from amends.app.queries import health
from amends.app.runtime import workers
from amends.app.settings import Settings
from amends.app.wiring import open_ledger
from amends.domain.errors import Misuse, Unavailable
from amends.domain.offsets import CONTROLS
from amends.domain.roles import Role
from amends.streams.gate.controls_log import ControlsLog
from support.drivers import Driver
from support.processes import eventually
from support.provider import Hang
from support.samples import event, proposed, request
from support.servers import Server


@pytest.fixture
def opened(tmp_path, tmp_path_factory, monkeypatch):
    """Open one ledger, with this catalog or with none."""
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    monkeypatch.setattr(catalog_watch, "LOOK_SECONDS", 0.02)
    monkeypatch.setattr(catalog_watch, "SETTLE_SECONDS", 0.02)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    @asynccontextmanager
    async def open_(catalog=None, own=tuple(Role)):
        async with open_ledger(Settings(data=tmp_path / "data", catalog=catalog), own) as ledger:
            yield Driver(ledger)

    return open_


@asynccontextmanager
async def running(driver):
    """Run the roles as `amends worker` does, and yield the workers that call providers."""
    callers = workers.callers_for(driver.ledger, tuple(Role))
    roles = asyncio.create_task(workers._run_roles(driver.ledger, tuple(Role), callers))
    try:
        yield callers
    finally:
        roles.cancel()
        [end] = await asyncio.gather(roles, return_exceptions=True)
        await asyncio.gather(*(caller.finish() for caller in callers))
        assert isinstance(end, asyncio.CancelledError), end


async def until(look):
    await asyncio.to_thread(eventually, look, 30)


async def test_without_the_file_events_are_classed_and_redacted_and_nothing_is_called(
    opened, catalog_file, provider
):
    async with opened(catalog_file) as driver:
        assert await driver.actions() == []
    async with opened() as driver:
        await driver.settle(event("a", "pay", args={"card": "visa-1234"}))
        [row] = await driver.actions()
        assert (row["class"], "visa-1234" in str(row)) == (3, False)
        assert (await driver.plan("a"))["steps"] == {"reverse": 1}

        with pytest.raises(Misuse, match="AMENDS_CATALOG"):
            await driver.undo("a")
        assert "AMENDS_CATALOG" in (await catalog_check.check(driver.ledger))["error"]
        await driver.undo("a", wait=False)
        with pytest.raises(Misuse, match="AMENDS_CATALOG"):
            await workers.work(driver.ledger, tuple(Role), once=True)
        assert (await driver.states(), provider.calls) == ({"a": "requested"}, [])
    async with opened(catalog_file) as driver:
        await driver.work()
    assert provider.undone == {"a": 1}


async def test_a_catalog_is_recorded_once_and_replaced_only_by_who_runs_the_roles(
    opened, catalog_file, add_tool
):
    async def entries_after(catalog, own=tuple(Role)):
        async with opened(catalog, own) as driver:
            return await driver.ledger.log.end(CONTROLS)

    assert await entries_after(catalog_file, own=()) == 1
    catalog_file.write_text(catalog_file.read_text().replace("/undo", "/moved"))
    assert await entries_after(catalog_file) == 1
    add_tool("wire", 3)
    assert await entries_after(catalog_file, own=()) == 1
    assert await entries_after(catalog_file) == 2
    catalog_file.write_text("# Only drafts.")
    assert await entries_after(catalog_file) == 2


async def test_a_running_worker_records_its_catalog_again_after_a_loss_of_the_controls(
    opened, catalog_file
):
    async with opened(catalog_file) as driver, running(driver):
        ledger = driver.ledger
        await asyncio.sleep(0.2)  # Let the worker see that its catalog is already recorded.
        with closing(sqlite3.connect(ledger.settings.log_path)) as db, db:
            db.execute("DELETE FROM controls")
        await ControlsLog(ledger.log).record_loss()

        async with asyncio.timeout(10):
            while not (await ControlsLog(ledger.log).current()).catalog:  # noqa: ASYNC110
                await asyncio.sleep(0.02)


async def test_someone_who_cannot_record_the_catalog_is_still_answered(
    opened, catalog_file, monkeypatch, caplog
):
    async def refuse(*_):
        raise Unavailable("The log is read-only.")

    monkeypatch.setattr(ControlsLog, "append", refuse)
    async with opened(catalog_file) as driver:
        assert await driver.actions() == []
    assert "not recorded" in caplog.text


async def test_a_catalog_that_is_only_tried_out_does_not_replace_the_projects(opened, tmp_path):
    (own := tmp_path / "amends.toml").write_text("[tools.pay]\nclass = 3\napproval = true")
    (other := tmp_path / "staging.toml").write_text("[tools.pay]\nclass = 3")
    for catalog in (own, other):
        async with opened(catalog):
            pass

    async with opened() as driver:
        assert driver.ledger.catalog.tools["pay"].approval


async def test_a_worker_without_the_file_follows_the_record_and_settles_no_undo(
    opened, catalog_file
):
    async with opened() as driver, running(driver) as callers:
        async with opened(catalog_file):
            await until(lambda: "pay" in driver.ledger.catalog.tools)
        await driver.settle(event("a", "pay"), request("a"))

        assert (callers, await driver.states()) == ([], {"a": "requested"})


async def test_a_call_that_is_out_when_the_catalog_changes_is_made_once_and_recorded(
    opened, catalog_file, add_tool, provider
):
    provider.script["a"] = [hang := Hang()]
    async with opened(catalog_file) as driver, running(driver) as callers:
        await driver.send(event("a", "pay"), request("a"))
        await until(hang.reached.is_set)

        add_tool("mail", 4, 'run = "{url}/run"')
        add_tool("wire", 3)
        await until(lambda: "wire" in driver.ledger.catalog.tools)
        await driver.send(event("b", "wire"), request("b"), proposed("c"))
        await until(lambda: len(provider.calls) == 3)
        hang.release.set()
        await until(lambda: not any(caller.has_calls_in_flight for caller in callers))

        assert sorted(provider.called) == ["a", "b", "c"]
        assert await driver.states() == {"a": "reversed", "b": "reversed", "c": "none"}
        assert (
            "wire" in json.loads((await driver.ledger.gate.controls_log.current()).catalog)["tools"]
        )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[tools.pay", "not valid TOML"),
        ("", "has no entries"),
        (None, "Cannot read the catalog"),
        ('[tools.pay]\nclass = 3\nundo = "nowhere:refund"', "cannot import"),
    ],
)
async def test_the_last_good_catalog_stays_and_status_says_why(
    opened, catalog_file, text, expected
):
    async with opened(catalog_file) as driver, running(driver):
        ledger, good, good_text = driver.ledger, driver.ledger.catalog, catalog_file.read_text()
        catalog_file.unlink() if text is None else catalog_file.write_text(text)
        await until(lambda: expected in (ledger.catalog_problem or ""))

        [problem] = (await health.status(ledger))["problems"]
        assert (ledger.catalog is good, expected in problem) == (True, True)

        catalog_file.write_text(good_text)
        await until(lambda: ledger.catalog_problem is None)


async def test_a_function_that_is_written_after_its_entry_is_found(
    opened, catalog_file, add_tool, prefix
):
    module = catalog_file.with_name(f"{prefix}.py")
    module.write_text("def first(undo): pass\n")
    add_tool("old", 2, undo=f"{prefix}:first")
    async with opened(catalog_file) as driver, running(driver):
        add_tool("new", 2, undo=f"{prefix}:second")
        await until(lambda: driver.ledger.catalog_problem)

        module.write_text("def first(undo): pass\ndef second(undo): pass\n")
        await until(lambda: "new" in driver.ledger.catalog.tools)


@pytest.mark.parametrize("log", ["amends", "on_kafka"])
def test_a_server_applies_a_catalog_edit_everywhere(request, log, add_tool, provider):
    amends = request.getfixturevalue(log)
    server = Server(amends)
    server.ask("/v1/events", [event("a", "enrol", **{"class": 2})])

    add_tool("enrol", 2, 'redact = ["args.passport"]')
    amends.run("undo", "a", "--expect", 1)  # With no wait, through the server's socket.
    server.ask("/v1/events", [event("b", "enrol", args={"passport": "X1234567"})])

    assert (provider.undone, server.actions()["b"]["class"]) == ({"a": 1}, 2)
    amends.run("export", "all.jsonl")
    exported = (amends.folder / "all.jsonl").read_text()
    assert ("passport" in exported, "X1234567" in exported) == (True, False)
