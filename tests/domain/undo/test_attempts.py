from datetime import timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amends.domain.catalog.model import Tool
from amends.domain.undo import attempts
from amends.domain.undo.attempts import Answer
from amends.domain.undo.decisions import UNDONE
from amends.domain.undo.entries import encode_entry, read_entry
from amends.domain.undo.undo_messages import bounce
from support.samples import NOON, action, undo

KEYED = Tool.model_validate({"class": 3})
KEYLESS = Tool.model_validate({"class": 3, "idempotent": False})
TIMEOUT = timedelta(minutes=1)


def judge(current, attempt, answer, tool=KEYED, now=NOON):
    return attempts.judge_attempt(current, attempt, answer, tool, TIMEOUT, now)


def play(kinds, tool=KEYED):
    """Make attempts for as long as the rules allow. Return the last decision and the attempts."""
    current, made, now = undo("a"), [], NOON
    for kind in kinds:
        current = attempts.start(current, action("a"), "reverse", tool, now)
        made.append(current.attempt)
        current = judge(current, current.attempt, Answer(kind), tool, now)
        if (current.state, current.attempt.phase) != ("running", "pausing"):
            break
        now = current.attempt.until
    return current, made


@pytest.mark.parametrize(
    ("kinds", "state", "calls"),
    [
        ("done", "reversed", 1),
        ("failed done", "reversed", 2),
        ("failed failed done", "failed", 2),
        ("unknown failed", "unknown", 2),
        ("failed unknown", "unknown", 2),
        ("busy busy failed busy done", "reversed", 5),
        ("superseded", "review", 1),
        ("unknown superseded", "unknown", 2),
        ("accepted done", "running", 1),
    ],
)
def test_answers_lead_to_an_honest_state(kinds, state, calls):
    current, made = play(kinds.split())

    assert (current.state, len(made)) == (state, calls)


def test_a_provider_that_stays_busy_fails_the_undo_at_the_timeout():
    assert [
        (d.state, d.reason) for d, _ in (play(["busy"] * 50), play(["unknown"] + ["busy"] * 50))
    ] == [
        ("failed", "busy"),
        ("unknown", "busy"),
    ]


@given(
    st.lists(st.sampled_from(["done", "failed", "unknown", "busy", "superseded"]), min_size=1),
    st.sampled_from([KEYED, KEYLESS]),
)
def test_no_run_of_answers_breaks_the_rules_of_money(kinds, tool):
    current, made = play(kinds, tool)
    answered = kinds[: len(made)]

    assert len({attempt.key for attempt in made}) == 1
    assert len([kind for kind in answered if kind != "busy"]) <= 2
    assert (current.state in UNDONE) == (answered[-1] == "done")
    assert not (current.state in ("failed", "review") and "unknown" in answered)
    assert tool.idempotent or "unknown" not in answered[:-1]


def test_a_late_success_settles_an_undo_that_was_given_up():
    current, made = play(["unknown", "unknown"])

    assert judge(current, made[0], Answer("done")).state == "reversed"
    assert judge(current, made[0], Answer("failed")) is None


def test_a_second_success_with_the_same_key_is_the_same_effect():
    current, made = play(["unknown", "done"])

    assert judge(current, made[0], Answer("done")) is None


def test_a_success_after_an_undo_elsewhere_goes_to_a_person_unless_the_refs_match():
    running = attempts.start(undo("a"), action("a"), "reverse", KEYED, NOON)
    elsewhere = running.next_decision("reported", "reversed", NOON, "reported", ref="re_1")

    assert judge(elsewhere, running.attempt, Answer("done", ref="re_1")) is None
    assert judge(elsewhere, running.attempt, Answer("done", ref="re_2")).reason == "undone_twice"


def test_a_success_does_not_overrule_a_report_that_the_undo_bounced():
    running = attempts.start(undo("a"), action("a"), "reverse", KEYED, NOON)
    bounced = bounce(running, "re_1", "", NOON)
    retried = attempts.start(bounced, action("a"), "reverse", KEYED, NOON)

    assert judge(bounced, running.attempt, Answer("done", ref="re_1")) is None
    assert judge(bounced, running.attempt, Answer("done")).state == "unknown"
    assert judge(retried, running.attempt, Answer("done")).reason == "undone_twice"


@pytest.mark.parametrize(
    ("kinds", "same_key"),
    [("failed failed", False), ("superseded", False), ("unknown failed", True)],
)
def test_a_key_is_replaced_only_when_it_surely_did_nothing(kinds, same_key):
    current, made = play(kinds.split())

    again = attempts.start(
        current.next_decision("retry", "requested", NOON), action("a"), "reverse", KEYED, NOON
    )

    assert (again.attempt.key == made[0].key) == same_key
    assert again.attempt.last - again.attempt.number == 1


def test_pauses_grow_and_differ_between_undos_and_never_undercut_retry_after():
    def pause(name, answer):
        running = attempts.start(undo(name), action(name), "reverse", KEYED, NOON)
        return (judge(running, running.attempt, answer).attempt.until - NOON).total_seconds()

    after_busy = [
        pause(f"a{n}", Answer("busy", retry_after=timedelta(seconds=8))) for n in range(50)
    ]
    _, made = play(["busy"] * 50)
    starts = [attempt.until for attempt in made]
    gaps = [later - earlier for earlier, later in pairwise(starts)]

    assert 8 <= min(after_busy) < 8.5 < 9.5 < max(after_busy) <= 10
    assert len({pause(f"a{n}", Answer("failed")) for n in range(50)}) > 40
    assert gaps[1] < gaps[2] < gaps[3] < gaps[4]
    assert starts[-1] - starts[0] > TIMEOUT - timedelta(seconds=1)


def test_a_decision_is_the_same_when_it_is_read_back():
    current, _ = play(["unknown", "busy"])

    assert read_entry(encode_entry(current)) == current
    assert current.replace(seq=99) == current.model_copy(update={"seq": 99}) != current


def test_the_key_is_shared_by_one_effect_and_by_no_other():
    def key_of(name, verb="reverse", **fields):
        fields = {"idempotency_key": "k", "args": {"cents": 1}} | fields
        return attempts.idempotency_key(action(name, **fields), verb, 1)

    others = [key_of("a", "cancel"), key_of("a", args={"cents": 2}), key_of("a", tenant_id="x")]
    assert key_of("a") == key_of("b")
    assert len({key_of("a"), *others}) == 4
