"""A call that may have taken effect is made again only while its key makes that harmless."""

import json
from datetime import timedelta

import pytest

from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.proposals import executions, runs
from amends.domain.review.verdicts import preview_verdict
from amends.domain.undo import attempts, retry_safety, status_polls
from amends.domain.undo.attempts import Answer
from amends.domain.undo.decisions import Undos
from amends.domain.undo.entries import encode_entry, read_entry
from amends.domain.undo.rulings import Policy
from amends.domain.undo.triage import triage
from amends.domain.undo.undo_messages import bounce
from support.samples import BY_A_PERSON, action, key, undo

TOOLS = """
[tools]
function = {class = 3, undo = "bank:refund", run = "bank:pay"}
stated = {class = 3, undo = "bank:refund", run = "bank:pay", idempotent = true}
keyless = {class = 3, undo = "bank:refund", run = "bank:pay", idempotent = false}
http = {class = 3, undo = "http://p", run = "http://p"}
weekly = {class = 3, undo = "http://p", run = "http://p", key_lifetime = "7d"}
inspected = {class = 3, undo = "http://p", run = "http://p", inspect = "http://p"}
stripe = {class = 3, undo = "stripe"}
"""
POLICY = Policy(Catalog.parse(TOOLS), timedelta(minutes=15))
BEGAN, HOUR = BY_A_PERSON.at, timedelta(hours=1)
READ, UNREAD = Answer("unknown", read_key=True), Answer("unknown", read_key=False)
KILLED = Answer("unknown")
SAME = {"class_": 3, "args": {}, "idempotency_key": "k"}

MAY_BE_REPEATED = [
    ("function", READ, True),
    ("function", UNREAD, False),
    ("function", KILLED, False),
    ("stated", UNREAD, True),
    ("stated", KILLED, True),
    ("keyless", READ, False),
    ("http", READ, True),
    ("http", KILLED, True),
]


def called(tool, *answers, current=None, at=BEGAN):
    current, entry = current or undo("a"), POLICY.catalog.tool(tool)
    for answer in answers:
        subject = action(current.action_id, tool=tool, **SAME)
        current = attempts.start(current, subject, "reverse", entry, at)
        current = attempts.judge_attempt(
            current, current.attempt, answer, entry, POLICY.patience, at
        )
    return current


def verdict_on(name, verdict, tool, *current, at=BEGAN):
    related = RelatedActions(action(each.action_id, tool=tool, **SAME) for each in current)
    request = BY_A_PERSON.replace(id="verdict", verdict=verdict, at=at)
    return preview_verdict({key(name): {}}, request, related, Undos(current), POLICY)[key(name)]


def ruling_on(tool, current, at):
    related = RelatedActions([action("a", tool=tool, **SAME)])
    return triage(key("a"), related, Undos([current]), POLICY, at)


def as_released(current):
    """Return the decision as release 0.1.0 stored it."""
    body = json.loads(encode_entry(current))
    for name in ("key_used_at", "key_was_read", "was_accepted"):
        (body.get("attempt") or body["run"]).pop(name, None)
    return read_entry(json.dumps(body))


@pytest.mark.parametrize(("tool", "answer", "again"), [*MAY_BE_REPEATED, ("stripe", UNREAD, True)])
def test_an_undo_in_doubt_is_repeated_by_any_route_only_if_its_key_was_used(tool, answer, again):
    first = called(tool, answer)
    queued, duplicate = first.replace(state="unknown"), undo("twin", "review")

    verdicts = [
        verdict_on("a", "retry", tool, queued),
        verdict_on("a", "approve", tool, queued),
        verdict_on("twin", "approve", tool, queued, duplicate),
    ]

    assert first.state == ("running" if again else "unknown")
    assert [each.obstacle is None for each in verdicts] == [again] * 3
    assert ruling_on(tool, first.replace(state="requested"), BEGAN).calls_provider == again


def test_a_call_that_surely_changed_nothing_needs_no_key():
    assert called("function", Answer("failed", read_key=False)).state == "running"


@pytest.mark.parametrize(
    "answers", [(READ, UNREAD), (Answer("failed", read_key=True), KILLED)], ids=["later", "earlier"]
)
def test_another_calls_reading_of_the_key_does_not_excuse_one_that_ignored_it(answers):
    assert "undo.key" in verdict_on("a", "retry", "function", called("function", *answers)).obstacle


def test_a_keyless_call_is_not_repeated_once_the_catalog_names_a_url():
    assert verdict_on("a", "retry", "http", called("function", UNREAD)).obstacle


def test_a_keyless_call_whose_answer_came_after_a_report_is_not_repeated():
    tool = POLICY.catalog.tool("function")
    out = attempts.start(undo("a"), action("a", tool="function", **SAME), "reverse", tool, BEGAN)
    asked_afresh = out.next_decision("reported", "kept", BEGAN).next_decision(
        "requested", "requested", BEGAN
    )

    assert ruling_on("function", asked_afresh, BEGAN).reason == "called_already"


def test_a_note_that_the_key_was_read_outlives_the_worker_and_spoils_no_answer():
    tool, patience = POLICY.catalog.tool("function"), POLICY.patience
    out = attempts.start(undo("a"), action("a"), "reverse", tool, BEGAN)
    noted = read_entry(encode_entry(attempts.note_key_read(out, out.attempt)))

    lost = attempts.judge_overdue(noted, noted.attempt, tool, patience, BEGAN)
    answered = attempts.judge_attempt(noted, out.attempt, Answer("failed"), tool, patience, BEGAN)

    assert (lost.state, lost.in_doubt) == ("running", True)
    assert (answered.attempt.phase, answered.in_doubt) == ("pausing", False)
    assert attempts.note_key_read(noted, out.attempt) is None


@pytest.mark.parametrize("stored", [lambda current: current, as_released], ids=["now", "0.1.0"])
@pytest.mark.parametrize(
    ("tool", "hours", "again"),
    [
        ("http", 23, True),
        ("http", 24, False),
        ("stated", 24, False),
        ("weekly", 100, True),
        ("weekly", 170, False),
        ("inspected", 1000, True),
        ("stripe", 1000, True),
    ],
)
def test_nothing_repeats_an_undo_after_its_key_may_be_forgotten(stored, tool, hours, again):
    pausing, at = stored(called(tool, READ)), BEGAN + hours * HOUR
    queued = pausing.replace(state="unknown")

    verdicts = [
        verdict_on("a", "retry", tool, queued, at=at),
        verdict_on("a", "approve", tool, queued, at=at),
        verdict_on("twin", "approve", tool, queued, undo("twin", "review"), at=at),
    ]

    assert [each.obstacle is None for each in verdicts] == [again] * 3
    assert ruling_on(tool, pausing, at).reason == (None if again else "key_expired")


def test_a_keys_age_counts_from_its_first_use_and_not_from_the_request_or_a_repeat():
    first = called("http", READ, at=BEGAN + 100 * HOUR)
    again = called("http", READ, current=first, at=BEGAN + 120 * HOUR)

    assert not verdict_on("a", "retry", "http", again, at=BEGAN + 123 * HOUR).obstacle
    assert "forgotten" in verdict_on("a", "retry", "http", again, at=BEGAN + 125 * HOUR).obstacle


def test_an_undo_that_surely_failed_or_is_reported_to_have_can_be_retried_at_any_time():
    failed = called("function", *[Answer("failed", read_key=False)] * 2)
    reported = bounce(called("function", UNREAD), None, "reported as failed", BEGAN)

    for current in (failed, reported):
        assert verdict_on(
            "a", "retry", "function", current, at=BEGAN + 1000 * HOUR
        ).ruling.calls_provider


@pytest.mark.parametrize(
    ("tool", "hours", "needed"), [("inspected", 1, False), ("inspected", 25, True)]
)
def test_past_the_keys_lifetime_a_call_depends_on_inspect(tool, hours, needed):
    entry, effect = POLICY.catalog.tool(tool), [undo("twin"), called(tool, READ)]

    assert retry_safety.needs_inspect(action("a"), effect, entry, BEGAN + hours * HOUR) == needed


def test_inspect_cannot_clear_a_repeat_of_an_undo_that_the_provider_may_be_working_on():
    tool, late = POLICY.catalog.tool("inspected"), BEGAN + 25 * HOUR
    accepted = called("inspected", Answer("accepted", read_key=True))
    unconfirmed = attempts.judge_overdue(accepted, accepted.attempt, tool, POLICY.patience, late)

    for current in (unconfirmed, as_released(unconfirmed)):
        assert "forgotten" in verdict_on("a", "retry", "inspected", current, at=late).obstacle


def test_what_may_hide_a_call_is_taken_to_have_had_no_key():
    released = as_released(called("function", READ, READ))
    unreadable = read_entry('{"tenant_id": "default", "action_id": "a", "seq": 3}')

    for current in (released, unreadable):
        assert "undo.key" in verdict_on("a", "approve", "function", current).obstacle


def proposal(tool, **fields):
    return action("a", tool=tool, class_=3, status="held", only_proposed=True, **fields)


def run_once(tool, answer):
    due = runs.schedule(undo("a", "none", None), proposal(tool), BEGAN, POLICY.catalog)
    out = executions.start(due, due.run, proposal(tool), POLICY.catalog.tool(tool), BEGAN)
    return executions.judge_attempt(out, out.run, answer, POLICY, BEGAN)


def obstacle_to_run(tool, current, verdict, at):
    request = BY_A_PERSON.replace(verdict=verdict, at=at)
    queued = current.replace(
        state="unknown", reason="run_in_doubt", run=current.run.replace(phase="waiting")
    )
    proposals = preview_verdict(
        {key("a"): {}}, request, RelatedActions([proposal(tool)]), Undos([queued]), POLICY
    )
    return proposals[key("a")].obstacle


@pytest.mark.parametrize(("tool", "answer", "again"), MAY_BE_REPEATED)
def test_a_run_in_doubt_is_repeated_only_if_its_key_was_used(tool, answer, again):
    first = run_once(tool, answer)

    assert first.state == ("none" if again else "unknown")
    for verdict in ("retry", "approve"):
        assert (obstacle_to_run(tool, first, verdict, BEGAN) is None) == again


@pytest.mark.parametrize("stored", [lambda current: current, as_released], ids=["now", "0.1.0"])
@pytest.mark.parametrize(
    ("tool", "hours", "again"),
    [("http", 23, True), ("http", 24, False), ("weekly", 100, True), ("inspected", 24, False)],
)
def test_nothing_repeats_a_run_after_its_key_may_be_forgotten(stored, tool, hours, again):
    pausing, at, subject = stored(run_once(tool, READ)), BEGAN + hours * HOUR, proposal(tool)

    stop = executions.decide_without_running(
        pausing.run, subject, RelatedActions([subject]), Undos([pausing]), POLICY, at
    )

    assert (stop and stop.reason) == (None if again else "run_in_doubt")
    assert (obstacle_to_run(tool, pausing, "retry", at) is None) == again


def test_a_proposal_whose_args_were_redacted_is_not_run():
    subject = proposal("http", args={"password": "[redacted]"})

    taken_up = runs.schedule(undo("a", "none", None), subject, BEGAN, POLICY.catalog)

    assert (taken_up.state, taken_up.reason) == ("review", "cannot_run")


@pytest.mark.parametrize("second_call", ["not made", "out", "timed out"])
def test_an_acceptance_that_comes_after_the_timeout_still_bars_a_repeat(second_call):
    tool, subject = POLICY.catalog.tool("inspected"), action("a", tool="inspected", **SAME)

    def judged(current, lease, answer):
        return attempts.judge_attempt(current, lease.attempt, answer, tool, POLICY.patience, BEGAN)

    first = attempts.start(undo("a"), subject, "reverse", tool, BEGAN)
    current = judged(first, first, READ)
    if second_call != "not made":
        current = second = attempts.start(current, subject, "reverse", tool, BEGAN)
    if second_call == "timed out":
        current = judged(current, second, READ)
    current = judged(current, first, Answer("accepted", ref="re_1"))
    assert status_polls.is_accepted(current) == (second_call != "out")
    if second_call == "out":
        current = judged(current, second, READ)
        assert current.state == "unknown"

    queued = current.replace(state="unknown")
    retry = verdict_on("a", "retry", "inspected", queued, at=BEGAN + 25 * HOUR)
    assert (current.ref, retry.ruling.reason) == ("re_1", "key_expired")
