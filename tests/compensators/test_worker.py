import asyncio
import base64
import itertools
import random
from decimal import Decimal

import pytest
from standardwebhooks import Webhook

from amends.app.queries import one_action, scopes
from amends.app.runtime import jobs
from amends.app.undo import completion
from amends.domain.errors import Unavailable
from amends.domain.offsets import Topic
from amends.domain.undo.entries import encode_entry
from support.processes import free_port
from support.provider import LOSE_REPLY, Hang
from support.samples import event, reported, request, undo, update


async def reached(hang):
    assert await asyncio.to_thread(hang.reached.wait, 60)


async def becomes(ledger, name, state):
    for _ in range(1200):
        if (await ledger.states())[name] == state:
            return
        await asyncio.sleep(0.05)
    pytest.fail(f"{name} never became {state}")


async def test_each_http_answer_leads_to_its_state_with_one_key(ledger, provider):
    cases = {
        "fine": ([], "reversed", 1),
        "lost-once": ([LOSE_REPLY], "reversed", 2),
        "busy": ([429, (503, {}, {"Retry-After": "0"})], "reversed", 3),
        "made-good": ([(201, {"outcome": "compensated"})], "compensated", 1),
        "says-failed": ([(200, {"outcome": "failed"})] * 2, "unknown: in_doubt", 2),
        "plain-ok": ([(200, b"OK")], "reversed", 1),
        "web-page": ([(200, b"<html>Sign in</html>")] * 2, "unknown: in_doubt", 2),
        "broken-off": ([(200, b'{"outcome": "fai')] * 2, "unknown: in_doubt", 2),
        "huge": ([(200, {"log": "x" * 30_000_000})] * 2, "unknown: in_doubt", 2),
        "declined": ([402, 402], "failed: declined", 2),
        "redirected": ([(307, {}, {"Location": "/undo"})] * 2, "failed: declined", 2),
        "broken": ([500, 400], "unknown: in_doubt", 2),
        "moved": ([(409, {"changed": ["slot"]})], "review: superseded", 1),
        "pending": ([202], "running", 1),
        "away": ([(429, {}, {"Retry-After": "Fri, 31 Dec 2100 00:00:00 GMT"})], "failed: busy", 1),
    }
    provider.script.update({name: script for name, (script, _, _) in cases.items()})
    await ledger.send(*map(event, cases))

    await ledger.undo(max_failures=len(cases))

    assert await ledger.states() == {name: state for name, (_, state, _) in cases.items()}
    assert {name: (len(provider.keys(name)), len(set(provider.keys(name)))) for name in cases} == {
        name: (calls, 1) for name, (_, _, calls) in cases.items()
    }
    assert provider.undone == {"fine": 1, "lost-once": 1, "busy": 1}


async def test_a_provider_that_cannot_be_reached_has_changed_nothing(add_tool, open_driver):
    add_tool("down", 3, undo=f"http://user:hunter2-secret@127.0.0.1:{free_port()}/undo?key=abc")
    ledger = await open_driver()
    await ledger.send(event("a", "down"))

    assert (await ledger.undo())["states"] == {"failed": 1}
    assert "hunter2" not in str(await one_action.show(ledger.ledger, "a", None))


async def test_a_call_is_signed_and_its_result_and_every_step_are_recorded(open_driver, provider):
    secret = "whsec_" + base64.b64encode(b"s" * 32).decode()
    ledger = await open_driver(webhook_secret=secret)
    provider.script["a"] = [500, (200, {"ref": "re_1", "amount": 7.50})]
    await ledger.send(event("a", "pay", inverse={"op": "os:system", "params": {"cents": 750}}))

    await ledger.undo()

    call = provider.calls[1]
    assert Webhook(secret).verify(call["raw"], call["headers"])["params"] == {"cents": 750}
    assert (call["verb"], call["attempt"], call["headers"]["Idempotency-Key"]) == (
        "reverse",
        2,
        call["key"],
    )
    [row] = await ledger.actions()
    assert (row["undo_ref"], row["undone_amount"], row["undone_by"]) == (
        "re_1",
        Decimal("7.5"),
        "ana",
    )
    timeline = (await one_action.show(ledger.ledger, "a", None))["timeline"]
    assert [moment["event"] for moment in timeline] == [
        "recorded", "requested", "started", "unknown", "started", "finished",
    ]  # fmt: skip


async def test_calls_targets_and_dependants_are_unwound_newest_first(ledger, provider):
    await ledger.send(
        event("car", second=2, call_id="trip"),
        event("flight", call_id="trip"),
        event("hotel", second=1, call_id="trip"),
        *(event(f"write-{n}", target="row") for n in (2, 3, 1)),
        event("early-effect", second=-5, caused_by="cause"),
        event("cause"),
    )

    await ledger.undo()

    for line in (
        ["car", "hotel", "flight"],
        ["write-1", "write-3", "write-2"],
        ["early-effect", "cause"],
    ):
        assert [name for name in provider.called if name in line] == line


async def test_actions_that_wait_for_each_other_are_undone_from_the_newest(ledger, provider):
    await ledger.send(event("old", caused_by="new"), event("new", second=1, caused_by="old"))

    await ledger.undo()

    assert provider.called == ["new", "old"]


async def test_an_earlier_step_waits_until_a_stuck_later_one_is_settled(ledger, provider):
    provider.script["hotel"] = [500, 500]
    await ledger.send(event("flight", call_id="trip"), event("hotel", second=1, call_id="trip"))
    assert (await ledger.undo())["states"] == {"requested": 1, "unknown": 1}
    shown = await one_action.show(ledger.ledger, "flight", None)
    assert shown["detail"] == "it waits for hotel (unknown)"

    await ledger.send(reported("hotel", "reversed"))
    await ledger.work()

    assert await ledger.states() == {"flight": "reversed", "hotel": "reversed"}


async def test_one_effect_under_three_ids_is_refunded_by_one_call(ledger, provider):
    same = {"tool": "pay", "args": {"cents": 1}, "external_ref": "p1", "call_id": "c"}
    await ledger.send(
        event("a", **same), event("b", **same), event("unasked", prompt_version="v1", **same)
    )

    await ledger.undo()

    assert (set((await ledger.states()).values()), len(provider.calls)) == ({"reversed"}, 1)


async def test_a_duplicate_by_key_and_its_duplicate_by_ref_are_one_effect(ledger, provider):
    await ledger.send(
        event("warm-up", second=-1),
        event("by-key", args={}, idempotency_key="k"),
        event("by-ref", args={}, external_ref="p"),
        event("by-both", args={}, idempotency_key="k", external_ref="p", prompt_version="v1"),
    )

    await ledger.undo()

    assert (set((await ledger.states()).values()), len(provider.calls)) == ({"reversed"}, 2)


async def test_a_hold_whose_duplicate_was_committed_is_reversed_once_and_not_cancelled(
    ledger, provider
):
    same = {"args": {}, "idempotency_key": "k"}
    await ledger.send(event("held", status="held", **same), event("captured", second=1, **same))

    assert (await ledger.undo())["states"] == {"reversed": 2}
    assert [(c["verb"], c["action"]["action_id"]) for c in provider.calls] == [
        ("reverse", "captured")
    ]


async def test_a_worker_that_is_woken_as_it_is_stopped_still_stops(ledger):
    worker = ledger.ledger.worker()
    resting = asyncio.create_task(worker.wait_for_wake(60))
    await asyncio.sleep(0.01)

    worker.wake()
    await asyncio.sleep(0)
    was_running = resting.cancel()
    await asyncio.wait([resting])

    assert resting.cancelled() == was_running


async def test_a_wait_for_workers_elsewhere_ends_while_other_undos_go_on(ledger):
    await ledger.send(event("a"))
    await ledger.undo(name="nov-5")
    [seal] = await scopes.load_plan_seals(ledger.ledger, "nov-5")

    async def other_undos():
        for n in itertools.count():
            await ledger.send(encode_entry(undo(f"other{n}", "kept")), topic=Topic.DECISIONS)

    noise = asyncio.create_task(other_undos())
    await asyncio.wait_for(
        completion.wait_for_undos(ledger.ledger, None, [seal.plan_id], 1, completion.no_progress),
        60,
    )

    assert noise.cancel()


async def test_the_first_undo_of_a_tool_runs_alone_and_delays_no_other_tool(ledger, provider):
    provider.script["first"] = [hang := Hang()]
    await ledger.send(event("first"), event("second", second=1), event("other", "pay", 2))
    running = asyncio.create_task(ledger.undo())
    await reached(hang)

    await becomes(ledger, "other", "reversed")
    assert "second" not in provider.called
    hang.release.set()

    assert (await running)["states"] == {"reversed": 3}


async def test_the_table_is_asked_again_just_before_each_call(ledger, provider):
    provider.script["first"] = [hang := Hang()]
    await ledger.send(
        event("first"), *(event(n, second=1, target=n) for n in ("seen", "moved", "gone"))
    )
    running = asyncio.create_task(ledger.undo())
    await reached(hang)

    await ledger.send(update("seen", observed_by="guest"), reported("gone", "reversed"))
    await ledger.send(event("mover", second=9, target="moved", prompt_version="v1"))
    hang.release.set()

    assert (await running)["states"] == {"reversed": 2, "review": 2}
    assert provider.called == ["first"]


async def test_a_hold_that_is_committed_while_it_is_being_cancelled_is_not_called_undone(
    ledger, provider
):
    provider.script["a"] = [hang := Hang()]
    await ledger.send(event("a", status="held"))
    running = asyncio.create_task(ledger.undo())
    await reached(hang)

    await ledger.settle(update("a", status="committed"))
    hang.release.set()
    await running

    assert await ledger.states() == {"a": "review: changed"}


@pytest.mark.parametrize("log", ["sqlite", "kafka"])
async def test_workers_that_race_call_each_compensator_once(open_driver, provider, request, log):
    ledger = await open_driver(
        **({"kafka": request.getfixturevalue("kafka")} if log == "kafka" else {})
    )
    duplicates = [
        event(f"twin{n}", args={}, external_ref=f"r{n // 2}", idempotency_key=n) for n in range(20)
    ]
    await ledger.send(*(event(f"a{n}", second=n) for n in range(80)), *duplicates)
    await ledger.undo(wait=False)

    await asyncio.gather(*(ledger.work() for _ in range(3)))

    assert set((await ledger.states()).values()) == {"reversed"}
    assert len(provider.calls) == len(provider.undone) == 90


@pytest.mark.parametrize("seed", range(2))
async def test_a_flaky_log_loses_no_answer_and_doubles_no_effect(
    add_tool, open_driver, provider, monkeypatch, seed
):
    add_tool("keyed", 3, 'timeout = "3s"')
    add_tool("keyless", 3, 'timeout = "3s"', "idempotent = false")
    ledger, draw = await open_driver(), random.Random(seed)
    await ledger.send(
        *(
            event(f"{t}{n}", t, n, call_id=f"{t}{n // 3}")
            for t in ("keyed", "keyless")
            for n in range(9)
        )
    )
    await ledger.undo(wait=False)
    append = ledger.ledger.log.append

    async def flaky(topic, values):
        fault = draw.random()
        if fault > 0.1:
            await append(topic, values * (2 if fault > 0.9 else 1))
        if fault < 0.3:
            raise Unavailable("the acknowledgement was lost")

    monkeypatch.setattr(ledger.ledger.log, "append", flaky)
    worker = ledger.ledger.worker()
    while not worker.idle:
        await jobs.retry_while_unavailable(worker.step)
        await worker.wait_for_wake(0.02)
    monkeypatch.undo()

    states = await ledger.states()
    assert {name for name, state in states.items() if state == "reversed"} == set(provider.undone)
    assert set(provider.undone.values()) == {1}
    assert all(provider.called.count(name) <= 1 for name in states if "keyless" in name)
    assert not any(state.startswith(("failed", "running")) for state in states.values())


async def test_a_provider_that_takes_no_key_is_not_called_again_in_doubt(
    add_tool, open_driver, provider
):
    add_tool("wire", 3, "idempotent = false")
    ledger = await open_driver()
    provider.script.update(doubt=[LOSE_REPLY], declined=[402])
    await ledger.send(event("doubt", "wire"), event("declined", "wire"))

    await ledger.undo()

    assert await ledger.states() == {"doubt": "unknown: in_doubt", "declined": "reversed"}
    assert provider.called.count("doubt") == 1


async def test_a_success_that_comes_after_the_timeout_still_settles_it(
    add_tool, open_driver, provider
):
    add_tool("wire", 3, "idempotent = false", 'timeout = "0.2s"')
    ledger = await open_driver()
    provider.script["a"] = [hang := Hang()]
    await ledger.send(event("a", "wire"), request("a"))
    running = asyncio.create_task(jobs.run_caller(worker := ledger.ledger.worker()))

    await becomes(ledger, "a", "unknown: timeout")
    hang.release.set()
    await becomes(ledger, "a", "reversed")

    running.cancel()
    await asyncio.wait([running])
    await worker.finish()
    assert provider.called == ["a"]


async def test_an_accepted_undo_that_is_never_confirmed_becomes_unknown(
    add_tool, open_driver, provider
):
    add_tool("later", 3, 'deadline = "0s"')
    ledger = await open_driver()
    provider.script["a"] = [202]
    await ledger.send(event("a", "later"))

    await ledger.undo()

    assert (await ledger.states(), provider.called) == ({"a": "unknown: not_confirmed"}, ["a"])


async def test_inspect_is_asked_before_and_after_and_silence_is_no_yes(
    add_tool, open_driver, provider
):
    add_tool("edit", 1, 'inspect = "{url}/inspect"')
    ledger = await open_driver()
    provider.script["liar"] = [(200, {})] * 2
    provider.inspections.update(
        bounced=[(200, {}), (200, {"failed": "no card"})] * 2,
        already=[(200, {"undone": True})],
        edited=[(200, {"changed": ["x"]})],
        blind=[500] * 2,
    )
    await ledger.send(
        *(
            event(name, "edit")
            for name in ("works", "already", "edited", "liar", "blind", "bounced")
        )
    )

    await ledger.undo()

    assert await ledger.states() == {
        "works": "reversed",
        "already": "reversed",
        "edited": "review: superseded",
        "liar": "unknown: not_verified",
        "blind": "failed: not_inspected",
        "bounced": "unknown: not_verified",
    }
    assert set(provider.called) == {"works", "liar", "bounced"}
