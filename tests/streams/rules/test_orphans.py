import random

import pytest

from amends.app.queries import many_actions
from amends.domain.actions.selection import Selection
from support.samples import event, reported, update


async def orphans(ledger):
    answer = await many_actions.list_orphans(ledger.ledger, Selection())
    return {orphan["action_id"]: orphan["cause"] for orphan in answer["orphans"]}


@pytest.mark.parametrize("seed", range(4))
async def test_every_open_descendant_is_flagged_in_any_order_of_arrival(ledger, seed):
    events = [
        event("root"),
        reported("root", "reversed"),
        event("child", caused_by=["root", "unknown"]),
        event("read", "search", caused_by="child"),
        event("failed", status="failed", caused_by="read"),
        event("loop-1", caused_by=["failed", "loop-2"]),
        event("loop-2", caused_by="loop-1"),
        event("elsewhere", caused_by="root", tenant_id="other"),
    ]
    random.Random(seed).shuffle(events)

    for each in events:
        await ledger.settle(each)

    assert await orphans(ledger) == dict.fromkeys(["child", "loop-1", "loop-2"], "root")


async def test_a_chain_of_thousands_is_flagged_to_its_end_and_nothing_is_undone(ledger, provider):
    chain = [event(f"n{n}", caused_by=f"n{n - 1}", prompt_version="v1") for n in range(1, 2001)]
    await ledger.send(event("n0"), *chain)
    assert (await ledger.plan())["orphans"] == 2000

    await ledger.undo()

    assert (len(await orphans(ledger)), provider.called) == (2000, ["n0"])


async def test_the_action_that_undid_it_is_not_its_orphan_but_may_be_anothers(ledger):
    await ledger.send(event("a"), event("b"), event("refund", undoes="a", caused_by=["a", "b"]))
    assert await orphans(ledger) == {}

    await ledger.send(reported("b", "reversed"))

    assert await orphans(ledger) == {"refund": "b"}


async def test_a_lapsed_hold_orphans_its_dependants(ledger):
    await ledger.settle(event("hold", status="held"), event("child", caused_by="hold"))

    await ledger.send(update("hold", status="lapsed"))

    assert await orphans(ledger) == {"child": "hold"}


async def test_a_dependant_that_turns_out_to_have_happened_is_flagged_then(ledger):
    await ledger.send(event("a", status="undone"), event("child", status="failed", caused_by="a"))
    assert await orphans(ledger) == {}

    await ledger.send(update("child", status="committed"))

    assert await orphans(ledger) == {"child": "a"}


async def test_an_undo_that_bounced_orphans_no_newcomer(ledger):
    await ledger.settle(event("a", status="undone"))
    await ledger.settle(reported("a", "failed"))

    await ledger.send(event("child", caused_by="a"))

    assert await orphans(ledger) == {}


async def test_a_person_can_undo_an_orphan(ledger):
    await ledger.send(event("a", status="undone"), event("child", caused_by="a"))

    assert (await ledger.undo("child"))["states"] == {"reversed": 1}


async def test_a_cause_counts_whichever_report_of_the_action_names_it(ledger):
    await ledger.settle(event("a"), event("b", caused_by="a"), event("b", caused_by="other"))

    await ledger.send(reported("a", "reversed"))

    assert await orphans(ledger) == {"b": "a"}
