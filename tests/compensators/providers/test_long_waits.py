"""Undos that take weeks: the real rules and the Stripe compensator, on a clock that jumps."""

from datetime import timedelta

import pytest

from amends import Undo
from amends.compensators.registry import CompensatorRegistry
from amends.domain.catalog.model import Catalog
from amends.domain.undo import attempts, status_polls
from amends.domain.undo.attempts import Answer
from amends.domain.undo.decisions import ANNOTATION_EVENTS
from amends.domain.undo.entries import encode_entry, read_entry
from support.samples import NOON, action, undo
from support.stripe_stand_in import StripeStandIn

READS_ALLOWED = 500  # Stripe's allowance for each transaction.
TIMEOUT = timedelta(minutes=15)
RESTARTS = timedelta(minutes=5)


class Life:
    """One undo under a worker that keeps restarting, and so knows only the last decision."""

    def __init__(self, stripe, ref):
        catalog = Catalog.parse(f'{stripe.table}[tools.t]\nclass = 3\nundo = "stripe"')
        self._tool, self._registry = (
            catalog.tool("t"),
            CompensatorRegistry(catalog, None, [], stripe.environment),
        )
        self._action = action("a", external_ref=ref)
        self.undo, self.now, self.alerts = undo("a"), NOON, 0

    async def until(self, **age):
        """Do all that falls due until the undo is this old, and return its state then."""
        while self.now < NOON + timedelta(**age):
            await self._work()
            alarms = [self.now + RESTARTS, await self._watch()]
            if self.undo.state == "running":
                alarms.append(attempts.due_at(self.undo.attempt))
            self.now = max(self.now, min(filter(None, alarms)))
        return self.undo.state

    async def _work(self):
        tool, last = self._tool, self.undo.attempt
        if last and (self.undo.state != "running" or self.now < attempts.due_at(last)):
            return
        if last and not last.is_between_calls:
            self._record(attempts.judge_overdue(self.undo, last, tool, TIMEOUT, self.now))
            return
        self._record(attempts.start(self.undo, self._action, "reverse", tool, self.now))
        [answer] = [each async for each in self._registry.attempt("t", self._call())]
        attempt = self.undo.attempt
        self._record(attempts.judge_attempt(self.undo, attempt, answer, tool, TIMEOUT, self.now))

    async def _watch(self):
        due = status_polls.first_poll_at(self.undo, self.now)
        if not due or due > self.now:
            return due
        answer = await self._registry.poll("t", self._call(), self.undo)
        if not (
            judged := status_polls.judge_poll(self.undo, self.undo, answer, self._tool, self.now)
        ):
            return status_polls.next_poll_at(self.undo, self.now)
        self._record(judged)
        return status_polls.first_poll_at(self.undo, self.now)

    def _call(self):
        attempt = self.undo.attempt
        return Undo("reverse", attempt.key, attempt.number, self._action.as_dict(), {})

    def _record(self, decision):
        self.undo = read_entry(encode_entry(decision))
        self.alerts += (
            decision.state in ("failed", "unknown") and decision.event not in ANNOTATION_EVENTS
        )


@pytest.fixture
def stripe():
    stand_in = StripeStandIn()
    yield stand_in
    stand_in.close()


async def test_a_refund_that_stays_pending_is_followed_cheaply_and_alerts_once(stripe):
    stripe.new_refunds = "pending"
    life = Life(stripe, stripe.pay())

    assert await life.until(days=100) == "unknown"
    assert (stripe.reads, life.alerts) == (92, 1)


async def test_the_slowest_payment_and_refund_stay_within_stripes_allowance(stripe):
    payment, stripe.new_refunds = stripe.pay(status="processing"), "requires_action"
    life = Life(stripe, payment.replace("pi_", "ch_"))  # A charge's id costs one more read a poll.

    assert await life.until(days=21) == "running"
    stripe.end_debit(payment, paid=True)
    assert (await life.until(days=22), stripe.refunded(payment)) == ("running", [8410])
    assert await life.until(days=22 + 45) == "unknown"
    stripe.settle(*stripe.refunds)
    assert await life.until(days=120) == "reversed"

    assert (stripe.refunded(payment), life.undo.check_at) == ([8410], None)
    assert stripe.reads == 329 < READS_ALLOWED


async def test_rechecks_that_get_no_answer_end_too(stripe):
    life = Life(stripe, stripe.pay())
    await life.until(seconds=1)
    stripe.script["list_refunds"].extend([500] * READS_ALLOWED)

    assert (await life.until(days=100), life.undo.check_at) == ("reversed", None)
    assert stripe.reads == 105


async def test_a_debit_that_never_ends_goes_to_a_person_after_thirty_days(stripe):
    life = Life(stripe, stripe.pay(status="processing"))

    assert [await life.until(days=29), await life.until(days=32)] == ["running", "failed"]
    assert (stripe.reads, life.undo.may_have_run) == (60, 0)


async def test_a_wait_outlives_errors_and_throttling_that_are_days_apart(stripe):
    payment = stripe.pay(status="processing")
    life = Life(stripe, payment)
    for day, fault in enumerate([500, 429, 500, 429, 500], start=1):
        stripe.script["read_payment"].append(fault)
        assert await life.until(days=2 * day) == "running"

    stripe.end_debit(payment, paid=True)

    assert await life.until(days=12) == "reversed"


def test_an_inspect_that_says_nothing_leaves_a_finished_undo_closed():
    entry = 'class = 3\ninspect = "shop:look"\nrecheck = "1d"'
    tool = Catalog.parse(f"[tools.t]\n{entry}").tool("t")
    started = attempts.start(undo("a"), action("a"), "reverse", tool, NOON)
    done = attempts.finish(started, started.attempt, Answer("done"), tool, NOON)

    judged = status_polls.judge_poll(done, done, Answer("accepted"), tool, done.check_at)

    assert (judged.event, judged.state) == ("checked", "reversed")
