"""A proposal races with other changes to its action, its duplicates and its limit."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from amends.app.gate import freezes, limits
from amends.app.runtime import workers
from amends.domain.errors import AmendsError
from amends.domain.events.parser import normalise
from amends.domain.gate.controls import WriteFilter
from amends.domain.gate.write_checks import GateRequest
from amends.streams.decision_log import DecisionLog
from support.provider import Hang
from support.samples import event, proposed, reported, request, update

USD = {"amount": "100", "currency": "USD"}


async def cap(ledger, **size):
    asked = limits.LimitRequest("cap", "ana", WriteFilter(), **size)
    await limits.set_limit(ledger.ledger.gate, asked)


async def used(ledger):
    return (await limits.list_limits(ledger.ledger))["limits"][0]["used"]


async def ask(ledger, fields):
    [grant] = await ledger.ledger.gate.ask(
        [GateRequest.of(normalise(fields, ledger.ledger.catalog))]
    )
    return grant


async def test_no_payment_is_refunded_twice_by_proposals(add_tool, open_driver, provider):
    add_tool("refund", 3, 'run = "{url}/run"', 'undoes = "{args.payment}"')
    ledger = await open_driver()
    await ledger.settle(
        *(event(name, "pay", call_id="c", external_ref=name) for name in ("undone", "open")),
        reported("undone", "reversed"),
        proposed("too late", "refund", second=1, call_id="c", args={"payment": "undone"}),
        proposed("first", "refund", second=1, call_id="c", args={"payment": "open"}),
        proposed("second", "payout", second=2, undoes="open"),
    )

    await ledger.work()

    states = await ledger.states()
    assert provider.called == ["first"]
    assert [states[name] for name in ("too late", "second")] == ["orphaned"] * 2


async def test_it_waits_for_a_cause_that_has_yet_to_run(ledger, provider):
    await ledger.send(proposed("claim", "sue"), proposed("notice", caused_by="claim"))
    await ledger.work()
    assert provider.calls == []

    await ledger.judge("approve", "claim")
    await ledger.work()
    assert provider.called == ["claim", "notice"]


async def test_withdrawing_it_takes_back_no_duplicate(ledger, provider):
    same = {"idempotency_key": "k", "args": {}}
    await ledger.send(
        event("real", "payout", status="held", **same), proposed("a", "payout", **same)
    )

    await ledger.judge("reject", "a")
    await ledger.undo("real")

    assert [(c["action"]["action_id"], c["verb"]) for c in provider.calls] == [("real", "cancel")]


async def test_what_an_agent_has_begun_itself_is_neither_run_nor_just_withdrawn(ledger, provider):
    await cap(ledger, count=5)
    await ask(ledger, event("booked", "payout", status="started"))
    await ledger.settle(proposed("later", "payout"))
    await ledger.send(
        *(event(name, "payout", status="started") for name in ("plain", "later")),
        *(proposed(name, "payout") for name in ("booked", "plain")),
    )
    await ledger.work()
    assert set((await ledger.states()).values()) == {"review: run_conflict"}

    with pytest.raises(AmendsError, match="running it itself"):
        await ledger.judge("approve", "plain")
    await ledger.judge("reject", "plain")

    assert (await ledger.states())["plain"] == "kept"
    assert (provider.calls, await used(ledger)) == ([], 3)


async def test_one_that_is_reported_as_committed_can_be_kept(ledger):
    await ledger.send(proposed("a", "letter"), update("a", status="committed"))
    assert (await ledger.judge("keep", "a"))["states"] == {"kept": 1}


async def test_nothing_closes_it_for_good_while_its_call_is_out(ledger, provider):
    provider.script["a"] = [hang := Hang()]
    await ledger.send(proposed("a", "payout"))
    running = asyncio.create_task(workers.run_until_idle(ledger.ledger, ledger.ledger.executor()))
    assert await asyncio.to_thread(hang.reached.wait, 60)

    with pytest.raises(AmendsError, match="Cannot keep"):
        await ledger.judge("keep", "a")
    await ledger.settle(reported("a", "reversed"))
    hang.release.set()
    await running

    assert await ledger.states() == {"a": "review: changed"}


async def test_a_lapse_that_loses_to_the_lease_changes_nothing(
    add_tool, open_driver, provider, monkeypatch
):
    add_tool("transfer", 3, 'run = "{url}/run"', 'hold = "10m"')
    ledger, provider.script["a"] = await open_driver(), [202]
    await ledger.settle(proposed("a", "transfer", ts=datetime.now(UTC).isoformat()))
    apply = DecisionLog.apply

    async def overtaken(decision_log, rules):
        monkeypatch.undo()
        await workers.run_until_idle(ledger.ledger, ledger.ledger.executor())
        await apply(decision_log, rules)

    class Later(datetime):
        now = staticmethod(lambda zone: datetime.now(zone) + timedelta(minutes=11))

    monkeypatch.setattr("amends.streams.decider.datetime", Later)
    monkeypatch.setattr(DecisionLog, "apply", overtaken)
    await ledger.settle()

    [row] = await ledger.actions()
    assert (provider.called, row["status"], row["undo_state"]) == (["a"], "held", "none")


async def test_it_counts_in_each_period_until_it_has_run(ledger, provider, monkeypatch):
    await cap(ledger, per="1h", **USD)
    await freezes.freeze(ledger.ledger.gate, [WriteFilter()], True, True, "ana", None)
    await ledger.settle(proposed("a", "payout", **USD))
    now = time.time_ns

    monkeypatch.setattr(time, "time_ns", lambda: now() + 2 * 3600 * 10**9)
    assert await used(ledger) == "100.00"
    await freezes.freeze(ledger.ledger.gate, [WriteFilter()], True, False, "ana", None)
    await ledger.work()
    assert (provider.called, await used(ledger)) == (["a"], "100.00")

    monkeypatch.setattr(time, "time_ns", lambda: now() + 4 * 3600 * 10**9)
    assert await used(ledger) == "0.00"


async def test_an_agents_refunds_give_back_only_their_part_in_the_same_currency(ledger):
    await cap(ledger, **USD)
    await ask(ledger, event("a", "pay", status="started", **USD))
    await ledger.send(event("a", "pay", **USD))

    left = []
    for amount, currency in (("1500", "JPY"), ("30", "USD"), ("70", "USD")):
        await ledger.send(event(amount, undoes="a", amount=amount, currency=currency))
        left.append(await used(ledger))

    assert left == ["100.00", "70.00", "0.00"]


async def test_a_payment_that_is_with_a_person_is_refunded_once(ledger, provider):
    await ledger.send(event("p", "pay", observed_by="bank"), request("p"))
    await ledger.work()

    await ledger.send(*(proposed(name, "payout", undoes="p") for name in ("first", "second")))
    await ledger.work()

    assert (provider.called, (await ledger.states())["second"]) == (["first"], "orphaned")


async def test_an_undo_goes_before_a_proposed_refund_of_the_same(ledger, provider):
    await ledger.send(event("p", "pay"), proposed("refund", "payout", undoes="p"), request("p"))
    worker = ledger.ledger.worker()

    for caller in (worker, ledger.ledger.executor(), worker):
        await workers.run_until_idle(ledger.ledger, caller)

    assert await ledger.states() == {"p": "reversed", "refund": "orphaned"}
    assert provider.called == ["p"]


async def test_an_approval_that_only_the_agent_asks_for_is_waited_for(ledger, provider):
    await ask(ledger, proposed("a", amends_approval="its own catalog says so"))
    await ledger.work()
    assert (provider.calls, await ledger.states()) == ([], {"a": "review: approve_to_run"})


async def test_a_repeat_with_another_key_does_not_run_on_the_first_ones_budget(ledger):
    await cap(ledger, count=1)
    asks = [
        event("a", status="started", amends_attempt=attempt, idempotency_key=key)
        | {"amends_took_key": True}
        for attempt, key in (("1", "k"), ("2", "k"), ("3", "another"))
    ]
    assert [(await ask(ledger, each)).reason for each in asks] == [None, None, "conflict"]


async def test_the_largest_amount_and_result_stop_no_role(add_tool, open_driver):
    add_tool("once", 3, 'replay = "recorded"')
    ledger, most = await open_driver(), "9" * 20 + "." + "9" * 19
    await cap(ledger, count=5)
    await ask(ledger, event("a", "once", status="started"))
    result = b'["\\ud800", "%b"]' % ("é" * 400_000).encode()

    await ledger.settle(
        proposed("b", "letter", amount=most),
        b'{"type": "action.updated", "action_id": "a", "status": "committed", '
        b'"amount": "%b", "result": %b}' % (most.encode(), result),
    )

    assert await used(ledger) == 2
    assert len((await ask(ledger, event("a", "once", status="started"))).result) < 200


async def test_a_reject_that_comes_after_the_agents_run_undoes_nothing(
    add_tool, open_driver, provider, monkeypatch
):
    add_tool("wire", 3, "approval = true")
    ledger, wire = await open_driver(), event("a", "wire", status="started")
    await ask(ledger, wire)
    await ledger.judge("approve", "a")
    gate = ledger.ledger.gate
    append = gate.append

    async def overtaken(messages):
        if any(b"withdrawn" in message for message in messages):
            monkeypatch.undo()
            assert (await ask(ledger, wire)).outcome == "granted"
            await ledger.send(update("a", status="committed"))
        await append(messages)

    monkeypatch.setattr(gate, "append", overtaken)
    answer = await ledger.judge("reject", "a")

    assert (answer["still_open"], provider.calls) == (1, [])
    assert await ledger.states() == {"a": "review: changed"}


async def test_an_undo_after_an_approval_takes_the_permission_back(add_tool, open_driver):
    add_tool("wire", 3, "approval = true")
    ledger, wire = await open_driver(), event("a", "wire", status="started")
    await ask(ledger, wire)
    await ledger.judge("approve", "a")

    await ledger.send(request("a"))
    await ledger.work()

    assert await ledger.states() == {"a": "cancelled"}
    assert (await ask(ledger, wire)).outcome == "refused"
