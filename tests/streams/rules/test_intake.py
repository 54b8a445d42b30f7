import asyncio

import pytest

from amends.app.review import review_queue
from amends.domain.actions.selection import Selection
from amends.domain.offsets import Topic
from amends.domain.undo.entries import PlanChunk, encode_entry
from support.drivers import labels
from support.samples import after, event, reported, request, update


async def test_a_request_counts_once_on_either_topic_and_may_come_before_its_action(
    ledger, provider
):
    await ledger.send(request("a"), topic=Topic.UNDOS)
    await ledger.work()
    await ledger.send(event("a"), request("a"))
    await ledger.work()
    await ledger.send(request("a"))
    await ledger.work()

    assert (await ledger.states(), provider.called) == ({"a": "reversed"}, ["a"])


async def test_a_request_for_an_action_that_never_comes_goes_to_a_person(open_driver):
    ledger = await open_driver(patience="0s")
    await ledger.send(request("ghost"))

    await ledger.work()

    queue = await review_queue.list_reviews(ledger.ledger, Selection())
    assert labels(queue["items"]) == {"ghost": "review: not_found"}


async def test_a_request_for_a_call_covers_what_it_did_until_then_even_if_reported_later(
    ledger, provider
):
    await ledger.send(event("first", call_id="c"), event("read", "search", 1, call_id="c"))
    await ledger.send(
        event("second", second=2, call_id="c"), request(call_id="c", ts=after(9).isoformat())
    )
    await ledger.work()
    await ledger.send(event("late", second=3, call_id="c"), event("since", second=10, call_id="c"))
    await ledger.work()

    assert provider.called == ["second", "first", "late"]
    assert {"read": "recorded", "since": "none"}.items() <= (await ledger.states()).items()


async def test_a_plan_without_its_seal_runs_nothing(ledger, provider):
    await ledger.send(event("a"))
    chunk = PlanChunk(plan_id="killed", members=[("default", "a", 0)])
    await ledger.send(encode_entry(chunk), topic=Topic.DECISIONS)

    await ledger.work()

    assert (await ledger.states(), provider.calls) == ({"a": "none"}, [])


async def test_a_reported_undo_closes_an_action_and_runs_nothing(ledger, provider):
    await ledger.send(
        reported("a", "compensated", by="desk", ref="voucher"), event("a"), request("a")
    )
    await ledger.send(event("old", undo={"state": "cancelled"}), event("older", status="undone"))

    await ledger.work()

    assert await ledger.states() == {"a": "compensated", "old": "cancelled", "older": "reversed"}
    [row] = await ledger.actions(undo_state=["compensated"])
    assert (row["undone_by"], row["undo_ref"], provider.calls) == ("desk", "voucher", [])


async def test_a_reported_undo_is_only_shown_to_a_person_who_has_the_action(ledger):
    await ledger.send(event("a", "sms"))
    await ledger.undo()

    await ledger.send(reported("a", "compensated", by="desk"))

    [item] = (await review_queue.list_reviews(ledger.ledger, Selection()))["items"]
    assert item["reason"] == "needs_approval"
    assert "reported as compensated by desk" in item["detail"]


async def test_an_undo_that_bounced_is_open_again(ledger):
    await ledger.send(event("a"), event("untouched", prompt_version="v1"))
    await ledger.undo()

    await ledger.send(reported("a", "failed"), reported("untouched", "failed"))

    assert await ledger.states() == {"a": "failed: did_not_hold", "untouched": "none"}


async def test_an_action_that_undoes_another_does_so_once_it_is_committed(ledger):
    await ledger.send(event("a"), event("refund", second=1, undoes="a", status="started"))
    assert (await ledger.states())["a"] == "none"

    await ledger.send(update("refund", status="committed"))

    assert await ledger.states() == {"a": "reversed", "refund": "none"}


async def test_the_catalog_can_name_what_an_action_undid_by_its_ref(add_tool, open_driver):
    add_tool("refund", 3, 'undoes = "{args.payment}"')
    ledger = await open_driver()
    await ledger.settle(
        event("refund", "refund", 5, call_id="c", args={"payment": "P"}, caused_by="ours")
    )

    await ledger.send(
        event("ours", "pay", call_id="c", external_ref="P"),
        event("theirs", "pay", 1, call_id="other", external_ref="P"),
    )

    assert await ledger.states() == {"ours": "reversed", "theirs": "none", "refund": "none"}


async def test_a_cancelled_hold_that_is_then_committed_goes_to_a_person(ledger):
    await ledger.send(event("held", status="held"), event("failed", status="failed"))
    await ledger.undo("held", "failed")
    assert await ledger.states() == {"held": "cancelled", "failed": "recorded"}

    await ledger.send(update("held", status="committed"), event("failed"))

    assert set((await ledger.states()).values()) == {"review: changed"}


@pytest.mark.parametrize("one_by_one", [True, False])
async def test_a_reported_cancel_reopens_the_same_way_however_it_is_batched(ledger, one_by_one):
    story = [event("a", status="held"), reported("a", "cancelled"), update("a", status="committed")]
    story += [reported("never-held", "cancelled"), event("never-held")]

    for part in [[each] for each in story] if one_by_one else [story]:
        await ledger.settle(*part)

    assert await ledger.states() == {"a": "review: changed", "never-held": "cancelled"}


async def test_a_failure_that_is_read_before_the_undo_it_is_about_still_counts(ledger):
    await ledger.send(reported("a", "reversed"), topic=Topic.UNDOS)
    await asyncio.sleep(0.01)  # The log's times are in milliseconds.
    await ledger.send(event("a"), reported("a", "failed"))

    assert await ledger.states() == {"a": "failed: did_not_hold"}


async def test_an_undo_that_bounced_reopens_every_id_of_its_effect(ledger, provider):
    await ledger.send(*(event(name, args={}, external_ref="p") for name in "ab"))
    await ledger.undo()

    await ledger.send(reported("b", "failed"), event("c", args={}, external_ref="p"))
    await ledger.undo("c")

    assert list((await ledger.states()).values()) == ["failed: did_not_hold"] * 2 + [
        "review: same_effect"
    ]
    assert len(provider.calls) == 1


async def test_a_second_refund_that_is_reported_goes_to_a_person_and_an_echo_does_not(
    ledger, provider
):
    provider.script.update({name: [(200, {"ref": "ours"})] for name in ("twice", "echo")})
    await ledger.send(event("twice"), event("echo"))
    await ledger.undo()

    await ledger.send(
        reported("twice", "reversed", ref="theirs"), reported("echo", "reversed", ref="ours")
    )

    assert await ledger.states() == {"twice": "review: undone_twice", "echo": "reversed"}


async def test_nothing_is_refunded_while_an_agents_own_refund_is_under_way(ledger, provider):
    await ledger.send(event("a"), event("refund", second=1, undoes="a", status="started"))
    assert (await ledger.undo("a"))["states"] == {"requested": 1}

    await ledger.send(update("refund", status="committed"))
    await ledger.work()

    assert ((await ledger.states())["a"], provider.calls) == ("reversed", [])


async def test_an_undoer_that_meant_a_late_arrival_reopens_the_action_it_was_taken_for(
    add_tool, open_driver
):
    add_tool("refund", 3, 'undoes = "{args.payment}"')
    ledger, paid = await open_driver(), {"call_id": "c", "external_ref": "P"}
    await ledger.settle(
        event("first", **paid), event("refund", "refund", 5, call_id="c", args={"payment": "P"})
    )

    await ledger.send(event("second", second=1, **paid))

    assert await ledger.states() == {
        "first": "review: changed",
        "second": "reversed",
        "refund": "none",
    }


async def test_a_hold_that_was_made_good_another_way_also_reopens_when_committed(ledger, provider):
    provider.script["a"] = [(200, {"outcome": "compensated"})]
    await ledger.send(event("a", status="held"))
    await ledger.undo()

    await ledger.send(update("a", status="committed"))

    assert await ledger.states() == {"a": "review: changed"}
