"""A proposal runs once, when its time has come, unless something has stopped it."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from amends.app.gate import freezes, limits, proposals
from amends.app.queries import one_action
from amends.app.runtime import workers
from amends.compensators.executor import Executor
from amends.domain.actions.selection import Selection
from amends.domain.errors import AmendsError
from amends.domain.gate.controls import WriteFilter
from amends.streams.decision_log import DecisionLog
from support.provider import LOSE_REPLY, Hang
from support.samples import event, proposed, reported, request, update


async def statuses(ledger):
    return {row["action_id"]: row["status"] for row in await ledger.actions()}


async def waiting(ledger):
    answer = await proposals.list_proposals(ledger.ledger, Selection(), 100)
    return {each["action_id"]: each for each in answer["proposals"]}


def executor_at(ledger, later):
    """An executor whose clock is ahead."""
    opened = ledger.ledger
    return Executor(
        opened.pipeline, opened.registry(), opened.policy, lambda: datetime.now(UTC) + later
    )


async def cap(ledger, **size):
    await limits.set_limit(
        ledger.ledger.gate, limits.LimitRequest("cap", "ana", WriteFilter(), **size)
    )


async def test_a_proposal_runs_once_and_is_committed_with_its_result(ledger, provider):
    provider.script["a"] = [(200, {"result": {"id": "m-1", "price": 0.5}})]
    await ledger.send(proposed("a"), proposed("a"))
    assert await statuses(ledger) == {"a": "held"}
    assert provider.calls == []

    await ledger.work()
    await ledger.send(proposed("a"))
    await ledger.work()

    [call], [row] = provider.calls, await ledger.actions()
    assert (call["verb"], call["action"]["args"]) == ("execute", {"of": "a"})
    assert call["headers"]["Idempotency-Key"] == call["key"]
    assert (row["status"], row["external_ref"], row["undo_state"]) == ("committed", "m-1", "none")
    assert await waiting(ledger) == {}


async def test_the_delay_counts_from_the_logs_time_and_shows_as_a_countdown(ledger, provider):
    await ledger.send(proposed("a", "letter", ts="2020-01-01T00:00:00Z"))
    await ledger.work()

    shown = await one_action.show(ledger.ledger, "a", None)
    assert provider.calls == []
    assert 3000 < (await waiting(ledger))["a"]["seconds_left"] <= 3600
    assert shown["promise"].startswith(f"can be cancelled until {shown['countdown']['runs_at']:%F}")

    await workers.run_until_idle(ledger.ledger, executor_at(ledger, timedelta(hours=1)))
    assert provider.called == ["a"]


async def test_every_way_to_withdraw_cancels_it_and_calls_nothing(ledger, provider):
    await ledger.send(
        request("asked before"),
        *(proposed(name) for name in ("asked before", "asked", "undone", "rejected")),
        proposed("by call", call_id="c"),
        proposed("seen and expired", observed_by="x", window_until="2020-01-01"),
        proposed("legal", "sue"),
        *map(request, ("asked", "seen and expired", "legal")),
        request(call_id="c"),
    )

    await ledger.judge("reject", "rejected")
    assert (await ledger.undo("undone"))["steps"] == {"cancel": 1}
    await ledger.work()

    assert set((await ledger.states()).values()) == {"cancelled"}
    assert provider.calls == []


async def test_a_withdrawal_needs_no_compensator_and_so_outlasts_a_freeze_of_undos(ledger):
    await freezes.freeze_undos(ledger.ledger, True, "ana", None)
    await ledger.send(proposed("a", "letter"), request("a"))
    await ledger.work()
    assert await ledger.states() == {"a": "cancelled"}


async def test_a_withdrawal_during_the_call_loses_and_is_told_so(ledger, provider):
    provider.script["a"] = [hang := Hang()]
    await ledger.send(proposed("a"))
    running = asyncio.create_task(workers.run_until_idle(ledger.ledger, ledger.ledger.executor()))
    assert await asyncio.to_thread(hang.reached.wait, 60)

    with pytest.raises(AmendsError, match="it has been started"):
        await ledger.judge("reject", "a")
    answer = await ledger.undo("a")
    assert (answer["steps"], answer["still_open"]) == ({"wait": 1}, 1)
    hang.release.set()
    await running
    await ledger.work()

    assert await ledger.states() == {"a": "review: needs_approval"}
    assert (await one_action.show(ledger.ledger, "a", None))["promise"] == "cannot be undone"


async def test_a_withdrawal_between_the_last_check_and_the_lease_wins(
    ledger, provider, monkeypatch
):
    await ledger.send(proposed("a"))
    append = DecisionLog.append

    async def overtaken(decision_log, decisions):
        if not any(decision.event == "started" for decision in decisions):
            return await append(decision_log, decisions)
        assert (await ledger.undo("a"))["states"] == {"cancelled": 1}
        return await append(decision_log, decisions)

    monkeypatch.setattr(DecisionLog, "append", overtaken)
    await workers.run_until_idle(ledger.ledger, ledger.ledger.executor())

    assert (provider.calls, await ledger.states()) == ([], {"a": "cancelled"})


async def test_two_executors_run_each_proposal_once(ledger, provider):
    names = [f"p{n}" for n in range(30)]
    await ledger.settle(*map(proposed, names))

    await asyncio.gather(
        *(workers.run_until_idle(ledger.ledger, ledger.ledger.executor()) for _ in range(2))
    )

    assert sorted(provider.called) == sorted(names)


@pytest.mark.parametrize(
    ("match", "executor"), [(WriteFilter(), True), (WriteFilter(prompt_version="v2"), False)]
)
async def test_a_freeze_keeps_it_held_until_it_is_lifted(ledger, provider, match, executor):
    await freezes.freeze(ledger.ledger.gate, [match], executor, True, "ana", "a bad prompt")
    await ledger.send(proposed("a"))
    running = ledger.ledger.executor()
    await workers.run_until_idle(ledger.ledger, running)
    assert provider.calls == []
    assert "a bad prompt" in (await waiting(ledger))["a"]["waits_for"]

    await freezes.freeze(ledger.ledger.gate, [match], executor, False, "ana", None)
    await workers.run_until_idle(ledger.ledger, running)
    assert provider.called == ["a"]


async def test_a_proposal_uses_budget_and_a_zero_stops_one_that_has_it(ledger, provider):
    await cap(ledger, amount="100", currency="USD")
    money = {"amount": "60", "currency": "USD", "args": {"rate": 1.50, "big": 2**70, "x": "\ud800"}}
    await ledger.settle(*(proposed(name, "payout", **money) for name in "ab"), proposed("c"))
    await ledger.settle(proposed("a", "payout", **money))
    assert await ledger.states() == {"a": "none", "b": "cancelled", "c": "cancelled"}

    await cap(ledger, amount="0", currency="USD")
    await ledger.work()
    assert provider.calls == []

    await cap(ledger, amount="100", currency="USD")
    await ledger.undo("a")
    await ledger.send(proposed("d", "payout", **money))
    await ledger.work()
    assert provider.called == ["d"]


async def test_one_whose_cause_is_undone_or_orphaned_is_not_run(ledger, provider):
    await ledger.send(
        event("booking"),
        event("invite", caused_by="booking"),
        proposed("child", caused_by="booking"),
        proposed("grandchild", caused_by="invite"),
        proposed("legal", "sue", caused_by="booking"),
    )

    await ledger.undo("booking")
    await ledger.work()
    await ledger.judge("approve", "legal")

    states = await ledger.states()
    assert {states[name] for name in ("child", "grandchild")} == {"orphaned"}
    assert (states["legal"], provider.called) == ("cancelled", ["booking"])


async def test_a_proposed_refund_and_an_undo_never_both_run(ledger, provider):
    await ledger.settle(
        *(event(name, "pay") for name in ("first", "second")),
        proposed("late refund", "payout", undoes="first"),
        reported("first", "reversed"),
        proposed("withdrawn refund", "payout", undoes="second"),
    )
    assert (await ledger.plan("second"))["steps"] == {"wait": 1}

    await ledger.undo("withdrawn refund")
    await ledger.undo("second")
    await ledger.work()

    assert provider.called == ["second"]
    assert (await ledger.states())["late refund"] == "orphaned"


async def test_it_waits_while_its_cause_is_being_undone(ledger, provider):
    await freezes.freeze_undos(ledger.ledger, True, "ana", None)
    await ledger.send(event("booking"), proposed("a", caused_by="booking"), request("booking"))
    running = ledger.ledger.executor()
    await workers.run_until_idle(ledger.ledger, running)
    assert provider.calls == []

    await ledger.judge("keep", "booking")
    await workers.run_until_idle(ledger.ledger, running)
    assert provider.called == ["a"]


async def test_a_legal_act_runs_once_it_is_approved_and_nothing_else_does(ledger, provider):
    await ledger.send(proposed("a", "sue"), proposed("other"))
    assert (await ledger.queue())["a"]["fix"]["step"] == "execute"
    for verdict in ("retry", "keep"):
        with pytest.raises(AmendsError, match=f"Cannot {verdict}"):
            await ledger.judge(verdict, "a")

    answer = await ledger.judge("approve", "a", params={"court": "north"})

    assert (answer["still_open"], answer["obstacles"]) == (0, [])
    assert [(c["action"]["action_id"], c["params"]) for c in provider.calls] == [
        ("a", {"court": "north"})
    ]
    with pytest.raises(AmendsError, match="ben said approve"):
        await ledger.judge("approve", "a", by="cy")


async def test_a_bulk_approval_of_corrections_lets_no_proposal_run(ledger, provider):
    await ledger.send(event("text", "sms"), request("text"), proposed("a", "sue"))
    await ledger.work()

    with pytest.raises(AmendsError, match="that would run it"):
        await ledger.judge("approve", selection=Selection(prompt_version=["v2"]), expect=2)
    assert provider.calls == []


@pytest.mark.parametrize("change", [{"args": {"of": "another"}}, {"amount": "9000"}])
async def test_what_was_changed_after_it_was_proposed_never_runs(ledger, provider, change):
    await ledger.settle(proposed("a", "payout", amount="9"))
    await ledger.send(proposed("a", "payout", **{"amount": "9"} | change))
    await ledger.work()

    with pytest.raises(AmendsError, match="reported again"):
        await ledger.judge("approve", "a")
    assert (provider.calls, await ledger.states()) == ([], {"a": "review: run_conflict"})


async def test_a_failure_goes_to_a_person_and_a_retry_has_a_new_key(ledger, provider):
    provider.script.update(refused=[400, 400], lost=[LOSE_REPLY] * 2, busy=[503, 503], no=[409])
    await ledger.send(*map(proposed, provider.script))
    await ledger.work()
    assert await ledger.states() == {
        "refused": "failed: run_failed",
        "lost": "unknown: run_in_doubt",
        "busy": "none",
        "no": "failed: run_failed",
    }

    await ledger.judge("retry", "refused", "lost")
    await ledger.judge("reject", "no")

    assert [len(set(provider.keys(name))) for name in ("refused", "lost", "busy")] == [2, 1, 1]
    assert provider.undone == {"refused": 1, "lost": 1, "busy": 1}
    assert await ledger.states() == dict.fromkeys(provider.undone, "none") | {"no": "cancelled"}


async def test_one_that_may_have_run_is_never_called_cancelled_or_sent_twice(ledger, provider):
    provider.script.update(a=[LOSE_REPLY], b=[LOSE_REPLY])
    await ledger.send(proposed("a", "fax"), proposed("b", "fax"))
    await ledger.work()

    with pytest.raises(AmendsError, match="takes no idempotency key"):
        await ledger.judge("retry", "a")
    await ledger.judge("reject", "a")
    await ledger.undo("b")

    assert await ledger.states() == {"a": "kept", "b": "review: uncertain"}
    assert sorted(provider.called) == ["a", "b"]


async def test_an_accepted_run_ends_with_a_report_or_is_in_doubt(ledger, provider):
    provider.script.update(told=[202], silent=[202])
    await ledger.send(proposed("told"), proposed("silent"))
    await ledger.work()

    await ledger.send(update("told", status="committed"))
    await workers.run_until_idle(ledger.ledger, executor_at(ledger, timedelta(days=2)))

    assert await ledger.states() == {"told": "none", "silent": "unknown: run_in_doubt"}
    assert len(provider.calls) == 2


async def test_a_tool_without_run_is_left_to_a_person(ledger):
    await ledger.settle(proposed("a", "reserve"))
    assert await ledger.states() == {"a": "review: cannot_run"}


async def test_a_new_projection_of_the_log_runs_nothing_again(open_driver, provider, clickhouse):
    first = await open_driver()
    await cap(first, count=2)
    await first.send(proposed("ran"), proposed("withdrawn"), proposed("over"), request("withdrawn"))
    await first.work()
    await cap(first, count=9)

    second = await open_driver(clickhouse=clickhouse)
    await second.work()

    assert provider.called == ["ran"]
    assert await second.actions() == await first.actions()
    assert (await limits.list_limits(second.ledger))["limits"][0]["used"] == 1
