"""How a write's outcome or undo frees a limit's budget, or uses it again."""

import pytest

from amends import Failed
from amends.app.queries import many_actions
from amends.domain.offsets import Topic
from support.samples import event, reported, update


@pytest.fixture
def agent(shared):
    shared.limit(amount="100")
    return shared.agent()


def pay(agent, amount, **more):
    return agent.do("pay", amount=amount, currency="USD", **more)


def test_the_ledger_has_what_used_budget_and_not_what_was_refused(shared, agent):
    paid = pay(agent, "60.5")
    assert agent.pays(60) == "over_limit"

    listed = shared.listed()

    assert {name: row["status"] for name, row in shared.actions().items()} == {paid: "committed"}
    assert (listed["amount"], listed["used"], listed["left"]) == ("100.00", "60.50", "39.50")


def test_a_write_is_in_the_ledger_as_started_before_it_runs(shared, agent):
    with agent.sdk.action("pay", {"amount": 5, "currency": "USD"}) as action:
        assert shared.actions()[action.action_id]["status"] == "started"


def test_plain_reports_use_no_budget(shared, agent):
    agent.sdk.record(tool="pay", args={"amount": 500, "currency": "USD"})
    agent.sdk.flush()
    shared.ingest(event("old", "pay", amount=500, currency="USD"))

    assert (len(shared.actions()), shared.listed()["used"]) == (2, "0.00")


def test_an_undo_gives_budget_back_once_however_often_it_is_reported_or_its_call_replayed(
    shared, agent
):
    with agent.sdk.call("c1", step=1):
        undone, _ = pay(agent, 60), pay(agent, 40)

    assert shared.undo(undone)["states"] == {"reversed": 1}
    assert [agent.pays(61), agent.pays(60)] == ["over_limit", "ran"]
    shared.ingest(reported(undone, "reversed"), update(undone, status="committed"))

    assert shared.listed()["used"] == "100.00"
    with agent.sdk.call("c1", step=1):
        assert agent.pays(60) != "ran"


def test_a_partial_undo_gives_back_its_part_only(shared, agent):
    paid = pay(agent, 100)
    shared.provider.script[paid] = [(200, {"amount": "30.25"})]

    shared.undo(paid)
    shared.ingest(update(paid, status="committed"))

    assert shared.listed()["used"] == "69.75"
    assert [agent.pays("30.26"), agent.pays("30.25")] == ["over_limit", "ran"]


def test_an_undo_that_fails_gives_nothing_back(shared, agent):
    paid = pay(agent, 100)
    shared.provider.script[paid] = [409]

    assert shared.undo(paid)["states"] == {"review": 1}
    assert shared.listed()["used"] == "100.00"


def test_an_undo_that_bounced_uses_the_budget_again(shared, agent):
    paid = pay(agent, 100)
    shared.ingest(reported(paid, "reversed"))
    assert shared.listed()["used"] == "0.00"

    shared.ingest(reported(paid, "failed"))

    assert shared.listed()["used"] == "100.00"


def test_a_failure_that_both_the_agent_and_the_ledger_report_gives_budget_back_once(shared, agent):
    pay(agent, 40)
    with pytest.raises(Failed):
        pay(agent, 60, raises=Failed("declined"))

    shared.ingest(update(agent.ran[-1], status="failed"))

    assert shared.listed()["used"] == "40.00"


def test_a_late_commit_uses_its_budget_again_even_past_the_cap(shared, agent):
    with pytest.raises(Failed):
        pay(agent, 60, raises=Failed("declined"))
    late, _ = agent.ran[0], pay(agent, 70)
    assert shared.listed()["used"] == "70.00"

    shared.ingest(update(late, status="committed"))

    assert (shared.listed()["used"], shared.listed()["left"]) == ("130.00", "0.00")
    assert agent.pays("0.01") == "over_limit"


def test_garbage_on_the_holds_topic_becomes_rejects_and_its_neighbours_count(shared, agent):
    garbage = [b"\xff\x00", b"", b"[]", b'{"type": "hold", "action_id": "x"}\n{}']
    before = pay(agent, 10)
    shared.run(shared.gate.append(garbage))
    after = pay(agent, 20)

    rejects = shared.run(many_actions.list_rejects(shared.driver.ledger, 100))

    assert ["hold" in each["reason"] for each in rejects["rejects"]] == [True] * len(garbage)
    assert (set(shared.actions()), shared.listed()["used"]) == ({before, after}, "30.00")


def test_a_hold_that_a_retry_stored_twice_counts_once(shared, agent):
    paid = pay(agent, 60)

    shared.run(shared.gate.append(shared.logged(Topic.HOLDS)[-1:]))

    assert (list(shared.actions()), shared.listed()["used"]) == ([paid], "60.00")


def test_a_hold_that_lost_the_race_in_the_log_is_not_in_the_ledger(shared, agent):
    won = pay(agent, 60)
    lost = shared.logged(Topic.HOLDS)[-1].replace(won.encode(), b"lost")

    shared.run(shared.gate.append([lost]))

    assert (list(shared.actions()), shared.listed()["used"]) == ([won], "60.00")
