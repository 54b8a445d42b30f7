"""Limits, with the log alone: no worker runs and no database is opened."""

import time
from decimal import Decimal

import pytest

from amends import Blocked, Failed
from amends.domain import bounds
from amends.domain.errors import NotFound
from amends.domain.offsets import Topic
from support.processes import eventually


@pytest.fixture
def later(monkeypatch):
    """Return a function that moves the clock forward by some minutes."""
    real, ahead = time.time_ns, []
    monkeypatch.setattr(time, "time_ns", lambda: real() + sum(ahead) * 60 * 10**9)
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
    return ahead.append


def test_a_count_is_shared_by_all_agents_and_spares_what_it_does_not_match(site):
    site.limit(count=2, prompt_version="v2")
    desk, till = site.agent(), site.agent(agent_id="till")

    answers = [desk.tries("reserve"), till.tries("sms"), till.tries("sms"), desk.tries("book")]

    assert answers == ["ran", "ran", "over_limit", "over_limit"]
    assert [desk.tries("search"), site.agent(prompt_version="v3").tries("sms")] == ["ran", "ran"]
    assert site.used() == 2


def test_money_may_reach_the_cap_and_a_smaller_sum_fits_after_a_refusal(site):
    site.limit(amount="100", tool="pay")
    agent = site.agent()

    answers = [agent.pays(amount) for amount in ("60", "40.01", "40", "0.01")]

    assert answers == ["ran", "over_limit", "ran", "over_limit"]
    assert len(agent.ran) == 2


def test_a_refusal_names_the_limit_its_cap_and_what_is_used(site):
    site.limit("refunds", amount="100", per="1d")
    agent = site.agent()
    agent.pays("62.5")

    message = str(agent.blocked("pay", amount=50, currency="USD"))

    assert all(part in message for part in ("refunds", "100 USD", "62.5"))


@pytest.mark.parametrize(
    ("cap", "amounts", "fit"),
    [
        ("0.3", [0.1, 0.1, 0.1, "0.000000000001"], 3),
        ("0.3", [Decimal("0.1"), "0.2", "1e-30"], 2),
        ("10000000000000000000.01", ["10000000000000000000", "0.01", "0.01"], 2),
    ],
)
def test_amounts_add_up_exactly(site, cap, amounts, fit):
    site.limit(amount=cap)
    agent = site.agent()

    assert [agent.pays(amount) for amount in amounts] == ["ran"] * fit + ["over_limit"]
    assert site.used() == Decimal(cap)


BAD_AMOUNTS = [
    *(-5, "-0.01", None, "", "ten", "$5", "1,000", "NaN", "Infinity", "1e400", 10**30),
    *(float("nan"), float("inf"), Decimal("sNaN"), True, [5], {"value": 5}),
]


@pytest.mark.parametrize("amount", BAD_AMOUNTS, ids=repr)
def test_a_bad_amount_never_gets_past_a_money_limit(shared, amount):
    shared.limit(amount="100")

    blocked = shared.agent().blocked("pay", amount=amount, currency="USD")

    assert (blocked.reason, "amount" in str(blocked), shared.used()) == ("over_limit", True, 0)


@pytest.mark.parametrize("currency", ["EUR", None, "", "$", "USDT", 840, ["USD"]], ids=repr)
def test_another_currency_never_gets_past_a_money_limit(shared, currency):
    shared.limit(amount="100")

    blocked = shared.agent().blocked("pay", amount=5, currency=currency)

    assert (blocked.reason, "currency" in str(blocked), shared.used()) == ("over_limit", True, 0)


@pytest.mark.parametrize("amount", ["ten", -5, float("nan")], ids=repr)
def test_a_bad_amount_that_is_given_as_a_field_does_not_get_past_either(shared, amount):
    shared.limit(amount="100")
    sdk = shared.agent().sdk

    with pytest.raises(Blocked, match="amount"), sdk.action("sms", amount=amount, currency="USD"):
        pytest.fail("it ran")


def test_a_write_with_no_amount_at_all_does_not_get_past_a_money_limit(site):
    site.limit(amount="100")

    assert site.agent().tries("reserve") == "over_limit"


def test_the_case_of_a_currency_does_not_matter(site):
    site.limit(amount="100", currency="usd")
    agent = site.agent()

    assert [agent.pays(60, "USD"), agent.pays(40, "usd")] == ["ran", "ran"]
    assert site.used() == 100


def test_a_count_takes_any_amount(site):
    site.limit(count=2)
    agent = site.agent()

    assert [agent.pays("ten"), agent.pays(-5, "EUR"), agent.pays(1)] == ["ran", "ran", "over_limit"]


def test_budget_comes_back_write_by_write_as_the_period_rolls_on(site, later):
    site.limit(amount="100", per="1h")
    agent = site.agent()
    agent.pays(70)
    later(40)
    agent.pays(30)

    later(19)
    assert agent.pays(1) == "over_limit"
    later(2)
    assert [agent.pays(71), agent.pays(70)] == ["over_limit", "ran"]
    later(40)
    assert site.used() == 70


def test_a_limit_with_no_period_never_forgets(site, later):
    site.limit(count=1)
    agent = site.agent()
    agent.do("reserve")

    later(10 * 365 * 24 * 60)

    assert agent.tries("reserve") == "over_limit"


def test_a_longer_period_counts_again_what_the_shorter_had_let_go(site, later):
    site.limit(count=1, per="1h")
    agent = site.agent()
    agent.do("reserve")
    later(90)
    agent.do("reserve")

    assert site.limit(count=2, per="1d")["used"] == 2
    assert agent.tries("reserve") == "over_limit"


def test_a_write_uses_budget_in_all_of_its_limits_or_in_none(site):
    site.limit("calls", count=2)
    site.limit("money", amount="100", tool="pay")
    agent = site.agent()

    assert [agent.pays(60), agent.pays(60)] == ["ran", "over_limit"]
    assert (site.used("calls"), site.used("money")) == (1, 60)
    assert [agent.tries("reserve"), agent.pays(10)] == ["ran", "over_limit"]
    assert (site.used("calls"), site.used("money")) == (2, 60)


def test_a_changed_cap_keeps_what_was_used(site):
    site.limit(amount="100")
    agent = site.agent()
    agent.pays(80)

    lowered = site.limit(amount="50")
    assert (lowered["used"], lowered["left"], agent.pays(1)) == ("80.00", "0.00", "over_limit")
    site.limit(amount="120")
    assert [agent.pays(41), agent.pays(40)] == ["over_limit", "ran"]


def test_a_removed_limit_stops_nothing_and_starts_from_nothing_when_it_is_set_again(site):
    site.limit(count=1)
    agent = site.agent()
    agent.do("reserve")

    assert site.remove_limit() == []
    assert agent.tries("reserve") == "ran"
    assert site.limit(count=1)["used"] == 0


def test_removing_a_limit_that_is_not_there_says_so(site):
    with pytest.raises(NotFound, match="canary"):
        site.remove_limit("canary")


@pytest.mark.parametrize("zero", [{"count": 0}, {"amount": "0"}], ids=["count", "amount"])
def test_zero_stops_everything_that_it_matches_even_what_costs_nothing(site, zero):
    site.limit(**zero)
    agent = site.agent()

    assert [agent.pays(0), agent.tries("reserve")] == ["over_limit", "over_limit"]
    assert agent.tries("search") == "ran"


def test_zero_stops_a_call_that_is_under_way_and_its_replay(site):
    site.limit(count=10)
    agent = site.agent()

    with agent.sdk.call("c1", step=1):
        agent.do("reserve")
        site.limit(count=0)
        assert agent.tries("book") == "over_limit"
    with agent.sdk.call("c1", step=1):
        assert agent.tries("reserve") == "over_limit"


def test_a_running_agent_obeys_a_limit_that_is_new(site, monkeypatch):
    monkeypatch.setattr(bounds, "CONTROLS_POLL_SECONDS", 0.05)
    agent = site.agent()
    agent.do("reserve")

    site.limit(count=0)

    eventually(lambda: agent.tries("reserve") == "over_limit")


def test_a_write_that_failed_gives_its_budget_back_with_no_worker(site):
    site.limit(count=1)
    agent = site.agent()

    with pytest.raises(Failed):
        agent.do("reserve", raises=Failed("no such slot"))

    assert [agent.tries("reserve"), agent.tries("reserve")] == ["ran", "over_limit"]


def test_a_write_whose_outcome_is_not_known_keeps_its_budget(site):
    site.limit(count=1)
    agent = site.agent()

    with pytest.raises(TimeoutError):
        agent.do("reserve", raises=TimeoutError())

    assert agent.tries("reserve") == "over_limit"


def test_a_replayed_step_uses_no_more_budget_even_where_none_is_left(site):
    site.limit(amount="100")
    agent = site.agent()

    for _ in range(3):
        with agent.sdk.call("c1", step=1):
            assert agent.pays(100) == "ran"

    assert (len(set(agent.ran)), site.used()) == (1, 100)


def test_a_replay_that_fails_does_not_free_the_budget_of_the_run_that_worked(site):
    site.limit(count=1)
    agent = site.agent()
    with agent.sdk.call("c1", step=1):
        agent.do("reserve")

    with agent.sdk.call("c1", step=1), pytest.raises(Failed):
        agent.do("reserve", raises=Failed("taken"))

    assert agent.tries("book") == "over_limit"


def test_the_replay_of_a_failed_write_has_to_find_budget_again(site):
    site.limit(count=1)
    agent = site.agent()
    with agent.sdk.call("c1", step=1), pytest.raises(Failed):
        agent.do("reserve", raises=Failed("busy"))
    agent.do("book")

    with agent.sdk.call("c1", step=1):
        assert agent.tries("reserve") == "over_limit"
        site.limit(count=2)
        assert agent.do("reserve") == agent.ran[0]
    assert site.used() == 2


def test_a_refused_write_leaves_nothing_in_the_log_however_often_it_is_tried(site):
    site.limit(amount="10")
    agent = site.agent()

    assert {agent.pays(11) for _ in range(5)} == {"over_limit"}
    agent.sdk.flush()

    assert site.logged(Topic.ACTIONS) + site.logged(Topic.HOLDS) == []


def test_a_limit_puts_no_warning_on_anyones_terminal(site, recwarn):
    site.limit(amount="100")

    assert site.agent().pays(5) == "ran"
    assert [str(each.message) for each in recwarn if each.category is UserWarning] == []
