"""A compensator that reports another amount than it was asked for."""

from datetime import timedelta
from decimal import Decimal

import pytest

from amends.domain.catalog.model import Tool
from amends.domain.review.verdicts import apply_verdict
from amends.domain.undo import attempts, status_polls, triage
from amends.domain.undo.attempts import Answer
from amends.domain.undo.decisions import Approval
from amends.domain.undo.entries import Member, Terms
from amends.domain.undo.undo_messages import UndoMessage, apply_report
from support.samples import BY_A_PERSON, NOON, action, undo

PAY, CHARGE = (
    Tool.model_validate({"class": 3, "undo": "shop:refund"}),
    action("a", amount=Decimal(25)),
)
ONLY_TEN = '{"amount": "10.00"}'
WRONG = ("unknown", "wrong_amount")
WEBHOOK = UndoMessage(
    kind="report", id="r", received=NOON, tenant_id="default", outcome="reversed", ref="re_1"
)


def started(params=ONLY_TEN, verb="reverse", tool=PAY, **fields):
    return attempts.start(undo("a", params=params, **fields), CHARGE, verb, tool, NOON)


def answered(current, kind, amount, attempt=None):
    answer = Answer(kind, ref="re_1", amount=amount and Decimal(amount))
    return attempts.judge_attempt(
        current, attempt or current.attempt, answer, PAY, timedelta(1), NOON
    )


@pytest.mark.parametrize(
    ("lease", "kind", "reported", "state"),
    [
        (started(), "done", "25.00", "unknown"),
        (started(), "done", "9.99", "unknown"),
        (started(), "done", "0", "unknown"),
        (started(), "accepted", "25", "unknown"),
        (started(None), "done", "2500", "unknown"),
        (started(None, approval=Approval()), "done", "10", "unknown"),
        (started(None), "done", "10", "reversed"),
        (started(), "done", "10.000000000000002", "reversed"),
        (started(), "done", "-10", "reversed"),
        (started(), "done", None, "reversed"),
        (started(), "accepted", "10", "running"),
        (started(None, "compensate"), "done", "5", "compensated"),
        (started(None, tool=PAY.model_copy(update={"undo": "stripe"})), "done", "20", "reversed"),
    ],
)
def test_only_the_amount_that_was_asked_is_called_undone(lease, kind, reported, state):
    after = answered(lease, kind, reported)

    assert (after.state, after.reason) == (WRONG if state == "unknown" else (state, None))


def test_neither_a_webhook_nor_a_silent_retry_hides_a_wrong_amount():
    lease = started()
    flagged = answered(lease, "accepted", "25")
    assert not status_polls.first_poll_at(flagged, NOON)
    confirmed_after = apply_report(flagged, WEBHOOK, CHARGE, NOON)
    confirmed_before = answered(
        apply_report(lease, WEBHOOK, CHARGE, NOON), "done", "25", lease.attempt
    )
    retry = BY_A_PERSON.replace(verdict="retry")
    asked_again = apply_verdict(flagged, retry, Member.of(flagged, Terms(params=ONLY_TEN)))
    again = attempts.start(asked_again, CHARGE, "reverse", PAY, NOON)

    silent = [answered(again, kind, None) for kind in ("done", "accepted")]

    for each in (confirmed_after, confirmed_before, *silent):
        assert (each.state, each.reason, each.amount) == (*WRONG, 25)
    assert again.attempt.key == lease.attempt.key
    assert answered(again, "done", "10").state == "reversed"


def judged(current, verdict):
    terms = Terms(approval=Approval())
    return apply_verdict(current, BY_A_PERSON.replace(verdict=verdict), Member.of(current, terms))


def test_giving_up_a_short_refund_and_asking_again_does_not_make_it_whole():
    kept = judged(answered(started(None, approval=Approval()), "done", "10"), "reject")
    asked_again = triage.request_undo(kept, BY_A_PERSON, kept.seq)

    after = answered(attempts.start(asked_again, CHARGE, "reverse", PAY, NOON), "done", None)

    assert (after.state, after.reason, after.amount) == (*WRONG, 10)


def test_an_amount_that_came_with_an_acceptance_outlives_a_silent_poll_or_retry():
    accepted = answered(started(None), "accepted", "10")
    overdue = attempts.judge_overdue(accepted, accepted.attempt, PAY, timedelta(1), NOON)
    again = attempts.start(judged(overdue, "retry"), CHARGE, "reverse", PAY, NOON)

    polled = status_polls.judge_poll(accepted, accepted, Answer("done"), PAY, NOON)
    retried = answered(again, "done", None)

    assert (polled.state, polled.amount) == ("reversed", 10)
    assert (retried.state, retried.reason, retried.amount) == (*WRONG, 10)
