"""No way of using the SDK gets a write past the gate, or leaks a limit's budget."""

import asyncio
import threading

import pytest

from amends import AmendsError, Blocked
from amends.app.gate import freezes, limits
from amends.app.settings import Settings
from amends.app.wiring import open_gate
from amends.domain.gate.controls import WriteFilter
from amends.sdk.delivery.log_destination import LogDestination
from support.processes import eventually

MONEY = ('amount = "{args.usd}"', 'currency = "USD"')


@pytest.fixture(autouse=True)
def tools(add_tool):
    add_tool("sign", 5, 'replay = "recorded"')
    add_tool("refund", 3, *MONEY)
    add_tool("keyless", 3, *MONEY, "idempotent = false")
    add_tool("issue", 2, 'replay = "recorded"', 'window = "1h"', 'undo_by = "person"')
    add_tool("mail", 4, 'run = "{url}/run"', 'delay = "1h"')


@pytest.fixture
def on_gate(settings):
    """Run a use case on the log, from a thread that has no event loop."""

    def run(use_case):
        async def opened():
            chosen = Settings.from_environment(settings)
            async with open_gate(chosen, chosen.load_catalog()) as gate:
                return await use_case(gate)

        return asyncio.run(opened())

    return run


@pytest.fixture
def cap(on_gate):
    """Return a function that sets a limit in dollars, and returns how much of it is used."""

    def set_(amount):
        asked = limits.LimitRequest("cap", "ana", WriteFilter(), str(amount), "USD")
        return on_gate(lambda gate: limits.set_limit(gate, asked))["limits"][0]["used"]

    return set_


def outcome(action):
    try:
        with action:
            return "ran"
    except Blocked as blocked:
        return blocked.reason


async def test_entering_a_block_again_gets_no_more_runs_than_were_approved(sdk, ledger):
    action = sdk.action("sign", {"doc": 1})
    assert [outcome(action), outcome(action)] == ["needs_approval"] * 2

    await ledger.judge("approve", *await ledger.queue())

    assert [outcome(action), outcome(action)] == ["ran", "replayed"]


async def test_a_call_that_used_anothers_approval_is_replayed_and_asks_nobody_again(sdk, ledger):
    sign = sdk.tool(lambda doc: "signed", name="sign")
    with pytest.raises(Blocked):
        sdk.call("first").run(sign, 1)
    await ledger.judge("approve", *await ledger.queue())

    assert [sdk.call("second", step=1).run(sign, 1) for _ in range(2)] == ["signed"] * 2
    assert (await ledger.queue(), len(await ledger.actions())) == ({}, 1)


def test_a_block_that_is_tried_again_shares_its_budget_with_no_other(sdk, cap):
    cap(10)
    with sdk.call("c", step=1):
        assert outcome(first := sdk.action("refund", {"usd": 40})) == "over_limit"
        cap(50)
        assert outcome(first) == "ran"
        assert outcome(sdk.action("refund", {"usd": 40})) == "over_limit"


def test_a_replay_that_no_key_makes_harmless_does_not_run_on_the_first_ones_budget(sdk, cap):
    cap(100)
    runs = [outcome(sdk.action("keyless", {"usd": 40}, step=1, call_id="c")) for _ in "12"]
    assert runs == ["ran", "conflict"]


@pytest.mark.parametrize("stated", [{"amount": 1}, {"amount": 9000, "currency": "USD"}])
def test_a_stated_amount_hides_nothing_that_the_catalog_reads(sdk, cap, stated):
    cap(100)
    assert outcome(sdk.action("refund", {"usd": 9000}, **stated)) == "over_limit"


def test_a_write_that_is_cancelled_while_it_asks_gives_its_budget_back(sdk, cap, monkeypatch):
    cap(50)
    asked, go_on, ask = threading.Event(), threading.Event(), LogDestination.request_holds

    def slowly(destination, actions):
        answers = ask(destination, actions)
        asked.set()
        go_on.wait(60)
        return answers

    async def cancelled():
        task = asyncio.create_task(sdk.action("refund", {"usd": 50}).__aenter__())
        assert await asyncio.to_thread(asked.wait, 60)
        task.cancel()
        await asyncio.wait([task])

    monkeypatch.setattr(LogDestination, "request_holds", slowly)
    asyncio.run(cancelled())
    assert cap(50) == "50.00"
    go_on.set()

    eventually(lambda: cap(50) == "0.00")


def test_a_freeze_that_arrives_while_a_write_is_recorded_stops_it(
    sdk, on_gate, latest, monkeypatch
):
    send, action = LogDestination.send, sdk.action("reserve", {})

    def slowly(destination, events):
        monkeypatch.undo()
        on_gate(lambda gate: freezes.freeze(gate, [WriteFilter()], False, True, "ana", None))
        eventually(lambda: sdk._recorder.check(action._draft.fields).frozen)
        return send(destination, events)

    monkeypatch.setattr(LogDestination, "send", slowly)

    assert outcome(action) == "frozen"
    assert (sdk.flush(), [event["status"] for event in latest()]) == (True, ["failed"])


def test_a_replay_promises_no_more_time_than_the_first_run_has(sdk):
    def promised():
        with sdk.call("c", step=1) as call:
            outcome(sdk.action("issue", {}))
        [write] = call.summary()["undoable"]
        return write["promise"], call.history.writes[write["action_id"]].latest_report.partition(
            b'"ts"'
        )[2]

    (promise, first), (_, again) = promised(), promised()

    assert promise.endswith("but only by a person")
    assert first[:30] == again[:30]


def test_a_summary_knows_of_the_calls_own_undo_before_any_worker_does(sdk):
    with sdk.call("c") as call:
        call.undo([sdk.propose("mail", {})])
    assert [each["undo_state"] for each in call.summary()["undoable"]] == ["requested"]


@pytest.mark.parametrize(
    ("args", "why"), [({"to": object()}, "not data"), ({"body": "x" * 2**20}, "not shortened")]
)
def test_a_proposal_that_could_not_be_run_as_it_was_meant_is_refused(sdk, args, why):
    with pytest.raises(AmendsError, match=why):
        sdk.propose("mail", args)
