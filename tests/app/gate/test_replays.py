"""Tools with `replay = "recorded"`."""

import pytest

from amends import Blocked, Failed
from amends.domain import bounds
from support.samples import reported


def issuer(site, *outcomes, is_async=False):
    """Return a function that runs one step of a call in a new agent. The tool gives `outcomes`."""
    left = list(outcomes)

    def issue(seat):
        if isinstance(outcome := left.pop(0), Exception):
            raise outcome
        return outcome

    async def aissue(seat):
        return issue(seat)

    def play(*seats, call="c1"):
        sdk = site.agent().sdk
        tool = sdk.tool(aissue if is_async else issue, name="issue")

        async def in_a_task():
            async with sdk.call(call, step=1):
                return [await tool(seat) for seat in seats]

        if is_async:
            return site.run(in_a_task())
        with sdk.call(call, step=1):
            return [tool(seat) for seat in seats]

    return play


@pytest.fixture(params=["site", "served"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_replay_returns_the_recorded_result_and_does_not_run(either, is_async):
    ticket = {"id": "t-1", "price": 12.5, "seats": ["ü", None, 2**70]}
    play = issuer(either, ticket, "it ran again", is_async=is_async)

    assert play(1) == play(1) == [ticket]


def test_a_result_of_none_is_replayed_too(either):
    play = issuer(either, None, "it ran again")

    assert play(1) == play(1) == [None]


def test_a_write_whose_outcome_is_not_known_runs_again_and_is_replayed_from_then_on(either):
    play = issuer(either, TimeoutError(), "second", "third")
    with pytest.raises(TimeoutError):
        play(1)

    assert play(1) == play(1) == ["second"]


def test_a_write_that_failed_runs_again(either):
    play = issuer(either, Failed("sold out"), "second")
    with pytest.raises(Failed):
        play(1)

    assert play(1) == ["second"]


def test_a_replay_runs_only_what_the_call_had_not_done_yet(site):
    play = issuer(site, "a", "b", "c", "d", "e")

    assert play(1, 1) == ["a", "b"]
    assert play(1, 1, 1, 2) == ["a", "b", "c", "d"]
    assert play(1, call="c2") == ["e"]


def test_a_tool_without_the_choice_runs_again(site):
    agent = site.agent()

    for _ in range(2):
        with agent.sdk.call("c1", step=1):
            agent.do("reserve")

    assert agent.ran == [agent.ran[0]] * 2


def test_a_replay_uses_no_budget(site):
    site.limit(count=1)
    play = issuer(site, "first", "it ran again")

    assert play(1) == play(1) == ["first"]
    assert site.used() == 1


def test_a_result_that_was_too_large_to_keep_is_not_made_up_and_not_run_again(site):
    play = issuer(site, "x" * bounds.EVENT_BYTES, "it ran again")
    play(1)

    with pytest.raises(Blocked, match="too large"):
        play(1)


def test_a_server_does_not_replay_what_was_undone_a_moment_ago(served):
    play = issuer(served, "first", "second")
    play(1)
    [name] = served.server.actions(f"tenant_id={served.tenant}")
    served.server.ask("/v1/events", reported(name, "reversed", tenant_id=served.tenant))

    with pytest.raises(Blocked, match="undone"):
        play(1)


def test_the_call_that_replays_a_write_can_undo_it_and_then_it_is_no_longer_replayed(shared):
    play, agent = issuer(shared, "first", "second"), shared.agent()
    play(1)

    with agent.sdk.call("c1", step=1) as call:
        assert agent.blocked("issue", seat=1).result == "first"
        call.undo(last=1)
    shared.run(shared.driver.work())

    [row] = shared.actions().values()
    assert (row["result"], row["undo_state"]) == ("first", "reversed")
    with pytest.raises(Blocked, match="undone"):
        play(1)
