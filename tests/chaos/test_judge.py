"""Each check can fail: a test changes one fact of a good run, and the check names the action."""

from collections import Counter

import pytest

from chaos import judge, report
from chaos.agents import Events
from chaos.bank import KEYED, KEYLESS, PROBE, Bank
from chaos.run import Outcome, Recovery


@pytest.fixture
def case():
    states = {
        "plain": "none",
        "refunded": "reversed",
        "child": "orphaned",
        "grandchild": "orphaned",
        "doubted": "unknown",
        "child of doubted": "none",
        "refused": "failed",
    }
    requests = {"refunded", "doubted", "refused"}
    return judge.Evidence(
        sent=Events({*states, "never acknowledged"}, set(requests), {"rubbish"}),
        acknowledged=Events(set(states), set(requests), {"rubbish"}),
        causes={"child": "refunded", "grandchild": "child", "child of doubted": "doubted"},
        refunds={"refunded": [10.0], "doubted": [10.0]},
        states=states,
        called_running=dict.fromkeys(requests, 9.0),
        called_undone={"refunded": 11.0},
        rejects={"rubbish"},
    )


def broken(case):
    return {judge.CHECKS[title]: names for title, names in judge.violations(case).items() if names}


def test_a_sound_run_breaks_nothing(case):
    assert broken(case) == {}


def test_an_action_a_request_or_a_reject_that_is_missing_is_lost(case):
    del case.states["plain"]
    case.states["refused"] = "none"
    case.rejects.clear()

    assert broken(case) == {judge.lost: ["plain", "refused", "rubbish"]}


def test_a_second_refund_is_found_though_the_ledger_knows_of_one(case):
    case.refunds["refunded"].append(12.0)

    assert broken(case) == {judge.undone_twice: ["refunded"]}


def test_undone_is_false_without_a_refund(case):
    case.states["refused"] = "reversed"

    assert broken(case) == {judge.falsely_undone: ["refused"]}


def test_undone_is_false_if_it_was_said_before_the_refund_or_taken_back_later(case):
    case.called_undone |= {"refunded": 9.0, "refused": 9.0}

    assert broken(case) == {judge.falsely_undone: ["refunded", "refused"]}


def test_an_orphan_is_missed_at_any_depth(case):
    case.states["grandchild"] = "none"

    assert broken(case) == {judge.missed_orphans: ["grandchild"]}


@pytest.mark.parametrize(
    ("name", "state", "check"),
    [
        ("plain", "orphaned", judge.false_orphans),
        ("doubted", "failed", judge.unrecorded_refunds),
        ("refused", "requested", judge.unfinished),
    ],
)
def test_other_states_that_the_facts_do_not_bear_out_are_found(case, name, state, check):
    case.states[name] = state

    assert broken(case) == {check: [name]}


def test_a_call_before_its_record_is_found(case):
    case.called_running["refunded"] = 10.5
    del case.called_running["doubted"]

    assert broken(case) == {judge.unrecorded_refunds: ["doubted", "refunded"]}


def test_a_refund_that_nobody_asked_for_is_found(case):
    case.sent.requests.remove("refunded")

    assert broken(case) == {judge.unasked_refunds: ["refunded"]}


@pytest.mark.parametrize(
    ("tool", "keys", "refunds"), [(KEYED, "kk", 1), (KEYED, "kl", 2), (KEYLESS, "kk", 2)]
)
def test_the_bank_refunds_again_unless_a_key_stops_it(tool, keys, refunds):
    bank = Bank(seed=1)
    for key in keys:
        bank.answer("/undo", {"key": key, "action": {"action_id": PROBE, "tool": tool}})
    bank.close()

    assert len(bank.refunds[PROBE]) == refunds


def test_a_run_fails_by_a_violation_and_by_falling_short():
    figures = Counter(dict.fromkeys(report.MUST_HAPPEN, 1))
    outcome = Outcome([Recovery("any", 1.0)], figures=figures, events=10)
    assert report.failures(outcome, faults=1, events=10) == []

    outcome.violations["Missed orphans"] = ["child"]
    del figures["Orphans"]

    assert report.failures(outcome, faults=2, events=11) == [
        "Missed orphans: 1, such as child",
        "Only 1 of 2 faults struck.",
        "Only 10 of 11 events were acknowledged.",
        "Orphans: none.",
    ]
