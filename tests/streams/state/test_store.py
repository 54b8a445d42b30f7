"""The state store is a cache: whatever happens to it, the answers and the calls stay right."""

import shutil
import sqlite3
from contextlib import asynccontextmanager, closing
from datetime import timedelta

import pytest

from amends.app.runtime.watchdog import Watchdog
from amends.app.settings import Settings
from amends.app.wiring import open_ledger
from amends.domain.errors import Unavailable
from amends.domain.roles import Role
from amends.projections.queries import refill
from amends.streams.decision_log import DecisionLog
from amends.streams.state.store import Store
from support.drivers import Driver
from support.samples import event, reported, request


@pytest.fixture
def opened(tmp_path, catalog_file):
    @asynccontextmanager
    async def open_():
        settings = Settings(data=tmp_path / "data", catalog=catalog_file)
        async with open_ledger(settings, tuple(Role)) as ledger:
            yield Driver(ledger)

    return open_


def store_of(data):
    [folder] = data.glob("*.state/*/0")
    return folder


def lose(data):
    shutil.rmtree(store_of(data))


def lose_and_cut_the_log(data):
    lose(data)
    with closing(sqlite3.connect(data / "amends.sqlite")) as db, db:
        db.execute("DELETE FROM actions WHERE offset < (SELECT max(offset) FROM actions)")


def damage(data):
    for path in store_of(data).glob("MANIFEST-*"):
        path.write_bytes(b"x" * 100)


def lose_the_database(data):
    shutil.rmtree(next(path for path in data.glob("chdb-*") if path.is_dir()))


@pytest.mark.parametrize("harm", [lose, lose_and_cut_the_log, damage, lose_the_database])
async def test_it_is_filled_again_and_nothing_is_asked_or_called_twice(
    opened, tmp_path, provider, monkeypatch, harm
):
    same = {"idempotency_key": "k", "args": {"n": 1.50}}
    async with opened() as ledger:
        await ledger.send(event("undone", **same), request("undone"))
        await ledger.send(event("old", target="t"), event("new", second=1, target="t"))
        await ledger.send(event("made", call_id="c", external_ref="bk-1"))
        await ledger.send(event("asked", call_id="d"), request(call_id="d"), event("last"))
        await ledger.work()
        before, ends = await ledger.actions(), await ledger.ledger.log.ends()

    harm(tmp_path / "data")
    # So that a page ends between equal times.
    monkeypatch.setattr("amends.domain.bounds.BATCH_EVENTS", 2)

    async with opened() as ledger:
        await ledger.work()
        assert (await ledger.actions(), await ledger.ledger.log.ends()) == (before, ends)
        await ledger.send(event("again", **same), request("old"), reported("made", "reversed"))
        await ledger.send(event("used", second=1, call_id="c", args={"booking": "bk-1"}))
        await ledger.send(event("late", second=-1, call_id="d"))
        await ledger.work()
        states = await ledger.states()
    assert [states[name] for name in ("again", "old", "used", "late")] == [
        "reversed", "review: superseded", "orphaned", "review: after_request",
    ]  # fmt: skip
    assert sorted(provider.called) == ["asked", "undone"]


async def test_a_long_refill_does_not_count_as_stuck(opened, tmp_path, monkeypatch):
    async with opened() as ledger:
        await ledger.settle(event("old"))
    lose(tmp_path / "data")
    pages, minutes = refill.pages, iter(range(0, 60, 10))

    async with opened() as ledger:
        watch = Watchdog(ledger.ledger.pipeline, tuple(Role), timedelta(minutes=5))

        async def slowly(database):
            async for page in pages(database):
                await watch.check(60 * next(minutes))
                yield page
                await watch.check(60 * next(minutes))

        monkeypatch.setattr(refill, "pages", slowly)
        await ledger.settle(event("new"))


@pytest.mark.parametrize("appends", range(3))
async def test_a_crash_between_decisions_loses_none_that_follow(opened, monkeypatch, appends):
    append, left = DecisionLog.append, iter(range(appends))

    async def crash(decision_log, decisions):
        if decisions and next(left, None) is None:
            raise Unavailable("crashed")
        return await append(decision_log, decisions)

    same = {"idempotency_key": "k", "args": {}}
    async with opened() as ledger:
        await ledger.settle(event("a", **same), event("b", **same), event("c", caused_by="b"))
        with monkeypatch.context() as patched:
            patched.setattr(DecisionLog, "append", crash)
            with pytest.raises(Unavailable):
                await ledger.settle(reported("a", "reversed"))

    async with opened() as ledger:
        assert await ledger.states() == {"a": "reversed", "b": "reversed", "c": "orphaned"}


async def test_a_scan_gives_a_range_in_either_direction_and_nothing_beside_it(tmp_path):
    store, inside = Store(tmp_path, is_shared=False), [b"%04d" % n for n in range(200)]
    async with store.opened():
        store.write({b"a": b"", b"c": b""} | {b"b" + rest: rest for rest in inside})

        assert [value for _, value in store.scan(b"b")] == inside
        assert [rest for rest, _ in store.scan(b"b", b"0010", b"0150", True)] == inside[149:9:-1]
        assert list(store.scan(b"bx", reverse=True)) == []
    store.close()


async def test_a_shared_store_is_lent_and_others_get_a_folder_each(tmp_path):
    shared = [Store(tmp_path / "shared", is_shared=True) for _ in range(2)]
    own = [Store(tmp_path / "own", is_shared=False) for _ in range(2)]

    found = []
    for store in (*shared, shared[0], *own):
        async with store.opened():
            found.append(store.get(b"count"))
            store.write({b"count": (found[-1] or b"") + b"|"})

    assert found == [None, b"|", b"||", None, None]
    for store in (*shared, *own):
        store.close()
