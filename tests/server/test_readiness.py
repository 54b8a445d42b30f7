"""A server is ready only while it can take events, and becomes so again by itself."""

import asyncio
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

from amends.app.ingest.readiness import Readiness
from amends.app.ingest.receiver import EventReceiver
from amends.domain.errors import Unavailable
from amends.domain.offsets import Topic


@contextmanager
def full_disk(ledger, monkeypatch):
    with monkeypatch.context() as patched:
        full = shutil.disk_usage(ledger.settings.data)._replace(free=0)
        patched.setattr(shutil, "disk_usage", lambda path: full)
        yield


@contextmanager
def read_only(ledger, monkeypatch):
    ledger.log._connection.execute("PRAGMA query_only = ON")
    yield
    ledger.log._connection.execute("PRAGMA query_only = OFF")


@contextmanager
def locked_as_by_a_restore(ledger, monkeypatch):
    monkeypatch.setattr("amends.streams.log.sqlite_log._PROBE_MS", 10)
    with closing(sqlite3.connect(ledger.settings.log_path)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def moved_away(ledger, monkeypatch):
    path = ledger.settings.log_path
    moved = path.rename(path.with_name("elsewhere"))
    yield
    moved.rename(path)


@contextmanager
def dead_reader(reception):
    for process in reception._reader._processes.values():
        process.kill()
    yield


async def test_each_fault_is_noticed_and_passes_with_nothing_written(ledger, monkeypatch):
    monkeypatch.setattr("amends.domain.bounds.CONTROLS_CACHE_SECONDS", 0)
    ledger = ledger.ledger
    before = await ledger.log.ends()

    with closing(EventReceiver(ledger)) as reception:
        readiness = Readiness(ledger, reception)
        faults = [full_disk, read_only, locked_as_by_a_restore, moved_away]
        for fault in [*(each(ledger, monkeypatch) for each in faults), dead_reader(reception)]:
            assert await readiness.is_ready()
            with fault:
                assert not await readiness.is_ready(), fault.gen
        assert all(await asyncio.gather(readiness.is_ready(), readiness.is_ready()))

    assert await ledger.log.ends() == before


async def test_a_failed_append_counts_until_one_succeeds_or_some_time_has_passed(
    ledger, monkeypatch
):
    log = ledger.ledger.log

    async def fail():
        with read_only(ledger.ledger, monkeypatch), pytest.raises(Unavailable):
            await log.append(Topic.ACTIONS, [b"{}"])
        with pytest.raises(Unavailable, match="last append"):
            await log.check_writable()

    await fail()
    await log.append(Topic.ACTIONS, [b"{}"])
    await log.check_writable()

    await fail()
    monkeypatch.setattr("amends.streams.log.protocol.FAILED_APPEND_SECONDS", 0)
    await log.check_writable()
