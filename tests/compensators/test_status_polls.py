"""Undos that finish after their provider call, tested on a whole ledger with the stand-ins."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

from amends.app.queries import one_action
from amends.app.runtime import workers
from amends.domain.actions.selection import IdList, IdListRow, Selection
from amends.domain.errors import AmendsError
from support.provider import LOSE_REPLY
from support.samples import event
from support.stand_in import DROP
from support.stripe_stand_in import StripeStandIn
from support.twilio_stand_in import TwilioStandIn


@pytest.fixture
def stand_in(catalog_file, monkeypatch):
    started = []

    def start(kind):
        started.append(server := kind())
        catalog_file.write_text(catalog_file.read_text() + server.table)
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        return server

    yield start
    for server in started:
        server.close()


@pytest.fixture
def stripe(stand_in, add_tool):
    add_tool("charge", 3, undo="stripe")
    return stand_in(StripeStandIn)


@pytest.fixture
def twilio(stand_in, add_tool):
    add_tool("text", 4, 'correction = "Please ignore our last text."', undo="twilio")
    return stand_in(TwilioStandIn)


def charge(name, payment, **fields):
    return event(name, "charge", external_ref=payment, amount="84.10", currency="USD", **fields)


async def work_in(ledger, **later):
    """Run a worker whose clock is ahead."""
    worker = ledger.ledger.worker(watch=True)
    worker._clock = worker._calls._clock = lambda: datetime.now(UTC) + timedelta(**later)
    await workers.run_until_idle(ledger.ledger, worker)


async def test_inspect_settles_an_accepted_undo_even_past_its_deadline(
    add_tool, open_driver, provider
):
    add_tool("later", 3, 'inspect = "{url}/inspect"')
    ledger, names = await open_driver(), ("soon", "late", "never")
    provider.script.update({name: [(202, {"ref": f"re-{name}"})] for name in names})
    await ledger.send(*(event(name, "later") for name in names))
    assert (await ledger.undo())["states"] == {"running": 3}

    provider.inspections.update(soon=[(200, {"undone": True})], late=[500])
    await ledger.work()
    assert await ledger.states() == {"soon": "reversed", "late": "running", "never": "running"}
    await work_in(ledger, days=2)
    assert (await ledger.states())["late"] == "unknown: not_confirmed"
    provider.inspections.update(
        late=[(200, {"undone": True})], never=[(200, {"failed": "no funds"})]
    )
    await work_in(ledger, days=3)

    assert [(a["undo_state"], a["undo_ref"]) for a in await ledger.actions()] == [
        ("reversed", "re-soon"),
        ("reversed", "re-late"),
        ("failed", None),
    ]
    assert len(provider.calls) == 3


async def test_holds_are_cancelled_and_only_the_overcharge_is_refunded(stripe, open_driver):
    ledger, held, paid = await open_driver(), stripe.pay(status="requires_capture"), stripe.pay()
    await ledger.send(charge("held", held, status="held"), charge("paid", paid))
    listed = IdList("ids", [IdListRow("held"), IdListRow("paid", params={"amount": "7.56"})])

    answer = await ledger.undo(selection=Selection(ids_from=listed))

    assert (answer["amounts"], answer["partial_amounts"]) == ({"USD": "168.20"}, {"USD": "7.56"})
    assert (stripe.status(held), stripe.refunded(paid)) == ("canceled", [756])
    promise = (await one_action.show(ledger.ledger, "paid", None))["promise"]
    assert promise == "was reversed in part, 7.56 of 84.10"


async def test_a_pending_refund_is_not_called_undone_until_it_has_arrived(stripe, open_driver):
    ledger, stripe.new_refunds = await open_driver(), "pending"
    await ledger.send(charge("a", stripe.pay()))
    await ledger.undo()
    await ledger.work()
    assert await ledger.states() == {"a": "running"}

    [refund] = stripe.refunds
    stripe.settle(refund)
    await ledger.work()

    [row] = await ledger.actions()
    assert (row["undo_state"], row["undo_ref"], row["undone_amount"]) == (
        "reversed",
        refund,
        Decimal("84.10"),
    )


async def test_a_refund_that_fails_days_later_reopens_and_is_made_again(stripe, open_driver):
    ledger, payment = await open_driver(), stripe.pay()
    await ledger.send(*(charge(name, payment, args={}) for name in ("a", "twin")))
    await ledger.undo()
    [before, _] = await ledger.actions()
    await work_in(ledger, days=2)
    assert (await ledger.actions())[0] == before

    stripe.fail(*stripe.refunds)
    await work_in(ledger, days=9)
    assert set((await ledger.states()).values()) == {"failed: did_not_hold"}
    assert "expired_or_canceled_card" in (await ledger.queue())["a"]["detail"]

    await ledger.judge("retry", "a")
    assert (set((await ledger.states()).values()), stripe.refunded(payment)) == (
        {"reversed"},
        [8410],
    )


@pytest.mark.parametrize(
    ("end", "state"), [("settle", "reversed"), ("fail", "failed: did_not_hold")]
)
async def test_a_refund_that_the_bank_sends_back_is_open_until_it_ends(
    stripe, open_driver, end, state
):
    ledger, payment = await open_driver(), stripe.pay()
    await ledger.send(*(charge(name, payment, args={}) for name in ("a", "twin")))
    await ledger.undo()
    [refund] = stripe.refunds

    stripe.send_back(refund)
    await work_in(ledger, days=3)
    assert await ledger.states() == {"a": "unknown: not_confirmed", "twin": "unknown: same_effect"}

    getattr(stripe, end)(refund)
    await work_in(ledger, days=48)
    assert await ledger.states() == {"a": state, "twin": state}
    assert len(stripe.requests["refund"]) == 1


async def test_a_restarted_worker_reads_nothing_before_the_next_poll_is_due(stripe, open_driver):
    ledger, stripe.new_refunds = await open_driver(), "pending"
    await ledger.send(charge("a", stripe.pay()))
    await ledger.undo()

    reads = []
    for hours in (10, 10, 14, 16):
        before = stripe.reads
        await work_in(ledger, hours=hours)
        reads.append(stripe.reads - before)

    assert (reads, await ledger.states()) == ([1, 0, 0, 1], {"a": "running"})


@pytest.mark.parametrize(
    ("paid", "state", "refunded"), [(True, "reversed", [8410]), (False, "cancelled", [])]
)
async def test_a_bank_debit_is_waited_for_and_delays_nothing_else(
    stripe, open_driver, paid, state, refunded
):
    ledger, debit = await open_driver(), stripe.pay(status="processing")
    await ledger.send(charge("debit", debit), charge("card", stripe.pay()))
    await ledger.undo()
    await work_in(ledger, days=4)
    assert await ledger.states() == {"debit": "running", "card": "reversed"}

    stripe.end_debit(debit, paid)
    await work_in(ledger, days=6)

    assert ((await ledger.states())["debit"], stripe.refunded(debit)) == (state, refunded)


async def test_rechecks_end_when_a_refund_can_no_longer_fail(stripe, open_driver):
    ledger = await open_driver()
    await ledger.send(charge("a", stripe.pay()))
    await ledger.undo()

    def inspections():
        return len(stripe.requests["list_refunds"]) - 1

    counts = []
    for days in (0, 5, 5.1, 31, 40):
        await work_in(ledger, days=days)
        counts.append(inspections())

    assert counts == [0, 1, 1, 2, 2]


async def test_a_worker_whose_store_lacks_the_action_still_rechecks_its_refund(stripe, open_driver):
    ledger = await open_driver()
    await ledger.send(charge("a", stripe.pay()))
    await ledger.undo()
    worker = ledger.ledger.worker(watch=True)
    worker._clock = lambda: datetime.now(UTC) + timedelta(days=5)
    async with ledger.ledger.pipeline.processor.open_state() as state:
        progress = replace(state.progress, offsets={}, heads={}, tails={})
        state.clear(progress.identity)  # Like the store of a standby that has had no facts yet.
        state.progress = progress

    await worker.step()
    while not worker.idle:
        await worker.wait_for_wake(0.02)
        await worker.step()

    assert len(stripe.requests["list_refunds"]) == 2


async def test_a_retry_after_stripe_has_dropped_the_key_makes_no_second_refund(stripe, open_driver):
    ledger, payment = await open_driver(), stripe.pay()
    stripe.script["refund"].append(LOSE_REPLY)
    stripe.script["read_payment"].extend([None, DROP])
    await ledger.send(charge("a", payment, inverse={"params": {"amount": "10.00"}}))
    assert (await ledger.undo())["states"] == {"unknown": 1}

    stripe.drop_keys()

    assert (await ledger.judge("retry", "a"))["states"] == {"reversed": 1}
    assert stripe.refunded(payment) == [1000]


async def test_twilio_cancels_what_it_can_and_corrects_the_rest_once_approved(twilio, open_driver):
    ledger, scheduled = await open_driver(), twilio.message("scheduled")
    await ledger.send(
        event("scheduled", "text", status="held", external_ref=scheduled),
        event("slipped-out", "text", status="held", external_ref=twilio.message()),
    )
    await ledger.undo()
    assert await ledger.states() == {"scheduled": "cancelled", "slipped-out": "review: superseded"}
    assert (twilio.status(scheduled), twilio.corrections) == ("canceled", [])

    assert (await ledger.judge("approve", "slipped-out"))["states"] == {"running": 1}
    [correction] = twilio.corrections
    twilio.move(correction["sid"], "delivered")
    await ledger.work()

    assert (await ledger.states())["slipped-out"] == "compensated"
    assert correction["body"] == "Please ignore our last text."


async def test_a_correction_follows_a_text_that_was_queued_for_hours(twilio, open_driver):
    ledger, sid, twilio.new_messages = await open_driver(), twilio.message("queued"), "sent"
    await ledger.send(event("a", "text", external_ref=sid))
    await ledger.undo()
    await ledger.judge("approve", "a")
    await work_in(ledger, hours=6)
    assert (await ledger.states(), twilio.corrections) == ({"a": "running"}, [])

    twilio.move(sid, "delivered")
    await work_in(ledger, hours=10)

    assert (await ledger.states(), len(twilio.corrections)) == ({"a": "compensated"}, 1)


async def test_a_correction_whose_answer_was_lost_is_never_sent_again(twilio, open_driver):
    ledger = await open_driver()
    twilio.script["create"].append(LOSE_REPLY)
    await ledger.send(event("a", "text", external_ref=twilio.message()))
    await ledger.undo()

    assert (await ledger.judge("approve", "a"))["states"] == {"unknown": 1}
    with pytest.raises(AmendsError, match="no idempotency key"):
        await ledger.judge("retry", "a")
    assert len(twilio.corrections) == 1
