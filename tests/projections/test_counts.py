"""The charts, the counters, the queue and the pages agree with the list of actions."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import product

from amends.app.queries import charts, health, many_actions
from amends.app.review import review_queue
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.values.times import EPOCH
from support.samples import after, event, reported, request, update


def some_events(draw):
    """Yield events for few ids, so reports repeat, change time or class, and follow their undo."""
    for _ in range(12):
        name, tenant = f"a{draw.randrange(10)}", {"tenant_id": draw.choice(["one", "two"])}
        second, version = draw.randrange(-90_000, 90_000), draw.choice(["v1", "v2", None])
        tool = ("sms", "print_ticket", "search")[int(name[1]) % 3]
        yield draw.choice(
            [
                *[event(name, tool, second, prompt_version=version, **tenant)] * 3,
                event(name, tool, second, **tenant, **{"class": 5}),
                update(name, observed_by=["guest"], **tenant),
                request(name, **tenant),
                reported(name, "reversed", **tenant),
            ]
        )


async def test_the_chart_the_counters_and_the_queue_agree_with_the_actions(either_database):
    driver, ledger, draw = either_database, either_database.ledger, random.Random(6)
    window = Selection(from_=after(-100_000), to=after(100_000))

    await driver.send(event("undone"), reported("undone", "reversed"))

    for _ in range(4):
        await driver.send(*some_events(draw))
        await driver.work()
        rows = await driver.actions()

        chart = await charts.activity(ledger, window)
        step = timedelta(seconds=chart["step_seconds"])
        drawn = {
            (e["prompt_version"], n): c
            for e in chart["lanes"]
            for n, c in enumerate(e["counts"])
            if c
        }
        assert drawn == Counter(
            (a["prompt_version"], (a["ts"] - chart["start"]) // step) for a in rows
        )

        stats, in_a_window = [
            await many_actions.stats(ledger, s) for s in (EVERYTHING, Selection(from_=EPOCH))
        ]
        assert stats | {"as_of": 0, "selection": 0} == in_a_window | {"as_of": 0, "selection": 0}
        assert Counter(
            {
                (day, name): number
                for day, classes in stats["actions_per_class_per_day"].items()
                for name, number in classes.items()
            }
        ) == Counter((str(a["ts"].date()), str(a["class"])) for a in rows)

        lines = (await review_queue.summarise_queue(ledger, EVERYTHING))["items"]
        queued = {
            (a["tenant_id"], a["action_id"], a["tool"]) for a in rows if a["undo_state"] == "review"
        }
        assert {(i["tenant_id"], i["action_id"], i["tool"]) for i in lines} == queued

    assert len(queued) > 1
    assert any(rate["undone"] for rate in stats["undo_rate_per_class"].values())


async def test_a_page_that_is_found_by_the_hourly_counts_is_a_part_of_the_whole_list(ledger):
    draw = random.Random(7)
    await ledger.send(
        *(each for _ in range(4) for each in some_events(draw)), event("undated", ts=None)
    )

    for selection in [{}, {"tenant_id": ["one"]}, {"prompt_version": ["v1", "v9"]}]:
        whole = await ledger.actions(**selection)
        assert len(whole) > 3
        assert [row["ts"] for row in whole] == sorted(row["ts"] for row in whole)
        for limit, offset in product((0, 3), (0, 2, 99)):
            asked = Selection(**selection), False, limit, offset
            page = await many_actions.list_actions(ledger.ledger, *asked)
            assert (page["actions"], page["total"]) == (whole[offset : offset + limit], len(whole))


async def test_an_hour_whose_only_action_turns_out_to_be_earlier_is_empty(ledger):
    async def counts():
        chart = await charts.activity(
            ledger.ledger, Selection(from_=after(-86_400 * 3), to=after(3600))
        )
        return [(n, count) for n, count in enumerate(chart["lanes"][0]["counts"]) if count]

    await ledger.send(event("a"))
    assert await counts() == [(144, 1)]
    await ledger.send(event("a", second=-86_400 * 2))
    assert await counts() == [(48, 1)]


async def test_the_queue_is_by_each_tools_deadline_and_an_overdue_item_is_a_problem(
    open_driver, add_tool
):
    add_tool("slow", 4, 'deadline = "3 business days"')
    add_tool("quick", 4, 'deadline = "1ms"')
    driver = await open_driver()
    await driver.send(event("s", "slow"), event("usual", "sms", 1), event("q", "quick", 2))
    await driver.undo()

    lines = (await review_queue.summarise_queue(driver.ledger, EVERYTHING))["items"]

    items = (await driver.queue()).values()
    assert [(i["action_id"], i["overdue"]) for i in lines] == [
        ("q", True),
        ("usual", False),
        ("s", False),
    ]
    assert [i["deadline"] for i in lines] == [i["deadline"] for i in items]
    assert (await health.status(driver.ledger))["problems"] == [
        "1 review overdue",
        "3 irreversible actions that someone asked to undo",
    ]


async def test_a_role_that_nobody_runs_lags_by_the_age_of_what_it_has_not_seen(ledger):
    await ledger.settle(event("a"))
    assert not any((await health.read_health(ledger.ledger))["lag_seconds"].values())
    await ledger.plan("a", expect=1, wait=False)
    began = datetime.now(UTC)
    await ledger.send(event("b"))

    found = await health.read_health(ledger.ledger)

    lag, waited = found["lag_seconds"], (datetime.now(UTC) - began).total_seconds()
    assert found["behind"]["projector"] == 1
    assert 0 < lag["projector"] <= waited + 0.001
    assert lag["compensator"] > lag["projector"]


async def test_a_drawing_has_causes_and_dependants_and_ends_at_a_cycle(ledger):
    links = {"a": "d", "b": ["a", "absent"], "c": "b", "d": "c"}
    await ledger.send(*(event(name, caused_by=cause) for name, cause in links.items()))

    drawn = await charts.lineage(ledger.ledger, "b")

    assert {node["action_id"]: node["tool"] for node in drawn["nodes"]} == {
        **dict.fromkeys("abcd", "reserve"),
        "absent": None,
    }
    pairs = {(link["cause"], link["dependant"]) for link in drawn["links"]}
    assert pairs == {("d", "a"), ("a", "b"), ("absent", "b"), ("b", "c"), ("c", "d")}
