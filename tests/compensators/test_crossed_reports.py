"""Reports, plans and leases that overtake each other."""

import asyncio
from datetime import timedelta

import pytest

from amends.compensators.scheduling import undo_scheduler
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.selection import Selection
from amends.domain.catalog.model import Catalog
from amends.domain.errors import AmendsError, Unavailable
from amends.domain.proposals import executions
from amends.domain.undo import attempts
from amends.domain.undo.decisions import Attempt, Origin, Run, Undos
from amends.domain.undo.rulings import Policy
from amends.domain.undo.triage import join_plan, rule_on
from amends.streams.decision_log import DecisionLog
from support.provider import Hang
from support.samples import (
    BY_A_PERSON,
    BY_AN_AGENT,
    CATALOG,
    NOON,
    action,
    event,
    key,
    reported,
    request,
    undo,
    update,
)

POLICY = Policy(Catalog.parse(CATALOG.format(url="http://127.0.0.1:1")), timedelta(minutes=15))


def duplicate(name, second=0, **fields):
    return event(name, "pay", second, args={"cents": 500}, external_ref="ch_1", **fields)


def pausing(name, **fields):
    attempt = Attempt(
        number=1, verb="reverse", key=name, status="committed", phase="pausing", until=NOON
    )
    return attempt.replace(**fields)


async def test_a_success_that_its_own_failure_overtook_is_left_to_a_person(ledger, provider):
    await ledger.settle(event("a"), reported("a", "failed", ref="re_1"))

    await ledger.settle(reported("a", "reversed", ref="re_1"))

    assert await ledger.states() == {"a": "none"}
    await ledger.undo("a")
    assert (await ledger.states(), provider.calls) == ({"a": "review: said_undone"}, [])


@pytest.mark.parametrize(("first", "last"), ["ab", "ba"])
async def test_a_failure_reaches_a_duplicate_whichever_is_reported_last(ledger, first, last):
    await ledger.settle(
        duplicate(first), reported("a", "reversed", ref="re_1"), reported("b", "failed", ref="re_1")
    )

    await ledger.settle(duplicate(last))

    assert (await ledger.states())["a"] == "failed: did_not_hold"


async def test_a_late_duplicate_takes_no_old_failure_for_that_of_the_undo_in_effect(
    ledger, provider
):
    await ledger.send(duplicate("a"))
    await ledger.undo("a")
    await ledger.settle(reported("a", "failed"))
    await ledger.judge("retry", "a")

    await ledger.send(duplicate("b"), request("b"))
    await ledger.work()
    await ledger.settle(duplicate("b"))

    assert (await ledger.states(), provider.called) == ({"a": "reversed", "b": "reversed"}, [*"aa"])


async def test_a_failure_that_came_before_the_call_is_not_about_it(ledger):
    await ledger.settle(duplicate("a"), reported("b", "failed"))
    await ledger.undo("a")

    await ledger.settle(duplicate("b"))

    assert (await ledger.states())["a"] == "reversed"


async def test_a_duplicates_failure_that_a_person_had_not_seen_takes_back_their_done(
    ledger, provider
):
    provider.script["a"] = [402, 402]
    await ledger.send(duplicate("a"))
    await ledger.undo("a")
    await ledger.send(reported("b", "failed", ref="re_1"))
    await ledger.judge("done", "a")

    await ledger.settle(duplicate("b"))

    assert (await ledger.states())["a"] == "failed: did_not_hold"


@pytest.mark.parametrize("by_amends", [True, False])
async def test_a_failure_with_another_ref_is_undone_again_only_by_an_approval(
    ledger, provider, by_amends
):
    provider.script["a"] = [(200, {"ref": "re_2"})] * by_amends
    await ledger.send(event("a", "pay"), *[reported("a", "reversed", ref="re_2")] * (not by_amends))
    await ledger.undo("a")

    await ledger.settle(reported("a", "failed", ref="re_1"))

    assert await ledger.states() == {"a": "failed: did_not_hold"}
    assert "has ref re_2, and may still be in effect" in (await ledger.queue())["a"]["detail"]
    with pytest.raises(AmendsError, match="named by its id"):
        await ledger.judge("retry", selection=Selection(undo_state=["failed"]), expect=1)
    await ledger.judge("retry", "a")
    assert (await ledger.states(), len(provider.calls)) == ({"a": "review: may_stand"}, by_amends)
    await ledger.judge("approve", "a")
    assert (await ledger.states(), len(set(provider.keys("a")))) == (
        {"a": "reversed"},
        1 + by_amends,
    )


async def test_an_older_approval_does_not_let_a_retry_run_beside_an_undo_that_may_be_in_effect(
    ledger, provider
):
    provider.script["a"] = [(200, {"ref": "re_2"}), (200, {"ref": "re_4"})]
    await ledger.send(event("a", "pay"))
    await ledger.undo("a")
    await ledger.settle(reported("a", "failed", ref="re_1"))
    await ledger.judge("approve", "a")
    await ledger.settle(reported("a", "failed", ref="re_3"))

    await ledger.judge("retry", "a")

    assert (await ledger.states(), len(provider.calls)) == ({"a": "review: may_stand"}, 2)


async def test_an_undo_that_may_be_in_effect_is_retried_once_its_own_failure_is_reported(
    ledger, provider
):
    provider.script["a"] = [(200, {"ref": "re_2"})]
    await ledger.send(event("a", "pay"))
    await ledger.undo("a")
    await ledger.settle(reported("a", "failed", ref="re_1"), reported("a", "failed", ref="re_2"))

    await ledger.judge("retry", "a")

    assert await ledger.states() == {"a": "reversed"}


@pytest.mark.parametrize(("ref", "state"), [("re_1", "review: undone_twice"), ("re_2", "reversed")])
@pytest.mark.parametrize("during_the_call", [True, False])
async def test_a_second_undo_that_is_reported_for_a_duplicate_is_shown(
    ledger, provider, ref, state, during_the_call
):
    provider.script["a"] = [hang := Hang((200, {"ref": "re_2"}))]
    await ledger.settle(duplicate("a"), duplicate("b", 1), request("a"))
    await (worker := ledger.ledger.worker()).step()
    await ledger.settle(*[reported("b", "reversed", ref=ref)] * during_the_call)

    hang.release.set()
    await worker.finish()
    await ledger.settle(*[reported("b", "reversed", ref=ref)] * (not during_the_call))

    assert await ledger.states() == {"a": "reversed", "b": state}


@pytest.mark.parametrize(("failed", "calls"), [("re_1", 0), ("re_2", 1), (None, 1)])
async def test_only_its_own_failure_takes_back_a_reported_undo(ledger, provider, failed, calls):
    await ledger.send(event("a", "pay"), request("a", call_id="not-its-call"))
    await ledger.work()
    await ledger.settle(reported("a", "reversed", ref="re_2"))
    await ledger.settle(reported("a", "failed", ref=failed))

    await ledger.undo("a")

    assert len(provider.calls) == calls


async def test_only_an_approval_by_id_overrules_an_undo_that_was_reported_for_a_duplicate(
    ledger, provider
):
    await ledger.send(duplicate("a"))
    await ledger.judge("keep", "a")
    await ledger.send(reported("a", "reversed", ref="re_1"), duplicate("b"), request("b"))
    await ledger.work()

    with pytest.raises(AmendsError, match="named by its id"):
        await ledger.judge("approve", selection=Selection(undo_state=["review"]), expect=1)
    await ledger.judge("retry", "b")
    assert ((await ledger.states())["b"], provider.calls) == ("review: said_undone", [])

    await ledger.judge("approve", "b")
    assert len(provider.calls) == 1


async def test_a_lease_that_cannot_be_checked_is_withdrawn_and_leaves_no_doubt(
    ledger, provider, monkeypatch
):
    append = DecisionLog.append

    async def outage():
        raise Unavailable("down")

    async def after_another_workers_lease(decision_log, decisions):
        if [decision.event for decision in decisions] == ["started"]:
            await append(decision_log, [decisions[0].replace(action_id="has just arrived")])
            monkeypatch.setattr(ledger.ledger.pipeline.processor, "reach_all_acknowledged", outage)
        return await append(decision_log, decisions)

    await ledger.settle(event("a"), request("a"))
    monkeypatch.setattr(DecisionLog, "append", after_another_workers_lease)

    with pytest.raises(Unavailable):
        await ledger.ledger.worker().step()

    assert (await ledger.states(), provider.calls) == ({"a": "requested"}, [])


@pytest.mark.parametrize("asked_for", "ab")
async def test_what_was_refused_and_then_undone_elsewhere_is_not_undone_again(
    ledger, provider, asked_for
):
    await ledger.send(duplicate("a"), duplicate("b"), request("a", call_id="not-its-call"))
    await ledger.work()
    await ledger.settle(reported("a", "reversed", ref="re_1"))

    await ledger.undo(asked_for)

    assert ((await ledger.states())[asked_for], provider.calls) == ("review: said_undone", [])


async def test_a_persons_undo_is_not_refused_for_an_agent_that_asked_just_before(ledger):
    await ledger.settle(event("a"), request("a", call_id="not-its-call"))

    done = await ledger.undo("a")

    assert (done["steps"], done["states"]) == ({"reverse": 1}, {"reversed": 1})
    assert [row["undone_by"] for row in await ledger.actions()] == ["ana"]


async def test_nor_is_it_when_that_refusal_overtakes_it(ledger, monkeypatch):
    await ledger.settle(event("a"), request("a", call_id="not-its-call"))
    append = DecisionLog.append

    async def overtaken(decision_log, decisions):
        monkeypatch.undo()
        await append(
            decision_log,
            [decision_log.undos[key("a")].next_decision("x", "refused", NOON, "not_allowed")],
        )
        return await append(decision_log, decisions)

    monkeypatch.setattr(DecisionLog, "append", overtaken)

    assert (await ledger.undo("a"))["states"] == {"reversed": 1}


def test_a_plan_that_finds_an_undo_closed_does_nothing_when_replayed_after_it_has_reopened():
    plan = BY_A_PERSON.replace(incident="outage")

    joined = join_plan(undo("a", "reversed", BY_AN_AGENT), plan)

    assert (joined.state, joined.incidents) == ("reversed", ("outage",))
    assert join_plan(joined.replace(state="failed"), plan) is None


async def test_a_duplicate_that_another_worker_leases_unseen_is_refunded_once(
    ledger, provider, monkeypatch
):
    slow, quick, log = ledger.ledger.worker(), ledger.ledger.worker(), ledger.ledger.log
    provider.script["b"] = [hang := Hang()]
    await ledger.settle(duplicate("a", second=1), request("a"))

    async def overtaken(topic, values):
        monkeypatch.undo()
        await ledger.settle(duplicate("b"), request("b"))
        await quick.step()
        await log.append(topic, values)

    monkeypatch.setattr(log, "append", overtaken)
    await slow.step()
    hang.release.set()
    await asyncio.gather(slow.finish(), quick.finish())

    assert (await ledger.states(), provider.called) == ({"a": "reversed", "b": "reversed"}, ["b"])


def test_duplicates_that_are_in_doubt_under_two_keys_are_not_called_again():
    related = RelatedActions(action(name, external_ref="ch_1") for name in "ab")
    undos = Undos(undo(name, attempt=pausing(name, doubt=True)) for name in "ab")

    rulings = rule_on(undos, related, undos, POLICY, NOON)

    assert {(each.calls_provider, each.reason) for each in rulings.values()} == {
        (False, "in_doubt")
    }


@pytest.mark.parametrize(
    ("blocker", "is_duplicate", "doubt", "becomes"),
    [
        ("failed", False, False, "requested"),
        ("failed", False, True, "unknown"),
        ("running", True, False, "requested"),
        ("running", False, True, None),
    ],
)
def test_an_undo_that_is_blocked_between_attempts_does_not_stay_running(
    blocker, is_duplicate, doubt, becomes
):
    mine = undo("a", "running", attempt=pausing("a", doubt=doubt))
    other = undo("b", blocker, attempt=pausing("b"))

    after = attempts.stop_if_blocked(mine, [other], [key("b")] * is_duplicate, NOON)

    assert (after and after.state) == becomes


async def test_a_blocked_undo_whose_hold_lapses_is_settled(ledger, provider, monkeypatch):
    monkeypatch.setattr(undo_scheduler, "_SWEEP_PAUSE", timedelta(days=-1))
    provider.script["later"] = [402, 402]
    await ledger.send(
        event("hold", call_id="c", status="held"), event("later", second=1, call_id="c")
    )
    await ledger.undo()
    await (worker := ledger.ledger.worker()).step()

    await ledger.send(update("hold", status="lapsed"))
    await worker.step()

    assert (await ledger.states())["hold"] == "recorded"


def test_a_cycle_that_leads_through_a_wait_for_a_duplicate_is_broken():
    in_doubt, dependant, its_duplicate = action("a"), action("b", 1), action("c", 2)
    waiting = undo_scheduler.UndoScheduler()
    waiting.block(in_doubt, [dependant.key], firm=[its_duplicate.key])
    waiting.block(dependant, [its_duplicate.key], firm=[])
    waiting.block(its_duplicate, [in_doubt.key], firm=[in_doubt.key])

    waiting.break_cycles([its_duplicate.key])

    assert waiting.take_due(NOON) == {dependant.key}
    assert not waiting.block(dependant, [its_duplicate.key], firm=[])


def test_a_run_in_doubt_that_has_to_wait_for_its_cause_is_called_unknown():
    payout = action("payout", status="held", only_proposed=True, caused_by=("charge",))
    origin = Origin(None, payout.tool, None, payout.tenant_id)
    run = Run(origin=origin, terms="", due=NOON, phase="pausing", doubt=True)
    undos = Undos([undo("payout", "none", None, run=run), undo("charge", "unknown")])

    after = executions.decide_without_running(
        run, payout, RelatedActions([payout]), undos, POLICY, NOON
    )

    assert (after.state, after.reason) == ("unknown", "run_in_doubt")
