"""One action id whose tool ran several times, from its reports to its undo."""

import pytest

from amends.domain.actions.action import AUTHOR_FIELDS
from amends.domain.actions.effects import count_effects
from amends.projections.queries import actions
from support.samples import after, event, key


def run(attempt, status="committed", second=0, ref=None, took_key=None, **fields):
    """One report of a run of the action `a`."""
    own = {"amends_attempt": attempt, "amends_took_key": took_key, "external_ref": ref}
    money = {"amount": 20, "currency": "USD", "idempotency_key": "a"}
    return event("a", "pay", second, status=status, **own | money | fields)


async def test_each_run_is_folded_from_its_own_reports(either_database):
    ledger = either_database
    await ledger.settle(
        run("second", second=5, ref="p1", took_key=True),
        run("second", "started", second=5),
        run("first", "started"),
    )

    [action] = (await actions.load(ledger.ledger.database, [key("a")])).values()

    assert [(r.attempt, r.ts, r.status, r.external_ref, r.took_key) for r in action.runs] == [
        ("first", after(0), "started", None, None),
        ("second", after(5), "committed", "p1", True),
    ]
    assert count_effects(action, ledger.ledger.policy.catalog.tool("pay")) == 1


@pytest.mark.parametrize("step", [1, -1], ids=["in order", "the first run arrives last"])
async def test_a_replay_replaces_no_version_or_prior_state(either_database, step):
    def by(name):
        return dict.fromkeys((*AUTHOR_FIELDS, "prior_state"), name)

    reports = [
        run("refused", "started", 0, **by("refused")),
        run("refused", "failed", 0, **by("refused")),
        run("killed", "started", 1, **by("first") | {"prior_state": None}),
        run("killed", "started", 1, **by("first")),
        run("replay", "started", 2, **by("replay")),
        run("replay", "committed", 2, "p1", **by("replay")),
    ]
    await either_database.send(*reports[::step])

    [row] = await either_database.actions()

    assert {name: row[name] for name in by("")} == by("first")
    assert (row["status"], row["external_ref"]) == ("committed", "p1")


async def test_reports_that_name_no_run_are_one_run_whose_furthest_report_wins(ledger):
    await ledger.send(
        run(None, ref="p1", prompt_version="furthest"),
        run(None, "started", -5, prompt_version="earliest"),
        run(None, ref="p2", prompt_version=None),
    )

    assert [row["prompt_version"] for row in await ledger.actions()] == ["furthest"]
    assert (await ledger.radius())["amounts"] == {"USD": "20.00"}


@pytest.mark.parametrize(
    ("took_key", "found", "amount"), [(False, ["a"], "40.00"), (True, [], "20.00")]
)
async def test_each_effect_is_found_by_its_own_version_and_is_at_stake(
    either_database, took_key, found, amount
):
    ledger = either_database
    await ledger.send(
        run("1", took_key=took_key, prompt_version="good", model="m1"),
        run("2", "committed", 600, took_key=took_key, prompt_version="bad", model="m2"),
        run("3", "failed", 900, prompt_version="harmless"),
    )

    async def ids(**filters):
        return [row["action_id"] for row in await ledger.actions(**filters)]

    assert await ids(prompt_version=["good"]) == ["a"]
    assert await ids(prompt_version=["bad"]) == found
    assert await ids(prompt_version=["bad"], model=["m2"], from_=after(500)) == found
    assert await ids(prompt_version=["bad"], model=["m1"]) == []
    assert await ids(prompt_version=["harmless"]) == []
    assert (await ledger.radius())["amounts"] == {"USD": amount}


async def test_a_person_sees_each_run_and_no_approval_calls_the_compensator(ledger, provider):
    await ledger.send(run("1", "started"), run("2", second=5, ref="p2", prompt_version="v3"))

    await ledger.undo("a")

    item = (await ledger.queue())["a"]
    runs = item["action"]["tool_runs"]
    assert (item["reason"], item["fix"]["step"], provider.calls) == ("conflict", None, [])
    assert [(r["ts"], r["prompt_version"], r["external_ref"]) for r in runs] == [
        (after(0), "v2", None),
        (after(5), "v3", "p2"),
    ]


async def test_a_replay_reopens_an_undone_action_until_it_is_known_to_have_failed(ledger, provider):
    await ledger.send(run("1", ref="p1", took_key=False))
    await ledger.undo("a")
    [undone] = await ledger.actions()

    await ledger.send(run("2", "started", 5))
    assert await ledger.states() == {"a": "review: changed"}

    await ledger.send(run("2", "failed", 5, took_key=False))
    await ledger.work()
    assert (await ledger.actions(), provider.called) == ([undone], ["a"])

    await ledger.send(run("3", second=9, took_key=False))
    assert await ledger.states() == {"a": "review: changed"}


async def test_an_action_with_thousands_of_large_reports_is_still_folded(ledger):
    states = [{"turn": n, "text": "x" * 4000} for n in range(3000)]
    await ledger.send(*(run(str(n // 30), prior_state=each) for n, each in enumerate(states)))

    assert [row["prior_state"] for row in await ledger.actions()] == [states[29]]
