"""An agent asks for undos."""

import asyncio
from contextlib import suppress

import pytest

from amends import AmendsError, Failed
from amends.app.queries import one_action
from support.provider import Hang
from support.samples import reported
from support.servers import Server


def tools(sdk):
    def reserve(slot):
        if slot == "full":
            raise Failed

    return sdk.tool(reserve), sdk.tool(lambda: None, name="search")


def undone(provider):
    return [call["action"]["args"]["slot"] for call in provider.calls]


async def test_a_plan_that_fails_halfway_is_unwound_newest_first(sdk, ledger, provider):
    reserve, _ = tools(sdk)
    with sdk.call("other"):
        reserve("someone else's")

    with pytest.raises(Failed), sdk.call("trip", undo_on_error=True):
        [reserve(slot) for slot in ("flight", "hotel", "full")]
    await ledger.work()

    assert undone(provider) == ["hotel", "flight"]


async def test_a_step_that_fails_unwinds_itself_and_no_earlier_step(sdk, ledger, provider):
    reserve, _ = tools(sdk)

    async def turn(step, *slots):
        async with sdk.call("trip", step=step, undo_on_error=True):
            [reserve(slot) for slot in slots]

    await turn(1, "flight")
    with pytest.raises(Failed):
        await turn(2, "hotel", "car", "full")
    with sdk.call("trip"):
        reserve("dinner")
        with pytest.raises(Failed):
            await turn(None, "taxi", "full")
    await ledger.work()

    assert sorted(undone(provider)) == ["car", "hotel", "taxi"]
    assert undone(provider).index("car") < undone(provider).index("hotel")


@pytest.mark.parametrize("is_one_object", [False, True])
def test_an_error_in_one_turn_asks_for_the_undo_of_that_turn_alone(sdk, logged, is_one_object):
    call = sdk.call("c1", undo_on_error=True)
    with call:
        sdk.record(action_id="earlier", tool="reserve")

    with suppress(TimeoutError), call if is_one_object else sdk.call("c1", undo_on_error=True):
        sdk.record(action_id="own", tool="reserve")
        raise TimeoutError

    assert [e.get("action_id") for e in logged() if e["type"] == "undo.requested"] == ["own"]


@pytest.mark.parametrize(
    ("error", "options", "requests"),
    [
        (ValueError(), {}, 0),
        (SystemExit(0), {"undo_on_error": True}, 0),
        (SystemExit(1), {"undo_on_error": True}, 1),
        (asyncio.CancelledError(), {"undo_on_error": True}, 1),
    ],
)
def test_only_an_error_in_a_call_that_asked_for_it_requests_an_undo(
    sdk, logged, error, options, requests
):
    with pytest.raises(type(error)), sdk.call("c1", **options), sdk.action("reserve"):
        raise error

    assert [event["type"] for event in logged()].count("undo.requested") == requests


async def test_last_means_the_last_write_that_may_be_in_effect_and_asking_twice_undoes_no_more(
    sdk, ledger, provider
):
    reserve, search = tools(sdk)
    with sdk.call("c1") as call:
        assert call.undo(last=1) == []
        reserve("first"), reserve("second"), search()
        with pytest.raises(Failed):
            reserve("full")

        [waiting] = call.undo(last=1)
        await ledger.work()
        [done] = await call.aundo(last=1, wait=60)
        await ledger.work()

    assert (waiting["undo_state"], waiting["promise"]) == ("requested", "can be undone")
    assert (done["undo_state"], done["promise"]) == ("reversed", "was reversed")
    assert undone(provider) == ["second"]


async def test_an_id_from_an_earlier_turn_is_undone_only_within_its_own_call(sdk, ledger, provider):
    for name in ("c1", "c2"):
        sdk.record(action_id=f"of-{name}", call_id=name, tool="reserve", args={"slot": name})

    call = sdk.call("c1", step=2)
    call.undo(["of-c1", "of-c2"])
    await ledger.work()

    assert [each["undo_state"] for each in call.undo(["of-c1", "of-c2"])] == ["reversed", "refused"]
    assert undone(provider) == ["c1"]


@pytest.mark.parametrize("last", [0, -1])
def test_a_last_that_is_no_count_does_not_mean_everything(sdk, logged, last):
    with pytest.raises(AmendsError, match="1 or more"):
        sdk.call("c1").undo(last=last)

    assert logged() == []


def test_an_empty_list_of_ids_does_not_mean_everything(sdk, logged):
    with sdk.call("c1") as call:
        tools(sdk)[0]("15:00")

        assert (call.undo([]), len(logged())) == ([], 2)


class Till:
    """A provider that is given no key, so each run of the tool is a charge of its own."""

    def __init__(self, open_sdk, add_tool):
        add_tool("charge", 3, 'ref = "{result}"')
        self.sdk, self.outcomes = open_sdk(), []
        self.charge = self.sdk.tool(self._charge, name="charge")

    def _charge(self):
        if isinstance(outcome := self.outcomes.pop(0), Exception):
            raise outcome
        return outcome

    def run(self, outcome, then_fail=False):
        self.outcomes.append(outcome)
        with suppress(Exception), self.sdk.call("c1", step=1, undo_on_error=True):
            self.charge()
            if then_fail:
                raise ValueError


@pytest.fixture
def till(open_sdk, add_tool):
    return Till(open_sdk, add_tool)


def refunded(provider):
    return [call["action"]["external_ref"] for call in provider.calls]


async def test_a_replay_with_a_second_effect_reopens_what_was_undone(till, ledger, provider):
    till.run("pi_1", then_fail=True)
    await ledger.work()
    till.run("pi_1")
    assert list((await ledger.states()).values()) == ["reversed"]

    till.run("pi_2")
    [(action_id, item)] = (await ledger.queue()).items()
    assert (item["reason"], "(pi_1, pi_2)" in item["detail"]) == ("changed", True)

    with pytest.raises(AmendsError, match="undo each by hand"):
        await ledger.judge("approve", action_id)
    await ledger.judge("retry", action_id)
    assert await ledger.states() == {action_id: "review: conflict"}
    await ledger.judge("done", action_id)
    till.run("pi_2")
    await ledger.work()
    assert (await ledger.states(), refunded(provider)) == ({action_id: "compensated"}, ["pi_1"])

    till.run("pi_3")
    assert await ledger.states() == {action_id: "review: changed"}


async def test_a_reported_undo_does_not_close_two_effects(till, ledger, latest):
    till.run("pi_1")
    await ledger.send(reported(latest()[0]["action_id"], "reversed"))
    till.run("pi_2")

    assert list((await ledger.states()).values()) == ["review: changed"]


async def test_a_second_effect_while_the_first_is_being_undone_reopens_it_too(
    till, ledger, provider
):
    till.run("pi_1", then_fail=True)
    [action_id] = await ledger.states()
    provider.script[action_id] = [hang := Hang()]
    working = asyncio.create_task(ledger.work())
    await asyncio.to_thread(hang.reached.wait, 60)

    till.run("pi_2")
    assert await ledger.states() == {action_id: "running"}
    hang.release.set()
    await working

    assert (await ledger.states(), refunded(provider)) == ({action_id: "review: changed"}, ["pi_1"])


async def test_two_effects_under_one_id_go_to_a_person_who_sees_both(till, ledger, provider):
    till.run("pi_1")
    till.run("pi_2", then_fail=True)
    await ledger.work()

    [(action_id, state)] = (await ledger.states()).items()
    timeline = (await one_action.show(ledger.ledger, action_id, None))["timeline"]
    assert (state, provider.calls) == ("review: conflict", [])
    assert {moment["ref"] for moment in timeline} == {None, "pi_1", "pi_2"}


async def test_a_failure_that_was_closed_reopens_if_its_replay_ends_in_doubt(till, ledger):
    till.run(Failed())
    await ledger.work()
    assert list((await ledger.states()).values()) == ["recorded"]

    till.run(TimeoutError())

    assert list((await ledger.states()).values()) == ["review: changed"]


async def test_a_step_whose_replay_fails_unwinds_its_first_run(till, ledger, provider):
    till.run("pi_1")
    till.run(Failed())
    await ledger.work()

    assert refunded(provider) == ["pi_1"]


def test_an_undo_that_the_ledger_has_not_received_is_never_called_undone(open_sdk, nowhere):
    sdk = open_sdk(nowhere)
    with sdk.call("c1") as call:
        tools(sdk)[0]("15:00")

        assert [each["undo_state"] for each in call.undo(wait=0.3)] == ["requested"]


@pytest.mark.parametrize("way", ["embedded", "kafka", "server"])
async def test_an_agent_is_told_the_truth_about_its_undos_by_every_way(
    way, request, amends, settings, open_sdk, provider
):
    more = {"AMENDS_KAFKA": request.getfixturevalue("kafka")} if way == "kafka" else {}
    amends.env |= settings | more
    if way == "server":
        server = Server(amends)
        more = server.settings | {"AMENDS_TOKEN": server.token("desk", "agent", "store")}
    else:
        amends.start("worker")
    sdk = open_sdk(more)

    with sdk.call("c1", tenant_id="store") as call:
        tools(sdk)[0]("15:00")
        sdk.record(tool="sms", args={"slot": "text"})
        answers = call.undo(wait=120)  # Blocking, inside this test's event loop.

    assert [(a["tool"], a["undo_state"], a["reason"], a["promise"]) for a in answers] == [
        ("sms", "review", "needs_approval", "cannot be undone"),
        ("reserve", "reversed", None, "was reversed"),
    ]
    assert undone(provider) == ["15:00"]
