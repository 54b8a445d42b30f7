"""When one effect has two undos, amends tracks both and applies a failure to the right one."""

import pytest

from support.provider import Hang
from support.samples import event, reported, request


def duplicate(name, second=0):
    return event(name, "pay", second, args={"cents": 500}, external_ref="ch_1")


async def refunded_and_doubted(ledger, provider):
    """Have amends make the refund re_2, and then report that another refund, re_1, has failed."""
    provider.script["a"] = [(200, {"ref": "re_2"})]
    await ledger.send(duplicate("a"))
    await ledger.undo("a")
    await ledger.settle(reported("a", "failed", ref="re_1"))


async def queued(ledger, names="a"):
    await ledger.send(*map(duplicate, names), *(request(n, call_id="not-its-call") for n in names))
    await ledger.work()


async def approved_despite_a_report(ledger, ref="re_1"):
    await queued(ledger)
    await ledger.settle(reported("a", "reversed", ref=ref))
    await ledger.judge("approve", "a")


@pytest.mark.parametrize("late_duplicates", ["", "b"])
async def test_a_done_is_taken_back_when_the_undo_that_might_have_been_in_effect_fails(
    ledger, provider, late_duplicates
):
    await refunded_and_doubted(ledger, provider)
    await ledger.judge("done", "a")
    for name in late_duplicates:
        await ledger.send(duplicate(name, 1), request(name))
        await ledger.work()

    await ledger.settle(reported("a", "failed", ref="re_2"))

    assert await ledger.states() == dict.fromkeys("a" + late_duplicates, "failed: did_not_hold")


async def test_a_failure_with_no_ref_does_not_end_the_doubt_about_an_undo(ledger, provider):
    await refunded_and_doubted(ledger, provider)
    await ledger.settle(reported("a", "failed"))

    await ledger.judge("retry", "a")

    assert (await ledger.states(), len(provider.calls)) == ({"a": "review: may_stand"}, 1)


@pytest.mark.parametrize("failed", ["re_1", None])
async def test_of_two_reported_undos_one_may_be_in_effect_when_the_other_fails(
    ledger, provider, failed
):
    await ledger.settle(duplicate("a"), reported("a", "reversed", ref="re_1"))
    await ledger.settle(reported("a", "reversed", ref="re_2"))
    await ledger.settle(reported("a", "failed", ref=failed))

    await ledger.judge("retry", "a")

    assert (await ledger.states(), provider.calls) == ({"a": "review: said_undone"}, [])


async def test_an_accepted_undo_may_be_in_effect_when_another_that_closed_it_fails(
    ledger, provider
):
    provider.script["a"] = [(202, {"ref": "re_1"})]
    await ledger.settle(duplicate("a"), request("a"))
    await (worker := ledger.ledger.worker()).step()
    await worker.finish()
    await ledger.settle(reported("a", "reversed", ref="re_2"))
    await ledger.settle(reported("a", "failed", ref="re_2"))

    await ledger.judge("retry", "a")

    assert (await ledger.states(), len(provider.calls)) == ({"a": "review: said_undone"}, 1)


@pytest.mark.parametrize("reported_for", "ab")
async def test_no_retry_overrules_a_reported_undo(ledger, provider, reported_for):
    provider.script["a"] = [402, 402]
    await ledger.send(duplicate("a"), duplicate("b", 1), request("b", call_id="not-its-call"))
    await ledger.work()
    await ledger.undo("a")
    calls = len(provider.calls)
    await ledger.settle(reported(reported_for, "reversed", ref="re_1"))

    await ledger.judge("retry", "a")

    assert ((await ledger.states())["a"], len(provider.calls)) == ("review: said_undone", calls)


async def test_the_failure_of_a_known_undo_leaves_amends_own_in_doubt(ledger, provider):
    provider.script["a"] = [500, 500]
    await approved_despite_a_report(ledger)

    await ledger.settle(reported("a", "failed", ref="re_1"))

    assert await ledger.states() == {"a": "unknown: in_doubt"}
    await ledger.judge("retry", "a")
    assert (await ledger.states(), len(set(provider.keys("a")))) == ({"a": "reversed"}, 1)


async def test_a_second_undo_that_is_reported_for_a_queued_duplicate_is_shown(ledger, provider):
    provider.script["a"] = [hang := Hang((200, {"ref": "re_2"}))]
    await ledger.send(duplicate("a"), duplicate("b", 1), request("b", call_id="not-its-call"))
    await ledger.work()
    await ledger.settle(request("a"))
    await (worker := ledger.ledger.worker()).step()
    await ledger.settle(reported("b", "reversed", ref="re_1"))

    hang.release.set()
    await worker.finish()

    assert await ledger.states() == {"a": "reversed", "b": "review: undone_twice"}


async def test_an_undo_with_no_ref_may_be_in_effect_when_a_known_other_fails(ledger, provider):
    provider.script["a"] = [(200, {})]
    await approved_despite_a_report(ledger)
    await ledger.settle(reported("a", "failed", ref="re_1"))

    await ledger.judge("retry", "a")

    assert (await ledger.states(), len(provider.calls)) == ({"a": "review: said_undone"}, 1)


@pytest.mark.parametrize(("later", "state"), [((), "reversed"), (["re_2"], "review: said_undone")])
async def test_a_retry_keeps_an_approval_for_the_reports_that_it_saw(
    ledger, provider, later, state
):
    provider.script["a"] = [402, 402]
    await approved_despite_a_report(ledger)
    await ledger.settle(*(reported("a", "reversed", ref=ref) for ref in later))

    await ledger.judge("retry", "a")

    assert await ledger.states() == {"a": state}


async def test_of_an_effect_undone_twice_one_undo_may_be_in_effect_when_the_other_fails(
    ledger, provider
):
    provider.script["a"] = [(200, {"ref": "re_1"})]
    await ledger.send(duplicate("a"))
    await ledger.undo("a")
    await ledger.settle(reported("a", "reversed", ref="re_2"))
    await ledger.judge("done", "a")
    await ledger.settle(reported("a", "failed", ref="re_1"))
    await ledger.settle(reported("a", "failed"))  # It may be the same failure again.

    await ledger.judge("retry", "a")

    assert (await ledger.states(), len(provider.calls)) == ({"a": "review: said_undone"}, 1)


async def test_a_retry_overrules_no_report_that_has_no_ref(ledger, provider):
    provider.script["a"] = [402, 402]
    await approved_despite_a_report(ledger, ref=None)
    await ledger.settle(reported("a", "reversed", by="another"))
    calls = len(provider.calls)

    await ledger.judge("retry", "a")

    assert (await ledger.states(), len(provider.calls)) == ({"a": "review: said_undone"}, calls)


async def test_a_failure_that_is_repeated_with_no_ref_ends_no_other_undo(ledger, provider):
    await queued(ledger)
    await ledger.settle(*(reported("a", "reversed", ref=ref) for ref in ("re_1", "re_2")))
    await ledger.settle(reported("a", "failed", ref="re_1"), reported("a", "failed"))

    await ledger.judge("retry", "a")

    assert (await ledger.states(), provider.calls) == ({"a": "review: said_undone"}, [])


async def test_a_first_failure_with_no_ref_is_about_the_only_reported_undo(ledger, provider):
    provider.script["a"] = [402, 402]
    await ledger.send(duplicate("a"))
    await ledger.undo("a")
    await ledger.settle(reported("a", "reversed", ref="re_1"), reported("a", "failed"))

    await ledger.judge("retry", "a")

    assert await ledger.states() == {"a": "reversed"}


@pytest.mark.parametrize(("ids", "failed"), [("a", ["re_1", None]), ("ab", ["re_1"])])
async def test_an_approved_undo_with_no_ref_outlasts_the_one_that_it_overruled(
    ledger, provider, ids, failed
):
    provider.script["a"] = [(200, {})]
    await queued(ledger, ids)
    await ledger.settle(reported(ids[-1], "reversed", ref="re_1"))
    await ledger.judge("approve", "a")
    await ledger.settle(*(reported(ids[-1], "failed", ref=ref) for ref in failed))

    await ledger.judge("retry", "a")

    assert ((await ledger.states())["a"], len(provider.calls)) == ("review: said_undone", 1)
