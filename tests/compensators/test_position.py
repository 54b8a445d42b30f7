"""The compensator stores its position in the decisions topic, so that its lag can be measured."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from amends.app.runtime import workers
from amends.app.runtime.jobs import run_caller
from amends.domain.errors import Unavailable
from amends.domain.offsets import DECISIONS
from amends.domain.roles import Role
from amends.projections.sinks.positions import Positions
from support.samples import event, request


@pytest.fixture(autouse=True)
def often(monkeypatch):
    monkeypatch.setattr(workers, "_POSITION_SECONDS", 0.02)


@pytest.fixture
def stores(monkeypatch):
    """List the positions that the compensator tries to store. Storing fails while `down` is set."""

    class Stores(list):
        down = False

    tried, store = Stores(), Positions.store

    async def noting(self, role, positions, *more):
        if role == Role.COMPENSATOR:
            tried.append(positions[DECISIONS])
            if tried.down:
                raise Unavailable("the database is away")
        await store(self, role, positions, *more)

    monkeypatch.setattr(Positions, "store", noting)
    return tried


async def stored(driver):
    positions = Positions(driver.ledger.database, driver.ledger.log.id)
    await positions.refresh()
    return positions.known(Role.COMPENSATOR).get(DECISIONS)


async def until(look, wanted):
    for _ in range(1500):
        if (seen := await look()) == wanted:
            return
        await asyncio.sleep(0.02)
    assert seen == wanted


async def until_caught_up(driver):
    await until(lambda: stored(driver), await driver.ledger.log.end(DECISIONS))


@asynccontextmanager
async def calling(driver, active=lambda: True):
    worker = driver.ledger.worker()
    jobs = (
        run_caller(worker, active),
        workers.keep_storing_position(driver.ledger, [worker]),
    )
    tasks = [asyncio.create_task(job) for job in jobs]
    yield
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    await worker.finish()


async def test_only_the_active_compensator_stores_its_position_and_only_when_it_moves(
    ledger, stores
):
    await ledger.settle(event("a"), request("a"))
    active = asyncio.Event()

    async with calling(ledger, active.is_set):
        await asyncio.sleep(0.3)
        assert await stored(ledger) is None

        active.set()
        await until(ledger.states, {"a": "reversed"})
        await until_caught_up(ledger)
        await asyncio.sleep(0.2)

    assert stores == sorted(set(stores))


async def test_undos_go_on_while_the_position_cannot_be_stored(ledger, stores):
    stores.down = True
    await ledger.settle(event("a"), request("a"))

    async with calling(ledger):
        await until(ledger.states, {"a": "reversed"})
        await ledger.settle(event("b"), request("b"))
        await until(ledger.states, {"a": "reversed", "b": "reversed"})
        assert stores
        assert await stored(ledger) is None

        stores.down = False
        await until_caught_up(ledger)


async def test_a_worker_that_runs_until_idle_stores_its_position_once(ledger, stores):
    await ledger.send(event("a"), request("a"))

    await workers.work(ledger.ledger, tuple(Role), once=True)

    assert stores == [await stored(ledger)] == [await ledger.ledger.log.end(DECISIONS)]


async def test_a_worker_does_not_resume_from_the_stored_position(ledger):
    await ledger.settle(event("a"), request("a"))
    end = await ledger.ledger.log.end(DECISIONS)
    await ledger.ledger.pipeline.positions.store(Role.COMPENSATOR, {DECISIONS: end})

    await ledger.work()

    assert await ledger.states() == {"a": "reversed"}
