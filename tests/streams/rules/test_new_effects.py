"""An id that shares a key with an undone action is closed only if it has no effect of its own."""

import asyncio

import pytest

from amends.domain.undo import duplicates
from support.samples import event, reported, update

SAME = {"idempotency_key": "k", "args": {}, "ts": None}


async def a_moment():
    await asyncio.sleep(0.002)  # The log's clock counts milliseconds.


@pytest.mark.parametrize(
    ("second_id", "state"),
    [
        ({}, "reversed"),
        ({"ts": None, "external_ref": "r"}, "reversed"),
        ({"external_ref": "another"}, "none"),
        ({"ts": None, "target": "seat"}, "none"),
    ],
    ids=["late report", "same ref", "other ref", "writes again"],
)
async def test_an_id_that_comes_after_the_undo_is_closed_unless_it_may_be_a_new_effect(
    ledger, provider, second_id, state
):
    dated = {"idempotency_key": "k", "args": {}}
    await ledger.send(event("a", external_ref="r", **dated))
    await ledger.undo()
    await a_moment()

    await ledger.settle(event("b", **dated | second_id))

    assert (await ledger.states(), provider.called) == ({"a": "reversed", "b": state}, ["a"])


@pytest.mark.parametrize(("ref", "state"), [("r", "reversed"), ("another", "none")])
async def test_an_id_that_starts_after_the_undo_is_judged_by_how_it_ends(ledger, ref, state):
    await ledger.send(event("a", external_ref="r", **SAME))
    await ledger.undo()
    await a_moment()

    await ledger.settle(event("b", status="started", **SAME))
    await ledger.settle(event("b", external_ref=ref, **SAME))

    assert await ledger.states() == {"a": "reversed", "b": state}


@pytest.mark.parametrize("how", ["asked for", "closed before its ref came"])
async def test_an_id_that_may_be_a_new_effect_is_never_called_undone(ledger, provider, how):
    await ledger.send(event("a", external_ref="r", **SAME))
    await ledger.undo()
    await a_moment()

    if how == "asked for":
        await ledger.send(event("b", external_ref="another", **SAME))
        await ledger.undo("b")
    else:
        await ledger.settle(event("b", **SAME))
        await ledger.settle(update("b", external_ref="another"))

    assert await ledger.states() == {"a": "reversed", "b": "review: conflict"}
    await ledger.judge("done", "b")
    assert (await ledger.states(), provider.called) == (
        {"a": "reversed", "b": "compensated"},
        ["a"],
    )


async def test_ids_with_one_key_and_two_refs_have_two_amounts_and_go_to_a_person(ledger, provider):
    paid = SAME | {"amount": 10, "currency": "USD"}
    refs = {"a": "r", "again": "r", "no ref": None, "b": "another"}
    await ledger.send(*(event(name, external_ref=ref, **paid) for name, ref in refs.items()))

    assert (await ledger.radius())["amounts"] == {"USD": "20.00"}
    await ledger.undo()

    assert (await ledger.states(), provider.called) == (dict.fromkeys(refs, "review: conflict"), [])


@pytest.mark.parametrize(("asked", "state"), [("b", "none"), ("bc", "review: conflict")])
async def test_an_undo_by_hand_of_one_ref_closes_no_other(ledger, asked, state):
    await ledger.send(event("a", external_ref="ch1", **SAME))
    await ledger.undo()
    await ledger.settle(
        event("b", external_ref="ch2", **SAME), event("c", external_ref="ch3", **SAME)
    )
    await ledger.undo(*asked)

    await ledger.judge("done", "b")
    await ledger.work()

    assert await ledger.states() == {"a": "reversed", "b": "compensated", "c": state}


async def test_an_id_whose_ref_is_yet_to_come_takes_no_other_refs_verdict(ledger):
    refs = {"a": "ch1", "b": "ch2", "late": None}
    await ledger.send(*(event(name, external_ref=ref, **SAME) for name, ref in refs.items()))
    await ledger.undo("a", "late")
    await ledger.judge("done", "a")

    await ledger.settle(update("late", external_ref="ch2"))

    assert await ledger.states() == {"a": "compensated", "b": "none", "late": "review: conflict"}


@pytest.mark.parametrize(("ref", "state"), [("ch1", "compensated"), ("ch2", "review: conflict")])
async def test_a_verdict_on_one_effect_is_asked_again_if_a_second_ref_comes(ledger, ref, state):
    await ledger.send(event("a", external_ref="ch1", **SAME), event("late", **SAME))
    await ledger.undo(review=True)
    await ledger.judge("done", "a")
    assert await ledger.states() == {"a": "compensated", "late": "compensated"}
    await a_moment()

    await ledger.settle(update("late", external_ref=ref))

    assert await ledger.states() == {"a": state, "late": state}
    if ref != "ch1":
        await ledger.judge("done", "a", "late")
        await ledger.work()
        assert await ledger.states() == {"a": "compensated", "late": "compensated"}


async def test_each_ref_is_undone_once_and_bounces_alone(ledger):
    await ledger.send(event("a", external_ref="ch1", **SAME))
    await ledger.undo()
    await ledger.send(event("b", external_ref="ch2", **SAME))
    await ledger.undo("b")
    [item] = (await ledger.queue()).values()
    await ledger.judge("done", "b")

    await ledger.settle(reported("a", "failed"))

    assert "ch1 (undone), ch2: if ch2 is still in effect" in item["detail"]
    assert await ledger.states() == {"a": "failed: did_not_hold", "b": "compensated"}


async def test_making_good_a_bounced_undo_closes_no_id_with_another_ref(ledger):
    await ledger.send(event("a", external_ref="ch1", **SAME))
    await ledger.undo()
    await ledger.settle(event("b", external_ref="ch2", **SAME))
    await ledger.settle(reported("a", "failed"))
    await a_moment()

    await ledger.judge("done", "a")
    await ledger.work()

    assert await ledger.states() == {"a": "compensated", "b": "none"}


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ({"external_ref": "ch1"}, "reversed"),
        ({"external_ref": "ch2"}, "review: conflict"),
        ({"external_ref": "ch1", "target": "seat"}, "review: conflict"),
    ],
)
async def test_an_id_that_was_under_way_during_the_undo_is_judged_by_how_it_ends(
    ledger, ending, state
):
    await ledger.settle(
        event("a", external_ref="ch1", **SAME), event("b", status="started", **SAME)
    )
    await ledger.undo("a")
    await a_moment()

    await ledger.settle(event("b", **SAME | ending))

    assert await ledger.states() == {"a": "reversed", "b": state}


@pytest.mark.parametrize("was_closed", [True, False])
async def test_an_id_that_raced_the_undo_and_what_follows_it_go_to_a_person(
    ledger, monkeypatch, was_closed
):
    write = SAME | {"external_ref": "r", "target": "seat"}
    await ledger.settle(event("a", **write), event("b", status="started", **write))
    with monkeypatch.context() as patch:
        if not was_closed:  # As if the decider had not yet seen it.
            patch.setattr(duplicates, "close_untouched", lambda undo, duplicate, closed: None)
        await ledger.settle(reported("a", "reversed"))
    await a_moment()
    await ledger.settle(event("b", **write))

    await ledger.settle(event("next", caused_by="b"))

    assert await ledger.states() == {"a": "reversed", "b": "review: conflict", "next": "orphaned"}


async def test_an_undo_under_an_id_with_no_ref_closes_neither_of_two_refs(ledger):
    await ledger.settle(event("first", external_ref="ch1", **SAME), event("no ref", **SAME))
    await ledger.undo("no ref")

    await ledger.settle(event("second", external_ref="ch2", **SAME))

    states = {"no ref": "reversed", "first": "review: conflict", "second": "none"}
    assert await ledger.states() == states
