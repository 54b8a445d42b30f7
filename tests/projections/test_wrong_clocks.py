"""Reports from wrong clocks, with the receive times of a real log."""

from datetime import UTC, datetime, timedelta

from amends.app.queries import one_action
from support.samples import event, request, update


def from_now(minutes):
    return datetime.now(UTC) + timedelta(minutes=minutes)


def stating(minutes, name, **fields):
    return event(name, ts=from_now(minutes).isoformat(), **fields)


async def around(ledger, minutes):
    rows = await ledger.actions(from_=from_now(minutes - 20), to=from_now(minutes + 20))
    return {row["action_id"]: row.get("ts_in_future", False) for row in rows}


async def test_a_report_from_the_future_is_flagged_and_found_at_both_times(either_database):
    ledger = either_database
    await ledger.settle(
        stating(0, "right"), stating(-600, "late"), stating(600, "once"), stating(900, "twice")
    )
    await ledger.send(stating(905, "twice", result="ok"), update("twice", external_ref="r"))

    assert await around(ledger, 0) == {"right": False, "once": True, "twice": True}
    assert await around(ledger, 600) == {"once": True}
    assert await around(ledger, 300) == {}
    shown = (await one_action.show(ledger.ledger, "once"))["action"]
    assert shown["ts_in_future"]
    assert shown["received_at"] < from_now(0) < shown["ts"]


def test_the_command_says_which_report_is_from_the_future(amends):
    amends.load(stating(600, "a"))

    assert "(future)" in amends.run("actions", "--from", "1h").stdout
    assert "Check that agent's clock" in " ".join(amends.run("show", "a").stdout.split())


async def test_a_slow_clocks_write_is_not_run_over(ledger, provider):
    await ledger.send(stating(0, "first", target="menu/1"), stating(-10, "slow", target="menu/1"))

    await ledger.undo("first")

    assert ((await ledger.states())["first"], provider.calls) == ("review: superseded", [])


async def test_a_fast_clocks_request_takes_no_later_action_of_its_call(ledger, provider):
    await ledger.send(
        stating(0, "before", call_id="c"), request(call_id="c", ts=from_now(10).isoformat())
    )
    await ledger.work()
    await ledger.send(stating(0.1, "after", call_id="c"), stating(-10, "slow", call_id="c"))
    await ledger.work()

    assert await ledger.states() == {
        "before": "reversed",
        "after": "none",
        "slow": "review: after_request",
    }

    await ledger.send(request("slow", call_id="c"))
    await ledger.work()
    assert provider.called == ["before", "slow"]
