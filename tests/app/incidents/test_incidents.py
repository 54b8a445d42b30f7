import asyncio

import pytest

from amends.app.gate import freezes
from amends.app.incidents import incident_report, lifecycle
from amends.app.queries import scopes
from amends.app.undo import completion
from amends.cli.views.report_page import to_markdown
from amends.domain.actions.selection import Selection
from amends.domain.errors import AmendsError, BadQuery, OutcomeUnknown, Unavailable
from amends.streams.decision_log import DecisionLog
from support.provider import Hang
from support.samples import event, request


def many(count, tool="reserve"):
    return [event(f"a{n}", tool, n) for n in range(count)]


async def test_the_breaker_stops_a_broken_compensator_and_outlasts_the_worker(ledger, provider):
    provider.script.update({f"a{n}": [402, 402] for n in range(60)})
    await ledger.send(*many(60))

    answer = await ledger.undo(name="nov-5")
    calls = len(provider.calls)
    await ledger.work()

    assert (answer["states"].keys(), answer["paused"]) == ({"failed", "requested"}, ["nov-5"])
    assert 5 <= answer["states"]["failed"] < 15
    assert len(provider.calls) == calls == 2 * answer["states"]["failed"]

    provider.script.clear()
    resumed = await lifecycle.resume(ledger.ledger, "nov-5", "ana")
    assert (resumed["paused"], resumed["open"]) == (False, answer["states"]["failed"])


async def test_an_outage_leaves_few_keyless_undos_in_doubt(add_tool, open_driver, provider):
    add_tool("wire", 3, "idempotent = false")
    ledger = await open_driver()
    provider.script.update({f"a{n}": [500] for n in range(40, 200)})
    await ledger.send(*many(200, "wire"))

    assert (await ledger.undo())["states"] == {"requested": 155, "reversed": 40, "unknown": 5}


async def test_a_bulk_retry_has_a_breaker_too(ledger, provider):
    provider.script.update({f"a{n}": [402] * 4 for n in range(40)})
    await ledger.send(*many(40))
    await ledger.undo(name="nov-5", max_failures=40)

    answer = await ledger.judge("retry", selection=Selection(incident=["nov-5"]), expect=40)

    assert 5 <= answer["states"]["failed"] < 15
    assert (await ledger.incident("nov-5"))["paused"]


async def test_a_pause_lets_the_call_that_is_out_finish_and_spares_other_undos(ledger, provider):
    provider.script["a0"] = [hang := Hang()]
    await ledger.send(*many(4), event("asked", prompt_version="v1"))
    running = asyncio.create_task(ledger.undo(name="nov-5"))
    assert await asyncio.to_thread(hang.reached.wait, 60)

    await lifecycle.pause(ledger.ledger, "nov-5", "ben", "too wide")
    await ledger.settle(request("asked"))
    hang.release.set()

    assert (await running)["states"] == {"requested": 3, "reversed": 1}
    assert set(provider.called) == {"a0", "asked"}
    [seal] = await scopes.load_plan_seals(ledger.ledger, "nov-5")
    await completion.wait_for_undos(ledger.ledger, None, [seal.plan_id], 4, completion.no_progress)
    await ledger.judge("keep", "a1")
    resumed = await lifecycle.resume(ledger.ledger, "nov-5", "ben")
    assert resumed["states"] == {"reversed": 3, "kept": 1}


async def test_a_pause_stops_every_member_whoever_else_has_asked_for_it(ledger, provider):
    duplicate = {"args": {}, "external_ref": "p1"}
    await ledger.send(event("seen", observed_by="guest"), event("earlier"))
    await ledger.send(event("a", **duplicate), event("b", prompt_version="v1", **duplicate))
    await ledger.undo("seen")
    await freezes.freeze_undos(ledger.ledger, True, "ben", None)
    await ledger.send(event("asked-late"), request("asked-late"))
    await ledger.undo("earlier", name="another")
    await ledger.undo(name="nov-5")
    await lifecycle.pause(ledger.ledger, "nov-5", "ben", None)
    await freezes.freeze_undos(ledger.ledger, False, "ben", None)

    await ledger.undo("b")
    answer = await ledger.judge("approve", "seen")

    assert (answer["paused"], provider.calls) == (["nov-5"], [])
    assert (await lifecycle.resume(ledger.ledger, "nov-5", "ben"))["states"] == {
        "reversed": 3,
        "compensated": 1,
    }


async def test_agents_requests_that_an_incident_counts_come_under_its_breaker(
    add_tool, open_driver, provider
):
    add_tool("wire", 3, "idempotent = false")
    ledger = await open_driver()
    provider.script.update({f"a{n}": [500] for n in range(20)})
    await ledger.send(*many(20, "wire"), *(request(f"a{n}") for n in range(20)))

    assert (await ledger.undo(max_failures=1))["states"] == {"requested": 19, "unknown": 1}


async def test_a_freeze_between_a_lease_and_its_call_stops_the_call(ledger, provider, monkeypatch):
    await ledger.send(event("a"))
    append = DecisionLog.append

    async def frozen_first(decision_log, decisions):
        if any(decision.event == "started" for decision in decisions):
            await freezes.freeze_undos(ledger.ledger, True, "ben", None)
        return await append(decision_log, decisions)

    monkeypatch.setattr(DecisionLog, "append", frozen_first)
    answer = await ledger.undo()
    monkeypatch.undo()
    assert (answer["states"], answer["frozen"], provider.calls) == ({"requested": 1}, True, [])

    await freezes.freeze_undos(ledger.ledger, False, "ben", None)
    await ledger.work()
    assert [call["attempt"] for call in provider.calls] == [1]


async def test_new_arrivals_wait_for_another_confirmation_and_block_the_closing(
    either_database, provider
):
    ledger = either_database
    await ledger.send(*many(2))
    await ledger.undo(name="nov-5")
    await ledger.send(event("late"), event("late-read", "search"))
    await ledger.work()

    shown = await ledger.incident("nov-5")
    assert (shown["status"], shown["open"], shown["new"]) == ("open", 0, 1)
    [listed] = (await lifecycle.list_incidents(ledger.ledger, 9))["incidents"]
    assert (listed["status"], "late" in provider.called) == ("open", False)
    with pytest.raises(AmendsError, match="1 new"):
        await lifecycle.close(ledger.ledger, "nov-5", "ana", "a cause", "a test")

    await ledger.undo(name="nov-5")
    closed = await lifecycle.close(ledger.ledger, "nov-5", "ana", "a cause", "a test")
    assert (closed["status"], closed["states"]) == ("closed", {"reversed": 3})
    assert len(await ledger.actions(incident=["nov-5"])) == 3


async def test_the_report_has_counts_money_people_and_times_and_text_stays_text(ledger, provider):
    provider.script["part"] = [(200, {"amount": "2.50"})]
    money = {"amount": "10.00", "currency": "USD"}
    await ledger.send(
        event("part", "pay", **money),
        event("hold", "pay", status="held", **money),
        event("seen", "pay", observed_by="guest", **money),
        event("sent", "sms"),
    )
    await freezes.freeze_undos(ledger.ledger, True, "cy", None)
    await ledger.undo(name="nov-5")
    await freezes.freeze_undos(ledger.ledger, False, "cy", None)
    await ledger.judge("approve", "sent")
    open_page = to_markdown(await incident_report.build_report(ledger.ledger, "nov-5"))
    await ledger.judge("reject", "seen", by="dee", note="a | b\n# <script>[x](y)")
    await lifecycle.close(ledger.ledger, "nov-5", "ana", "slots in *UTC*", "test_slot_zones")

    report = await incident_report.build_report(ledger.ledger, "nov-5")

    assert "| ana | review | observed | 1 |" in open_page
    assert [(c["class"], c["actions"], c["open"]) for c in report["classes"]] == [
        (4, 1, 0),
        (3, 3, 0),
    ]
    assert [(act["by"], act["what"]) for act in report["acts"]] == [
        ("cy", "freeze undos"),
        ("ana", "undo"),
        ("cy", "unfreeze undos"),
        ("ben", "approve"),
        ("dee", "reject"),
        ("ana", "close"),
    ]
    assert [(s["step"].split()[0], s["actions"]) for s in report["steps"] if s["seconds"] >= 0] == [
        ("From", 4), ("Undos", None), ("Cancel", 1), ("Fix", 1), ("Send", 1), ("Review", 2),
        ("Verify", None),
    ]  # fmt: skip
    for expected in (
        "At stake: 30.00 USD.",
        "| reversed | 10.00 USD | 10.00 USD | 2.50 USD |",
        "| prompt version v2 |",
        r"- Cause: slots in \*UTC\*",
        "- New test: test_slot_zones",
        r"| seen | a \| b \# \<script\>\[x\](y) |",
    ):
        assert expected in to_markdown(report)


async def test_a_query_that_fails_after_a_change_does_not_say_that_nothing_changed(
    ledger, monkeypatch
):
    await ledger.send(event("a"), event("b"))
    await ledger.undo(name="nov-5")

    def fail_with(error):
        async def failing(*arguments):
            raise error

        monkeypatch.setattr("amends.projections.sql.selections.open_outside_incident", failing)

    fail_with(BadQuery("too heavy"))
    paused = await lifecycle.pause(ledger.ledger, "nov-5", "ana")
    assert (paused["paused"], paused["new"]) == (True, None)
    with pytest.raises(AmendsError, match="Cannot close"):
        await lifecycle.close(ledger.ledger, "nov-5", "ana", "a cause", "a test")

    fail_with(Unavailable("down"))
    with pytest.raises(OutcomeUnknown, match="It is resumed"):
        await lifecycle.resume(ledger.ledger, "nov-5", "ana")
