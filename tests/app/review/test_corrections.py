"""One person does not get the same correction twice, whichever way it is approved."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from amends.app.runtime import workers
from amends.domain.errors import AmendsError
from amends.domain.offsets import Topic
from amends.streams.decision_log import DecisionLog
from support.provider import LOSE_REPLY
from support.samples import BY_A_PERSON, event


@pytest.fixture
async def shop(add_tool, open_driver):
    add_tool("text", 4, 'correction = "Ignore {args.about}."')
    return await open_driver()


def text(name, to="+15550100100", about="Friday", second=0, **fields):
    return event(name, "text", second, args={"to": to, "about": about, "n": name}, **fields)


async def in_review(shop, *texts):
    """Put each text in review by a separate request, so that they share no incident."""
    await shop.send(*texts)
    for each in texts:
        await shop.undo(each["action_id"])


async def test_a_second_incident_sends_only_what_its_recipients_have_not_had(shop, provider):
    await shop.send(text("a"), text("b", "+15550100111"))
    await shop.undo(name="first")
    await shop.judge("approve", "a", "b")
    second = [
        text("same", "+1 (555) 010-0100"),
        text("same-again", second=1),
        text("other-words", "+15550100111", "Monday"),
        text("newer-but-same", "+15550100111", second=1),
        text("other-tenant", tenant_id="north"),
    ]
    names = [each["action_id"] for each in second]
    await shop.send(*second)
    await shop.undo(*names, name="second")

    shown = await shop.judge("approve", *names, dry_run=True)
    ended = await shop.judge("approve", *names)

    assert [each["action_id"] for each in shown["texts"]] == ["other-words", "other-tenant"]
    assert sorted(provider.called) == ["a", "b", "other-tenant", "other-words"]
    assert ended["states"] == {"recorded": 3, "compensated": 2}


async def test_a_persons_own_text_goes_out_only_if_it_is_new(shop, provider):
    await in_review(shop, text("a"), text("b"), text("c"))
    await shop.judge("approve", "a")

    assert (await shop.queue())["b"]["fix"]["step"] == "record"
    await shop.judge("approve", "b", params={"message": " ignore  friday. "})
    await shop.judge("approve", "c", params={"message": "It is on Monday."})

    assert provider.called == ["a", "c"]


async def test_approvals_that_knew_nothing_of_each_other_lead_to_one_correction(shop, provider):
    await in_review(shop, text("a"), text("b"))
    for name in "ab":
        await shop.judge("approve", name, wait=False)

    await shop.work()

    assert (provider.called, await shop.states()) == (["a"], {"a": "compensated", "b": "recorded"})


async def test_of_two_workers_that_lease_the_same_correction_at_once_one_sends_it(
    shop, provider, monkeypatch
):
    await in_review(shop, text("a"), text("b"))
    append, rivals = DecisionLog.append, []

    async def after_a_rival(decision_log, decisions):
        """Just before the lease for b is written, another worker sends the correction for a."""
        if not rivals and any(each.event == "started" for each in decisions):
            rivals.append(rival := shop.ledger.worker())
            await shop.judge("approve", "a", wait=False)
            await workers.run_until_idle(shop.ledger, rival)
        return await append(decision_log, decisions)

    monkeypatch.setattr(DecisionLog, "append", after_a_rival)
    await asyncio.wait_for(shop.judge("approve", "b"), 120)

    assert provider.called == ["a"]


async def test_a_correction_in_doubt_blocks_the_same_one_until_it_is_settled(shop, provider):
    provider.script["a"] = [LOSE_REPLY] * 2
    await in_review(shop, text("a"), text("b"))
    await shop.judge("approve", "a")

    assert (await shop.judge("approve", "b"))["states"] == {"requested": 1}
    await shop.judge("retry", "a")
    await shop.work()

    assert (provider.undone, (await shop.states())["b"]) == ({"a": 1}, "recorded")


async def test_a_correction_that_failed_blocks_no_other_and_is_not_retried_after_it(shop, provider):
    provider.script["a"] = [400, 400]
    await in_review(shop, text("a"), text("b"))

    for verdict, name in (("approve", "a"), ("approve", "b"), ("retry", "a")):
        await shop.judge(verdict, name)

    assert provider.undone == {"b": 1}


async def test_a_message_that_came_after_the_correction_needs_another_text(shop, provider):
    await in_review(shop, text("a"))
    await shop.judge("approve", "a")
    await in_review(shop, text("b", ts=(datetime.now(UTC) + timedelta(seconds=1)).isoformat()))

    with pytest.raises(AmendsError, match="give a different text"):
        await shop.judge("approve", "b")

    assert provider.called == ["a"]
    assert (await shop.queue())["b"]["fix"]["needs_text"]


async def test_a_correction_that_the_last_release_sent_counts(shop, provider):
    await in_review(shop, text("b"))
    at = BY_A_PERSON.at.isoformat()
    attempt = {"number": 1, "verb": "compensate", "key": "k", "status": "committed"}
    stored = {"type": "undo.decided", "tenant_id": "default", "action_id": "a", "at": at}
    stored |= {"attempt": attempt | {"phase": "calling", "until": at}}
    stored |= {"params": json.dumps({"message": "Ignore Friday."})}
    steps = [stored | {"seq": 1, "state": "running"}, stored | {"seq": 2, "state": "compensated"}]
    await shop.send(text("a"))
    await shop.send(*steps, topic=Topic.DECISIONS)

    await shop.judge("approve", "b")

    assert (provider.called, (await shop.states())["b"]) == ([], "recorded")


async def test_a_compensators_own_apology_goes_out_once_for_the_same_params(shop, provider):
    names = ["a", "b", "c"]
    await in_review(shop, *(event(n, "sms", args={"to": "guest", "n": n}) for n in names))

    await shop.judge("approve", "a")
    await shop.judge("approve", "b")
    await shop.judge("approve", "c", params={"voucher": 10})

    assert provider.called == ["a", "c"]
    assert (await shop.states())["b"] == "recorded"
