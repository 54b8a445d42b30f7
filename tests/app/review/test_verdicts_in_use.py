import asyncio

import pytest

from amends.app.queries import many_actions, one_action
from amends.app.undo import confirmation
from amends.domain.actions.selection import IdList, IdListRow, Selection
from amends.domain.errors import AmendsError
from support.processes import eventually
from support.provider import LOSE_REPLY, Hang
from support.samples import after, event, reported, request, update

V2 = Selection(prompt_version=["v2"])


@pytest.fixture
async def shop(add_tool, open_driver):
    add_tool("text", 4, 'correction = "Ignore {args.about}."', 'owner = "support"')
    add_tool("stop", 1, 'opts_out = "{args.phone}"')
    add_tool("wire", 3, "idempotent = false")
    add_tool("edit", 1, 'inspect = "{url}/inspect"', 'deadline = "1 business day"')
    return await open_driver()


def text(name, to, about="Friday", second=0, **fields):
    return event(name, "text", second, args={"to": to, "about": about, "n": name}, **fields)


def stop(name, phone, **fields):
    return event(name, "stop", args={"phone": phone}, prompt_version="v1", **fields)


async def test_each_verdict_leads_to_its_state_and_is_on_the_timeline(shop, provider):
    names = ("approved", "edited", "rejected", "by-hand")
    await shop.send(*(text(name, name) for name in names), event("unasked", prompt_version="v1"))
    await shop.undo()

    await shop.judge("approve", "approved")
    await shop.judge("approve", "edited", params={"message": "It is on Monday."}, note="kinder")
    await shop.judge("reject", "rejected")
    await shop.judge("done", "by-hand", outcome="reversed")
    await shop.judge("keep", "unasked")

    assert await shop.states() == dict.fromkeys(names[:2], "compensated") | {
        "rejected": "kept",
        "by-hand": "reversed",
        "unasked": "kept",
    }
    assert [call["params"]["message"] for call in provider.calls] == [
        "Ignore Friday.",
        "It is on Monday.",
    ]
    timeline = (await one_action.show(shop.ledger, "edited", None))["timeline"]
    [verdict] = [moment for moment in timeline if moment["event"] == "approve"]
    assert (timeline[0]["event"], verdict["by"], verdict["detail"], verdict["params"]) == (
        "recorded",
        "ben",
        "kinder",
        {"message": "It is on Monday."},
    )


async def test_of_two_verdicts_at_once_one_counts_and_the_other_is_told_whose(
    shop, provider, monkeypatch
):
    await shop.send(text("a", "guest"))
    await shop.undo()
    both_have_looked, commit = asyncio.Barrier(2), confirmation.commit

    async def together(*arguments):
        await both_have_looked.wait()
        await commit(*arguments)

    monkeypatch.setattr(confirmation, "commit", together)
    verdicts = {"ben": "approve", "cy": "reject"}
    given = (shop.judge(verdict, "a", by=by) for by, verdict in verdicts.items())
    results = dict(zip(verdicts, await asyncio.gather(*given, return_exceptions=True), strict=True))

    [winner] = [by for by, result in results.items() if isinstance(result, dict)]
    [loser] = [result for result in results.values() if isinstance(result, AmendsError)]
    assert f"{winner} said {verdicts[winner]}" in str(loser)
    assert len(provider.calls) == (winner == "ben")


async def test_the_queue_gives_owner_deadline_link_row_and_fix(shop):
    await shop.send(
        text("sent", "guest", url="https://example.com/r/1"), event("ticket", "print_ticket")
    )
    await shop.undo()

    queue = await shop.queue()

    sent, ticket = queue["sent"], queue["ticket"]
    assert (sent["owner"], sent["url"], sent["action"]["args"]["to"], sent["overdue"]) == (
        "support",
        "https://example.com/r/1",
        "guest",
        False,
    )
    assert sent["fix"] == {
        "step": "compensate",
        "params": {"message": "Ignore Friday."},
        "detail": None,
        "despite": ["needs_approval"],
        "to": "guest",
        "needs_text": False,
    }
    assert (ticket["owner"], ticket["fix"]["step"]) == ("ana", None)
    assert [list(await shop.queue(owner=[name])) for name in ("support", "ana", "desk")] == [
        ["sent"],
        ["ticket"],
        [],
    ]


async def test_a_bulk_approval_shows_its_texts_and_corrects_each_willing_recipient_once(
    shop, provider
):
    await shop.send(
        text("first", "+1 555 010 0100"),
        text("other-words", "+15550100100", "Monday", 1),
        text("latest", "+1 (555) 010-0100", second=2),
        text("scheduled", "+15550100100", second=3, status="held"),
        text("elsewhere", "+15550100100", tenant_id="north"),
        text("unwilling", "+15550100111"),
        text("willing-again", "+15550100122"),
        stop("stop", "+1-555-010-0111"),
        stop("stop-undone", "+15550100122", status="undone"),
    )
    await shop.undo(review=True)

    shown = await shop.judge("approve", selection=V2)
    assert provider.calls == []
    with pytest.raises(AmendsError, match="7 actions are waiting, not 6"):
        await shop.judge("approve", selection=V2, expect=6)
    await shop.judge("approve", selection=V2, expect=7)

    sent = {c["action"]["action_id"]: c["params"] for c in provider.calls if c["params"]}
    assert sent == {each["action_id"]: {"message": each["message"]} for each in shown["texts"]}
    assert set(sent) == {"latest", "elsewhere", "willing-again"}
    assert {
        a["action_id"]: (a["undo_state"], a["reason"]) for a in await shop.actions(tool=["text"])
    } == {
        **dict.fromkeys(sent, ("compensated", None)),
        "first": ("recorded", "same_recipient"),
        "other-words": ("recorded", "same_recipient"),
        "scheduled": ("cancelled", None),
        "unwilling": ("recorded", "opted_out"),
    }


async def test_a_second_bulk_approval_in_an_incident_does_not_write_to_anyone_again(shop, provider):
    await shop.send(text("a", "guest"), text("b", "guest"), text("c", "other"))
    await shop.undo()
    await shop.judge("approve", "a")

    await shop.judge("approve", "b", "c")

    assert provider.called == ["a", "c"]


async def test_a_message_is_not_closed_on_a_correction_that_never_went_out(shop, provider):
    provider.script["latest"] = [400, 400]
    await shop.send(text("first", "guest"), text("latest", "guest", second=1))
    await shop.undo()

    assert (await shop.judge("approve", "first", "latest"))["states"] == {
        "failed": 1,
        "requested": 1,
    }
    await shop.judge("reject", "latest")

    assert await shop.states() == {"first": "review: same_recipient", "latest": "kept"}


async def test_an_opt_out_between_the_approval_and_the_call_is_obeyed(shop, provider):
    await shop.send(text("a", "guest"))
    await shop.undo()
    await shop.judge("approve", "a", wait=False)

    await shop.send(stop("stop", "Guest"))
    await shop.work()

    assert ((await shop.states())["a"], provider.calls) == ("recorded", [])


async def test_one_action_that_cannot_be_approved_stops_a_bulk_approval(shop, provider):
    await shop.send(text("whole", "a"), text("gap", "b", about=None))
    await shop.undo()

    with pytest.raises(AmendsError, match=r"'gap'.*is incomplete"):
        await shop.judge("approve", selection=V2, expect=2)

    assert (set((await shop.states()).values()), provider.calls) == ({"review: needs_approval"}, [])


async def test_what_was_reported_undone_meanwhile_is_not_retried_in_bulk(shop, provider):
    provider.script["a"] = [402, 402]
    await shop.send(event("a", "pay"))
    await shop.undo()
    await shop.send(reported("a", "reversed", by="bank"))

    with pytest.raises(AmendsError, match="undone elsewhere"):
        await shop.judge("retry", selection=V2, expect=1)

    assert provider.undone == {}


async def test_a_retry_in_doubt_keeps_its_key_and_params_and_refunds_once(shop, provider):
    provider.script["a"] = [LOSE_REPLY] * 2
    await shop.send(event("a", "pay", observed_by="guest"))
    await shop.undo()
    await shop.judge("approve", "a", params={"amount": 5})

    with pytest.raises(AmendsError, match="cannot be changed"):
        await shop.judge("approve", "a", params={"amount": 6})
    assert (await shop.judge("retry", "a"))["states"] == {"compensated": 1}

    assert provider.undone == {"a": 1}
    assert [(c["attempt"], c["params"]) for c in provider.calls] == [
        (n, {"amount": 5}) for n in (1, 2, 3)
    ]


async def test_no_verdict_or_request_leads_to_a_second_keyless_call_in_doubt(shop, provider):
    provider.script["a"] = [LOSE_REPLY]
    same = {"tool": "wire", "args": {}, "external_ref": "w1"}
    await shop.send(event("a", **same))
    await shop.undo()
    await shop.send(event("twin", **same))
    await shop.undo()

    for verdict, name in (("retry", "a"), ("approve", "a"), ("approve", "twin")):
        with pytest.raises(AmendsError, match="no idempotency key"):
            await shop.judge(verdict, name)
    await shop.judge("keep", "a")
    await shop.undo("a", "twin")

    assert (provider.called, (await shop.states())["a"]) == (["a"], "unknown: called_already")


async def test_a_verdict_on_a_duplicate_repeats_the_key_that_is_in_doubt(shop, provider):
    provider.script["a"] = [LOSE_REPLY] * 2
    same = {"tool": "pay", "args": {}, "external_ref": "p1"}
    await shop.send(event("a", second=5, **same))
    await shop.undo()
    await shop.send(event("twin", **same))
    await shop.undo()

    await shop.judge("approve", "twin")

    assert (set((await shop.states()).values()), provider.undone) == ({"reversed"}, {"a": 1})


async def test_each_refund_that_bounces_is_replaced_under_a_key_that_no_duplicate_has_used(
    shop, provider
):
    same = {"tool": "pay", "args": {}, "idempotency_key": "k"}
    await shop.send(event("a", **same), event("b", **same))
    await shop.undo()

    for name in ("b", "a"):
        await shop.settle(reported(name, "failed"))
        assert set((await shop.states()).values()) == {"failed: did_not_hold"}
        await shop.judge("retry", name)

    assert set((await shop.states()).values()) == {"reversed"}
    assert len({call["key"] for call in provider.calls}) == len(provider.calls) == 3


async def test_an_approval_overrules_a_change_that_inspect_finds(shop, provider):
    provider.inspections["a"] = [(200, {"changed": ["owner"]})] * 3
    await shop.send(event("a", "edit"))
    await shop.undo()

    assert (await shop.judge("retry", "a"))["states"] == {"review": 1}
    assert (await shop.judge("approve", "a"))["states"] == {"reversed": 1}


async def test_a_hold_that_was_cancelled_by_hand_reopens_and_can_then_be_refunded(shop, provider):
    await shop.send(event("a", "pay", status="held"))
    await shop.undo(review=True)
    await shop.judge("done", "a", outcome="cancelled")

    await shop.settle(update("a", status="committed"))
    assert await shop.states() == {"a": "review: changed"}
    await shop.judge("approve", "a")

    assert [call["verb"] for call in provider.calls] == ["reverse"]


async def test_a_replayed_request_does_not_overturn_a_verdict(shop, provider):
    asked = request("a", request_id="r1", ts=after(5).isoformat())
    await shop.send(text("a", "guest"), asked)
    await shop.work()
    await shop.judge("reject", "a")

    await shop.send(asked, request("a"))
    await shop.work()

    assert (await shop.states(), provider.calls) == ({"a": "kept"}, [])


async def test_a_refund_of_an_unfinished_payment_stays_reversed_when_the_payment_is_reported(
    open_driver, provider
):
    ledger = await open_driver(patience="0s")
    await ledger.send(event("a", "pay", status="started"))
    await ledger.undo()
    await ledger.judge("approve", "a")

    await ledger.settle(update("a", status="committed"))

    assert (await ledger.states(), provider.undone) == ({"a": "reversed"}, {"a": 1})


async def test_a_failure_reported_during_a_call_that_succeeds_frees_no_new_key(shop, provider):
    provider.script["a"] = [hang := Hang()]
    await shop.send(event("a", "pay"))
    running = asyncio.create_task(shop.undo())
    assert await asyncio.to_thread(hang.reached.wait, 60)
    await shop.settle(reported("a", "failed", ref="the-agents-own-try"))
    hang.release.set()
    assert (await running)["states"] == {"unknown": 1}

    await shop.judge("retry", "a")

    assert (await shop.states(), provider.undone) == ({"a": "reversed"}, {"a": 1})


async def test_a_verdict_that_nothing_is_to_be_undone_closes_a_duplicate_too(shop, provider):
    provider.script["a"] = [402, 402]
    await shop.send(*(event(name, "pay", args={}, external_ref="p1") for name in "ab"))
    await shop.undo()

    await shop.judge("done", "a", outcome="recorded")

    assert (set((await shop.states()).values()), provider.undone) == ({"recorded"}, {})


async def test_a_correction_does_not_wait_for_a_later_message_that_waits_for_it(shop, provider):
    provider.script["a"] = [LOSE_REPLY] * 2
    await shop.send(
        *(text(n, to, second=s, call_id="c") for s, (n, to) in enumerate(["ax", "my", "bx"]))
    )
    await shop.undo()
    await shop.judge("approve", "a")

    await shop.judge("approve", selection=V2, expect=3)

    assert await shop.states() == {"a": "compensated", "m": "compensated", "b": "recorded"}
    assert provider.undone == {"a": 1, "m": 1}


async def test_a_failed_correction_is_not_retried_once_its_recipient_has_had_one(shop, provider):
    provider.script["a"] = [400, 400]
    await shop.send(text("a", "guest"), text("b", "guest", second=1))
    await shop.undo()

    for verdict, name in (("approve", "a"), ("approve", "b"), ("retry", "a")):
        await shop.judge(verdict, name)

    assert provider.undone == {"b": 1}


async def test_after_a_correction_in_doubt_another_needs_a_persons_own_text(shop, provider):
    provider.script["a"] = [LOSE_REPLY] * 2
    await shop.send(text("a", "guest"), text("b", "guest", second=1))
    await shop.undo()
    await shop.judge("approve", "a")
    await shop.judge("reject", "a")

    with pytest.raises(AmendsError, match="the correction for a"):
        await shop.judge("approve", "b")
    await shop.judge("approve", "b", params={"message": "Once more."})

    assert provider.undone == {"a": 1, "b": 1}


async def test_a_retry_of_a_selection_does_not_sweep_in_orphans(shop, provider):
    await shop.send(event("cause"), event("orphan", "pay", caused_by="cause", prompt_version="v1"))
    await shop.undo(name="nov-5")

    with pytest.raises(AmendsError, match="nobody has asked"):
        await shop.judge("retry", selection=Selection(tool=["pay"]), expect=1)

    listed = await many_actions.list_orphans(shop.ledger, Selection(incident=["nov-5"]))
    assert ([o["action_id"] for o in listed["orphans"]], provider.called) == (["orphan"], ["cause"])


async def test_no_correction_goes_to_someone_whose_opt_out_cannot_be_checked(shop, provider):
    await shop.send(event("a", "text", args={"about": "Friday", "msisdn": "+15550100100"}))
    await shop.undo()

    with pytest.raises(AmendsError, match="set `recipient` for text"):
        await shop.judge("approve", "a")


async def test_a_listed_message_is_filled_in_like_any_other(shop, provider):
    await shop.send(text("a", "guest"))
    listed = IdList("ids", [IdListRow("a", params={"message": "Not {args.about}."})])
    await shop.undo(selection=Selection(ids_from=listed))

    await shop.judge("approve", "a")

    assert provider.calls[0]["params"] == {"message": "Not Friday."}


@pytest.mark.parametrize("kept_meanwhile", [False, True])
async def test_a_stored_answer_for_a_refund_that_bounced_is_no_success(
    shop, provider, kept_meanwhile
):
    provider.script["a"] = [LOSE_REPLY, LOSE_REPLY, (200, {"ref": "re_1"})]
    await shop.send(event("a", "pay"))
    await shop.undo()
    if kept_meanwhile:
        await shop.judge("keep", "a")
    await shop.settle(reported("a", "failed", ref="re_1"))

    await (shop.undo("a") if kept_meanwhile else shop.judge("retry", "a"))

    assert await shop.states() == {"a": "failed: did_not_hold"}


async def test_a_duplicate_is_not_called_while_the_other_ids_call_is_still_out(shop, provider):
    provider.script["a"] = [hang := Hang()]
    await shop.send(*(event(name, "pay", args={}, external_ref="p1") for name in "ab"))
    running = asyncio.create_task(shop.undo())
    assert await asyncio.to_thread(hang.reached.wait, 60)
    await shop.settle(reported("a", "failed", ref="another-refund"))
    await shop.judge("retry", "a", wait=False)
    await shop.send(event("later"), request("later"))
    await asyncio.to_thread(eventually, lambda: "later" in provider.called)

    hang.release.set()
    await running

    assert provider.undone == {"a": 1, "later": 1}


async def test_a_message_that_was_in_review_before_its_incident_is_not_corrected_again(
    shop, provider
):
    await shop.send(text("a", "guest"), request("a"), text("b", "guest", second=1))
    await shop.work()
    await shop.undo()

    await shop.judge("approve", "b")
    await shop.judge("approve", "a")

    assert provider.called == ["b"]
