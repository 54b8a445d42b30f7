"""What an incident says about itself: its closings, its steps, its waits, and whom it touched."""

import asyncio
import csv
import io

import pytest

from amends.app.gate import freezes
from amends.app.incidents import customers, incident_report, lifecycle
from amends.app.undo import confirmation
from amends.cli.views.report_page import to_markdown
from amends.domain import bounds
from amends.domain.actions.selection import Selection
from amends.domain.errors import AmendsError
from amends.domain.gate.controls import WriteFilter
from amends.domain.undo.plans import PlanSummary
from support.provider import Hang
from support.samples import event, reported

USD = {"amount": "25.00", "currency": "USD"}
GOOD = {"prompt_version": "v1"}


def refused(name, second, target, **fields):
    return event(name, second=second, target=target, status="failed", **GOOD | fields)


async def test_the_first_closing_counts_and_its_cause_outlives_a_reopening(ledger):
    async def close(by):
        return await lifecycle.close(ledger.ledger, "nov-5", by, f"{by}'s cause", "a test")

    await ledger.send(event("a"), event("b"))
    await ledger.undo(name="nov-5")

    answers = await asyncio.gather(close("ana"), close("ben"), return_exceptions=True)

    [first] = [answer["closed"]["by"] for answer in answers if isinstance(answer, dict)]
    [loser] = [str(answer) for answer in answers if isinstance(answer, AmendsError)]
    assert loser.startswith(f"{first} has closed 'nov-5' already")
    with pytest.raises(AmendsError, match=f"{first} has closed"):
        await close(first)

    await ledger.send(event("late"))
    await ledger.undo(name="nov-5")
    reopened = await ledger.incident("nov-5")
    assert (reopened["status"], reopened["closed"]["cause"]) == ("settled", f"{first}'s cause")
    await close("cy")
    report = await incident_report.build_report(ledger.ledger, "nov-5")
    assert [act["by"] for act in report["acts"] if act["what"] == "close"] == [first, "cy"]
    assert all(f"- Cause: {by}'s cause" in to_markdown(report) for by in (first, "cy"))


async def test_each_action_is_in_one_step_and_a_lifted_freeze_is_remembered(ledger, provider):
    provider.script |= {"by hand": [402, 402], "stuck": [402, 402]}
    names = ("script", "by hand", "stuck", "elsewhere")
    await ledger.send(*map(event, names), event("hold", status="held"))
    await ledger.send(event("told", "sms"), event("untold", "sms"), event("paper", "print_ticket"))
    rules = [WriteFilter(prompt_version="v2"), WriteFilter(tool="pay")]
    await freezes.freeze(ledger.ledger.gate, rules, by="cy")
    await freezes.freeze_undos(ledger.ledger)
    await ledger.undo(name="nov-5")
    await ledger.settle(reported("elsewhere", "reversed"))
    await freezes.freeze_undos(ledger.ledger, False)
    await ledger.work()
    await ledger.judge("done", "by hand", outcome="reversed", by="dee")
    await ledger.judge("approve", "told")
    await ledger.judge("reject", "paper")
    await freezes.freeze(ledger.ledger.gate, rules, frozen=False, by="eve")

    report = await incident_report.build_report(ledger.ledger, "nov-5")

    async def listed(outcome):
        [row] = await ledger.actions(**outcome["selection"])
        return row["action_id"], outcome["step"], outcome["what"], *outcome["people"]

    assert [await listed(outcome) for outcome in report["outcomes"]] == [
        ("hold", "cancel", "cancelled"),
        ("script", "fix", "reversed"),
        ("told", "correct", "corrected"),
        ("untold", "correct", "waiting for a person"),
        ("paper", "review", "kept", "ben"),
        ("by hand", "review", "reversed by hand", "dee"),
        ("elsewhere", "review", "reversed outside amends"),
        ("stuck", "review", "failed or unknown"),
    ]
    assert [(act["by"], act["what"]) for act in report["acts"] if act["by"] in ("cy", "eve")] == [
        ("cy", "freeze version v2"),
        ("eve", "unfreeze version v2"),
    ]


async def test_a_repeated_undo_begins_no_second_incident(ledger):
    await ledger.send(event("a", "sms"), event("b", "sms"))

    answers = await asyncio.gather(ledger.plan(expect=2, name="A"), ledger.plan(expect=2, name="B"))
    again = await ledger.undo()

    [listed] = (await lifecycle.list_incidents(ledger.ledger))["incidents"]
    assert {answer["incident"] for answer in (*answers, again)} == {listed["name"]}
    assert (again["already_in"], len(listed["confirmations"])) == ({listed["name"]: 2}, 1)


def test_two_servers_give_one_plan_the_same_incident():
    plan, first = PlanSummary(dict), confirmation.new_request("ana", None)
    plan.open, second = 2, confirmation.new_request("ben", None).replace(at=first.at)

    named = (confirmation.with_incident(r, plan, None, Selection(), True) for r in (first, second))

    assert len({request.incident for request in named}) == 1


async def test_an_incident_and_its_plan_say_what_the_undos_wait_for(ledger, provider):
    async def waits():
        return [
            (wait["detail"], wait["incident"] or wait["action_id"])
            for wait in (await ledger.incident("B"))["waits"]
        ]

    provider.script["later"] = [402, 402]
    await ledger.send(event("earlier", call_id="c"), event("later", "pay", 1, call_id="c"))
    await freezes.freeze_undos(ledger.ledger)
    await ledger.undo("later", name="A")
    await lifecycle.pause(ledger.ledger, "A", "ben")

    plan = await ledger.plan()
    assert (plan["frozen"], plan["paused"], plan["adds_nothing"]) == (True, ["A"], False)
    await ledger.undo("earlier", name="B")
    assert await waits() == [("the freeze of all undos to be lifted", None)]
    await freezes.freeze_undos(ledger.ledger, False)
    assert await waits() == [("incident A to be resumed", "A")]
    await lifecycle.resume(ledger.ledger, "A", "ben")
    assert await waits() == [("a verdict on the failed undo of later", "later")]

    await freezes.freeze_undos(ledger.ledger)
    await lifecycle.pause(ledger.ledger, "A", "ben")
    retry = await ledger.judge("retry", "later", dry_run=True)
    assert (retry["frozen"], retry["paused"]) == (True, ["A"])
    assert "frozen" not in await ledger.judge("reject", "later", dry_run=True)


async def test_only_failures_between_a_bad_action_and_its_undo_were_turned_away(
    ledger, monkeypatch
):
    future = 10**9  # After any undo that this test makes.
    await ledger.send(
        event("stays", "print_ticket", 10, target="shelf"),
        event("undone", second=20, target=["shelf", "order", "card"]),
        refused("before", 5, "shelf"),
        refused("meanwhile", 30, ["other", "order", "card"], subject="zoë"),
        refused("after the undo", future, "order"),
        refused("still blocked", future, "shelf"),
        refused("another tenant's", 30, "order", tenant_id="other"),
        refused("its own retry", 30, "order", prompt_version="v2"),
        refused("a read", 30, "order", tool="search"),
        event("succeeded", "print_ticket", 15, target="shelf", **GOOD),
    )
    await ledger.undo(name="nov-5")

    shown = await ledger.incident("nov-5")

    fields = ("action_id", "subject", "target", "blocked_by")
    assert [tuple(map(row.get, fields)) for row in shown["turned_away"]] == [
        ("meanwhile", "zoë", "card", "undone"),
        ("still blocked", None, "shelf", "stays"),
    ]
    monkeypatch.setattr(bounds, "TURNED_AWAY_LISTED", 1)
    page = to_markdown(await incident_report.build_report(ledger.ledger, "nov-5"))
    assert "1 open, 0 new, but 2 writes turned away." in page
    assert "Only 1 of 2 actions" in page


async def test_support_gets_a_row_for_each_customer_with_what_is_left(ledger, provider):
    provider.script |= {
        "part": [(200, {"amount": "10.00"})],
        "stuck": [402, 402],
        "fee": [402, 402],
    }
    twice = {"args": {}, "external_ref": "p1", "subject": "=ana", **USD}
    await ledger.send(
        *(event(name, "pay", **twice) for name in ("paid", "paid again")),
        event("stuck", "pay", subject="=ana", tenant_id="other", amount="900", currency="JPY"),
        event("part", "pay", subject="ben", **USD),
        event("table", subject="cy", target="table/1"),
        *(event(n, "pay", subject="cy", caused_by="table", **USD, **GOOD) for n in ("tip", "fee")),
        refused("blocked", 9, "table/1", subject="dee"),
        *(event(name, call_id="c") for name in ("x", "y")),
        event("alone"),
    )
    await ledger.undo(name="nov-5")
    await ledger.judge("approve", "tip")
    await ledger.send(event("late", subject="eve"))

    text = customers.as_csv(await customers.list_customers(ledger.ledger, "nov-5")).decode()

    rows = list(csv.DictReader(io.StringIO(text)))
    counts = ("follow_up", "actions", "open_actions", "orphans", "turned_away")
    money = ("moved_USD", "returned_USD", "open_USD", "open_JPY")
    assert [" ".join(map(r.get, ("tenant_id", "subject", *counts, *money))) for r in rows] == [
        "default ben yes 1 0 0 0 25.00 10.00 0 0",
        "default cy yes 3 1 1 0 50.00 25.00 25.00 0",
        "default dee yes 0 0 0 1 0 0 0 0",
        "default eve yes 1 1 0 0 0 0 0 0",
        "other '=ana yes 1 1 0 0 0 0 0 900",
        "default  no 1 0 0 0 0 0 0 0",
        "default  no 2 0 0 0 0 0 0 0",
        "default '=ana no 1 0 0 0 25.00 25.00 0 0",
    ]
    assert rows[0]["undone"] == "pay (part, 25.00 USD): reversed in part, with 10.00 USD returned"
    assert rows[0]["left"] == "pay (part, 25.00 USD): 15.00 USD was not returned"
    assert "while table/1 was wrong" in rows[2]["left"]
    await ledger.judge("approve", "fee")
    shown = await ledger.incident("nov-5")
    assert shown["orphans"] == 0
    assert "but 1 orphan open and 1 undone only in part" in lifecycle.headline(shown)


async def test_a_blast_radius_counts_all_money_moved_and_a_duplicate_once(ledger):
    twice = {"args": {}, "external_ref": "p1", **USD}
    await ledger.send(
        *(event(name, "pay", **twice) for name in ("paid", "paid again")),
        event("failed", "pay", status="failed", **USD),
        event("read", "search", **USD),
        event("open", "pay", amount="900", currency="JPY"),
    )
    await ledger.undo(selection=Selection(where=["currency=USD"]))

    radius = await ledger.radius(["tenant_id"])

    for counts in (radius, *radius["groups"]):
        assert counts["amounts"] == {"JPY": "900"}
        assert counts["moved"] == {"JPY": "900", "USD": "25.00"}


async def test_a_report_on_a_duplicate_neither_hides_a_wrong_amount_nor_doubles_the_money(
    ledger, provider
):
    same = {"idempotency_key": "k", "external_ref": "ch_1", "args": {}, "subject": "ana", **USD}
    for name in ("a", "b"):
        provider.script[name] = [(200, {"ref": "re_1", "amount": 40})]
        await ledger.send(event(name, "pay", **same))
    await ledger.undo(name="nov-5")
    [other] = {"a", "b"} - {call["action"]["action_id"] for call in provider.calls}

    await ledger.send(reported(other, "reversed", ref="re_1"))

    assert sorted((await ledger.states()).values()) == ["requested", "unknown: wrong_amount"]
    [row] = (await customers.list_customers(ledger.ledger, "nov-5"))["customers"]
    assert (row["moved"], row["returned"]) == ({"USD": "25.00"}, {})
    assert "the provider reported 40" in row["left"]


async def test_a_duplicate_that_a_report_closed_reopens_when_the_amount_turns_out_wrong(
    ledger, provider
):
    same = {"idempotency_key": "k", "external_ref": "ch_1", "args": {}, **USD}
    provider.script["a"] = [hang := Hang((200, {"ref": "re_1", "amount": 40}))]
    await ledger.send(event("a", "pay", **same), event("b", "pay", **same))
    undoing = asyncio.create_task(ledger.undo("a"))
    await asyncio.to_thread(hang.reached.wait, 60)
    await ledger.settle(reported("b", "reversed", ref="re_1"))

    hang.release.set()
    await undoing

    assert await ledger.states() == {"a": "unknown: wrong_amount", "b": "unknown: same_effect"}
    await ledger.judge("done", "a", outcome="reversed")
    assert set((await ledger.states()).values()) == {"reversed"}
