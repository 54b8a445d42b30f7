"""Each mistake fails the cases that are about it, and no other."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

import amends
from amends.testing import CASES, Disproved, NotProven, prove


def reads_the_key_and_drops_it(till):
    till.refund = lambda undo: undo.key and till.pay_back("p1", 2500, key=None)
    return till.subject()


def restores_the_wrong_value(till):
    till.refund = lambda undo: till.pay_back("p1", 250, undo.key)
    return till.subject()


def overwrites_a_later_edit(till):
    till.inspect = lambda action: {"undone": till.charged["p1"] <= 0}
    return till.subject()


def returns_success_on_errors(till):
    def refund(undo):
        with suppress(ConnectionError):
            till.pay_back("p1", 2500, undo.key)

    till.refund = refund
    return till.subject()


def has_no_inspect(till):
    def refund(undo):
        if till.charged["p1"] not in (0, 2500):
            raise amends.Superseded("cents")
        till.pay_back("p1", 2500, undo.key)

    till.refund = refund
    return till.subject({"inspect": None})


def misreports_its_window_and_who_saw_it(till):
    next_year = datetime.now(UTC) + timedelta(days=365)
    return till.subject(
        act=lambda: till.charge() | {"tenant_id": "harbour", "window_until": next_year},
        observe=lambda event: {
            "type": "action.updated",
            "action_id": event["action_id"],
            "observed_by": "the guest",
        },
    )


@pytest.mark.parametrize(
    ("broken", "disproved", "not_proven"),
    [
        (reads_the_key_and_drops_it, ["kill_in_the_middle", "undo_twice"], []),
        (restores_the_wrong_value, ["round_trip"], ["kill_in_the_middle", "undo_twice"]),
        (overwrites_a_later_edit, ["undo_after_edit"], []),
        (returns_success_on_errors, ["compensation_failure"], []),
        (has_no_inspect, ["success_without_effect"], []),
        (misreports_its_window_and_who_saw_it, ["window_expiry", "observation"], []),
    ],
)
def test_a_mistake_fails_exactly_its_own_cases(new_till, broken, disproved, not_proven):
    verdicts = {Disproved: [], NotProven: []}

    for case in CASES:
        try:
            prove(broken(new_till()), case)
        except (Disproved, NotProven) as verdict:
            verdicts[type(verdict)].append(case)

    assert verdicts == {Disproved: disproved, NotProven: not_proven}


def test_a_failure_names_the_case_what_was_seen_and_how_to_mend_it(till):
    till.refund = lambda undo: till.pay_back("p1", 2500, f"{undo.key}-{undo.attempt}")

    with pytest.raises(Disproved) as raised:
        prove(till.subject({"inspect": None}), "kill_in_the_middle")

    title, seen, mend = str(raised.value).splitlines()
    assert title == "kill_in_the_middle of charge failed."
    assert seen.endswith("the effect happened again: state['p1'] is -2500, not absent.")
    assert mend.startswith("Mend: Pass `undo.key`")


def test_a_catalog_that_wrongly_states_idempotent_is_found_out(till):
    till.refund = lambda undo: till.pay_back("p1", 2500, key=None)

    with pytest.raises(Disproved, match="the effect happened again"):
        prove(till.subject({"idempotent": "true", "inspect": None}), "kill_in_the_middle")


def test_a_tool_with_no_ref_is_refunded_twice_when_it_is_reported_twice(till):
    with pytest.raises(Disproved, match="Give the tool a `ref`"):
        prove(till.subject({"ref": None, "inspect": None}), "undo_twice")


def test_a_compensator_that_fails_on_a_repeat_leaves_a_killed_undo_unknown(till):
    def refund(undo):
        if not till.charged["p1"]:
            raise amends.Failed("already refunded")
        till.pay_back("p1", 2500, undo.key)

    till.refund = refund
    with pytest.raises(Disproved, match="happened once, but the new worker's undo ended `unknown"):
        prove(till.subject({"inspect": None}), "kill_in_the_middle")


def test_an_inspect_that_always_says_undone_fails_the_round_trip(till):
    till.inspect = lambda action: {"undone": True}

    with pytest.raises(Disproved, match=r"ended `reversed`.*state\['p1'\] is 2500"):
        prove(till.subject(), "round_trip")


def test_a_compensator_that_undoes_too_much_fails_the_round_trip(till):
    till.refund = lambda undo: till.charged.update(p1=0, earlier=0)

    with pytest.raises(Disproved, match=r"state\['earlier'\] is absent, not 900"):
        prove(till.subject(), "round_trip")


def test_a_compensator_that_works_and_returns_something_else_fails_the_round_trip(till):
    till.refund = lambda undo: till.pay_back("p1", 2500, undo.key) or {"status": "ok"}

    with pytest.raises(Disproved, match="back as it was, but the undo ended `unknown"):
        prove(till.subject({"inspect": None}), "round_trip")


def test_a_write_that_the_catalog_calls_a_read_fails_the_round_trip(till):
    with pytest.raises(Disproved, match="closed it as `recorded"):
        prove(till.subject({"class": "0"}), "round_trip")


def test_a_compensator_that_skips_an_edited_target_and_reports_success_fails(till):
    till.refund = lambda undo: None

    with pytest.raises(Disproved, match="The edit was kept, but the undo ended `reversed`"):
        prove(till.subject({"inspect": None}), "undo_after_edit")


def test_success_on_errors_fails_without_an_inspect_too(till):
    returns_success_on_errors(till)

    with pytest.raises(Disproved, match="The provider failed, and the undo ended `reversed`"):
        prove(till.subject({"inspect": None}), "compensation_failure")


def test_a_compensator_may_not_say_failed_after_doing_half_of_its_work(till):
    def refund(undo):
        till.charged["p1"] = 1250
        raise amends.Failed("the second half was declined")

    till.refund = refund
    with pytest.raises(Disproved, match="but it changed something"):
        prove(till.subject({"inspect": None}), "compensation_failure")
