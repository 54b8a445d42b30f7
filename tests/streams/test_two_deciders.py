"""Deciders with a store each, which have seen the log's partitions in different orders."""

import pytest

from amends.domain.offsets import DECISIONS, Partition, Topic
from amends.domain.roles import Role
from amends.streams.pipeline import Pipeline
from amends.streams.publisher import drop_finished_tasks
from amends.streams.state.folders import StoreFolders
from support.samples import event, reported, update

ACTIONS, UNDOS = Partition(Topic.ACTIONS), Partition(Topic.UNDOS)


@pytest.fixture
def decider(ledger, tmp_path):
    """Return a function that makes a decider with its own store, as on another machine."""
    made, own = [], ledger.ledger

    def make():
        made.append(StoreFolders(tmp_path / f"machine-{len(made)}", are_shared=False))
        new = Pipeline(own.log, own.database, own.gate, made[-1], own.catalog, [Role.DECIDER])
        # On chDB, a process reads the positions only once.
        new.positions = new.writer.positions = own.pipeline.positions
        return new

    yield make
    for stores in made:
        stores.close()


async def rows(ledger, columns):
    """Read the rows as they are, without running any role first."""
    sql = f"SELECT action_id, {columns} FROM actions FINAL ORDER BY action_id"
    return [tuple(row) for row in await ledger.ledger.database.rows(sql)]


async def test_a_standby_that_was_ahead_finds_the_orphan_that_the_active_one_never_saw(
    ledger, decider
):
    active, standby, log = decider(), decider(), ledger.ledger.log
    await ledger.send(event("root"))
    await ledger.send(reported("root", "reversed"), topic=Topic.UNDOS)
    before_the_child = await log.ends()
    await ledger.send(event("child", caused_by="root"))
    await standby.processor.reach(await log.ends())
    await active.advance(Role.DECIDER, before_the_child)
    await standby.processor.reach({DECISIONS: await log.end(DECISIONS)})

    async with standby.processor.open_state():
        drop_finished_tasks(standby.processor, standby.positions)
    await standby.run_own_roles()

    assert await rows(ledger, "undo_state") == [("child", "orphaned"), ("root", "reversed")]


async def test_one_that_lacks_a_commit_does_not_close_what_the_other_has_reopened(ledger, decider):
    await ledger.send(event("a", status="held"))
    await ledger.undo()
    ahead, behind = decider(), decider()
    await behind.run_own_roles()
    await ledger.send(update("a", status="committed"))
    await ahead.run_own_roles()
    reopened = await ledger.ledger.log.end(DECISIONS)

    await behind.processor.reach({DECISIONS: reopened})
    await behind.decider.step()

    assert await ledger.ledger.log.end(DECISIONS) == reopened


async def test_positions_that_two_have_stored_at_once_hide_no_work(ledger, decider):
    deposed, active = decider(), decider()
    await ledger.send(event("a", status="held"))
    await ledger.send(update("a", status="committed"), topic=Topic.UNDOS)
    await deposed.processor.reach({UNDOS: 1})
    await active.advance(Role.DECIDER, {ACTIONS: 1})
    await deposed.positions.store(Role.DECIDER, {UNDOS: 1})  # Its insert was on the way.

    await active.run_own_roles()

    assert await rows(ledger, "status") == [("a", "committed")]


async def test_a_refilled_store_writes_the_row_whose_cause_came_last(ledger, decider):
    await ledger.settle(event("child", call_id="call", args={"order": "o-1"}, second=2))
    await ledger.send(event("maker", call_id="call", external_ref="o-1", second=1))
    ledger.ledger.pipeline.own_roles = [Role.PROJECTOR]
    await ledger.ledger.pipeline.run_own_roles()

    await decider().run_own_roles()

    assert await rows(ledger, "caused_by") == [("child", ["maker"]), ("maker", [])]
