import random
from collections import Counter
from decimal import Decimal

import pytest

from amends.app.queries import many_actions, one_action
from amends.domain.errors import Misuse
from amends.domain.events.models import STATUSES
from amends.domain.values import exact_json
from support.samples import after, event, update

DAY = 86_400


async def test_a_blast_radius_counts_by_class_and_tool_in_order(either_database):
    ledger, money = either_database, {"amount": "10.05", "currency": "eur"}
    await ledger.send(
        event("r1", "search", call_id="c1"),
        event("r2", "search", call_id="c2"),
        event("p1", "pay", call_id="c1", **money),
        event("p2", "pay", call_id="c1", tenant_id="other", **money),
        event("p3", "pay", status="failed", **money),
        event("x", "unlisted", call_id="c3"),
        event("b1", "reserve", call_id="c3"),
        event("t1", "print_ticket", call_id="c1"),
    )

    radius = await ledger.radius()

    assert [radius[n] for n in ("actions", "calls", "tenants", "open")] == [8, 4, 2, 5]
    assert [tuple(group.values()) for group in radius["groups"]] == [
        (None, "unlisted", 1, 1, 1, {}, {}),
        (3, "pay", 3, 2, 2, {"EUR": "20.10"}, {"EUR": "20.10"}),
        (2, "print_ticket", 1, 1, 1, {}, {}),
        (2, "reserve", 1, 1, 1, {}, {}),
        (0, "search", 2, 2, 0, {}, {}),
    ]
    assert radius["calls_by_class"] == {"null": 1, "3": 2, "0": 1}


async def test_an_empty_ledger_answers_with_zeros(either_database):
    radius = await either_database.radius(to=after(0))

    assert (radius["actions"], radius["groups"], radius["calls_by_class"]) == (0, [], {})


async def test_a_window_includes_from_and_excludes_to(ledger):
    await ledger.send(*(event(f"at{s}", second=s) for s in (-0.000001, 0, 9.999999, 10)))

    rows = await ledger.actions(from_=after(0), to=after(10))

    assert [row["action_id"] for row in rows] == ["at0", "at9.999999"]


async def test_the_amount_of_one_effect_counts_once(ledger):
    paid = {"tool": "pay", "amount": 5, "currency": "USD", "args": {"a": 1, "b": 2}}
    await ledger.send(
        event("first", idempotency_key="k", **paid),
        event("retry", idempotency_key="k", external_ref="p", **paid | {"args": {"b": 2, "a": 1}}),
        event("echo", external_ref="p", **paid),
        event("other", idempotency_key="k", **paid | {"args": {"a": 2}}),
    )

    assert (
        (await ledger.radius())["amounts"] == (await ledger.plan())["amounts"] == {"USD": "10.00"}
    )


async def test_grouping_by_an_argument_or_a_period(ledger):
    await ledger.send(event("a", args={"o'dd": 1.5}), event("b", second=DAY))

    groups = (await ledger.radius(by=["args.o'dd", "day", "hour"]))["groups"]

    assert [tuple(group.values())[:3] for group in groups] == [
        (1.5, "2026-03-02", after(0)),
        (None, "2026-03-03", after(DAY)),
    ]
    with pytest.raises(Misuse, match="Cannot group by"):
        await ledger.radius(by=["tool) FROM x --"])


async def test_an_action_comes_back_whole_with_its_digits_and_odd_text(either_database):
    name = "o'; DROP\\\t\n\x00{x:String}%s é"
    result = '{"big":1180591620717411303424,"odd":"\\ud800\\u0000\\"}]\\\\","price":84.10}'
    sent = exact_json.as_text(event(name, tenant_id=name, amount="0.10", region="eu"))
    await either_database.send(f'{sent[:-1]},"result":{result}}}'.encode())

    [row] = await either_database.actions(tenant_id=[name])

    assert (row["action_id"], row["region"], str(row["amount"])) == (name, "eu", "0.10")
    assert exact_json.as_text(row["result"]) == result
    assert (await one_action.show(either_database.ledger, name, None))["action"]["ts"] == after(0)


async def test_a_result_of_any_json_type_comes_back_as_it_was_sent(ledger):
    results = [
        "1.50",
        "-1e400",
        "1E+2",
        str(2**70),
        "true",
        '""',
        '"5"',
        '"\\ud800"',
        "[]",
        '["]\\"",{}]',
        "{}",
    ]
    line = '{"action_id": %d, "tool": "t", "result": %s}'
    await ledger.send(*((line % each).encode() for each in enumerate(results)))

    assert [exact_json.as_text(row["result"]) for row in await ledger.actions()] == results


async def test_thousands_of_long_ids_are_read_in_parts_that_a_server_takes(either_database):
    names = [f"{n:04}" + "é'\\" * 40 for n in range(2000)]
    await either_database.send(*(event(name, second=n) for n, name in enumerate(names)))

    assert [row["action_id"] for row in await either_database.actions()] == names


async def test_each_field_comes_from_the_report_that_ranks_highest(ledger):
    await ledger.send(
        update("a", result="from the update", observed_by="guest"),
        event("a", result="late", model="committed", observed_by=["cook"], mine=1),
        event("a", status="started", model="started", agent_id="only here", mine=2, yours=3),
        update("not-arrived", status="committed"),
    )

    [row] = await ledger.actions()

    assert (row["result"], row["model"], row["agent_id"]) == (
        "from the update",
        "committed",
        "only here",
    )
    assert (row["observed_by"], row["mine"], row["yours"]) == (["cook", "guest"], 1, 3)


async def test_a_report_without_a_time_counts_for_the_window_only_if_none_has_one(ledger):
    await ledger.send(event("dated"), event("dated", ts=None), event("undated", ts=None))

    assert [row["action_id"] for row in await ledger.actions(from_=after(DAY))] == ["undated"]
    assert [row["action_id"] for row in await ledger.actions(to=after(DAY))] == ["dated"]


async def test_args_conflict_by_value_and_not_by_spelling(ledger):
    line = '{"action_id": "%s", "tool": "reserve", "prompt_version": "v2", "args": %s}'
    spellings = [("same", '{"a":1.5,"b":2}'), ("same", '{"b":2,"a":1.50}'), ("same", "null")]
    spellings += [("differs", '{"a":0.10000000000000000001}'), ("differs", '{"a":0.1}')]
    await ledger.send(*((line % each).encode() for each in spellings))

    await ledger.undo()

    assert await ledger.states() == {"same": "reversed", "differs": "review: conflict"}


async def test_the_catalogs_window_runs_from_the_earliest_report(add_tool, open_driver):
    add_tool("brief", 2, 'window = "90s"')
    ledger = await open_driver()
    await ledger.send(event("a", "brief"), event("a", "brief", DAY))

    assert (await ledger.actions())[0]["window_until"] == after(90)


@pytest.mark.parametrize("seed", range(3))
async def test_selections_agree_with_a_plain_model_whatever_is_repeated_or_far_apart(ledger, seed):
    draw = random.Random(seed)
    reports = [
        {
            "action_id": f"a{draw.randrange(150)}",
            "second": draw.choice([0, 0, 0, 30, 70, 3600, -DAY, 40 * DAY]) + draw.randrange(50),
            "status": draw.choice(STATUSES),
            "prompt_version": draw.choice(["v1", "v2", None]),
        }
        for _ in range(300)
    ]
    for part in (reports[:100], reports[100:]):
        await ledger.settle(
            *(
                event(r["action_id"], amount=1, **{k: v for k, v in r.items() if k != "action_id"})
                for r in part
            )
        )

    def model(version, start, end):
        statuses = Counter()
        for name in {report["action_id"] for report in reports}:
            own = [report for report in reports if report["action_id"] == name]
            own.sort(key=lambda report: STATUSES.index(report["status"]))
            versions = [report["prompt_version"] for report in own if report["prompt_version"]]
            if versions[-1:] == [version] and any(start <= r["second"] < end for r in own):
                statuses[own[-1]["status"]] += 1
        return statuses

    for start, end in [(0, 20), (25, 90), (3600, 3700), (-DAY, 1), (-9 * DAY, 99 * DAY)]:
        window = {} if end == 99 * DAY else {"from_": after(start), "to": after(end)}
        radius = await ledger.radius(["status"], prompt_version=["v2"], **window)
        expected = model("v2", start, end)
        assert {group["status"]: group["actions"] for group in radius["groups"]} == expected
        still_open = expected.total() - expected["failed"] - expected["lapsed"]
        assert (radius["open"], Decimal(radius["amounts"]["null"])) == (still_open, still_open)


async def test_the_view_shows_an_action_the_same_whether_it_was_reported_once_or_twice(ledger):
    full = event("a", "pay", call_id="c", result=[1], observed_by=["b", "a"], caused_by="x", mine=1)
    full |= {"amount": "1.5", "pivot": True, "window_until": "9999-12-31", "new_state": {"s": 1}}
    await ledger.send(full)
    once = await many_actions.run_sql(ledger.ledger, "SELECT * FROM agent_actions")

    await ledger.send(full)

    assert (await many_actions.run_sql(ledger.ledger, "SELECT * FROM agent_actions"))[
        "rows"
    ] == once["rows"]
    assert dict(zip(once["columns"], once["rows"][0], strict=True))["amount"] == "1.5"
