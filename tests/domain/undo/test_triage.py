from datetime import timedelta

import pytest

from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.undo import attempts
from amends.domain.undo.decisions import Undos
from amends.domain.undo.order import waits_to_drop
from amends.domain.undo.promises import promise_of_action
from amends.domain.undo.rulings import Policy
from amends.domain.undo.triage import request_undo, rule_on
from support.samples import BY_A_PERSON, BY_AN_AGENT, CATALOG, action, after, key, undo

TOOLS = CATALOG.format(url="http://provider") + '[tools.consent]\nclass = 1\nundo_by = "person"'
POLICY = Policy(Catalog.parse(TOOLS), timedelta(minutes=15))
NOW = BY_A_PERSON.at


def rulings(actions, undos, now=NOW, dependants=None):
    asked = [each.key for each in undos if each.state == "requested"]
    found = rule_on(asked, RelatedActions(actions, dependants), Undos(undos), POLICY, now)
    return {each.action_id: ruling for each, ruling in found.items()}


def verdict(actions, *others, request=BY_A_PERSON, now=NOW):
    ruling = rulings(actions, [undo("a", request=request), *others], now)["a"]
    return f"{ruling.step}: {ruling.reason}" if ruling.reason else ruling.step


# The condition of each row of the decision table, from the top. An action that meets the conditions
# of one row and of all later rows must be decided by that row.
ROWS = [
    ("wait: uncertain", {"status": "started"}),
    ("record: nothing_to_undo", {"status": "failed"}),
    ("review: conflict", {"conflicts": ("args",)}),
    ("refuse: expired", {"window_until": after(60)}),
    ("review: superseded", {"target": "taken"}),
    ("review: observed", {"observed_by": ("kitchen",)}),
    ("review: past_pivot", {"call_id": "sealed"}),
    ("review: needs_approval", {"reversibility": "irreversible"}),
    ("review: no_compensator", {"tool": "print_ticket"}),
    ("reverse", {}),
]
AROUND = [action("later", 9, target="taken"), action("pivot", 9, call_id="sealed", pivot=True)]


@pytest.mark.parametrize("row", range(len(ROWS)), ids=[name for name, _ in ROWS])
def test_the_first_row_that_fits_decides(row):
    traits = {name: value for _, each in reversed(ROWS[row:]) for name, value in each.items()}

    assert verdict([action("a", **traits), *AROUND]) == ROWS[row][0]


def test_a_cancel_in_doubt_is_not_followed_by_a_refund():
    tool = POLICY.catalog.tool("pay")
    held = attempts.start(undo("a"), action("a", status="held"), "cancel", tool, NOW)
    lost = attempts.Answer("unknown")
    in_doubt = attempts.judge_attempt(held, held.attempt, lost, tool, POLICY.patience, NOW)

    [ruling] = rule_on(
        [key("a")], RelatedActions([action("a")]), Undos([in_doubt]), POLICY, NOW
    ).values()

    assert (ruling.calls_provider, ruling.state) == (False, "unknown")


def test_a_held_action_is_cancelled_whatever_its_class_unless_it_was_seen():
    held = {"tool": "sms", "class_": 4, "status": "held", "target": "taken"}

    assert verdict([action("a", **held), *AROUND]) == "cancel"
    assert verdict([action("a", **held, observed_by=("guest",))]) == "review: observed"


def test_asking_for_a_review_beats_every_other_row():
    review = BY_A_PERSON.model_copy(update={"review": True})

    assert verdict([action("a", status="started")], request=review) == "review: asked"


def test_the_timeout_ends_the_wait_for_a_missing_or_unfinished_action():
    late = NOW + POLICY.patience

    assert verdict([]) == "wait"
    assert verdict([], now=late) == "review: not_found"
    assert verdict([action("a", status="started")], now=late) == "review: uncertain"


def test_an_agent_may_not_undo_another_calls_action_or_a_persons_tool():
    of_its_call = BY_AN_AGENT.model_copy(update={"call_id": "mine"})

    assert verdict([action("a", call_id="mine")], request=of_its_call) == "reverse"
    assert verdict([action("a", call_id="theirs")], request=of_its_call) == "refuse: not_allowed"
    assert verdict([action("a", tool="consent")], request=BY_AN_AGENT) == "refuse: not_allowed"


def test_a_window_that_ends_while_the_undo_waits_does_not_refuse_it():
    in_time = action("a", window_until=NOW + timedelta(seconds=1))

    assert verdict([in_time], now=NOW + timedelta(days=1)) == "reverse"


def test_an_unclassified_action_or_one_whose_class_was_raised_since_needs_approval():
    assert verdict([action("a", class_=None, reversibility=None)]) == "review: needs_approval"
    assert verdict([action("a", tool="sms", class_=1)]) == "review: needs_approval"


@pytest.mark.parametrize(
    ("later", "its_undo", "expected"),
    [
        ({}, "none", "review: superseded"),
        ({}, "kept", "review: superseded"),
        ({}, "review", "review: superseded"),
        ({}, "reversed", "reverse"),
        ({}, "requested", "reverse"),
        ({"status": "failed"}, "none", "reverse"),
        ({"class_": 0}, "none", "reverse"),
        ({"tenant_id": "other"}, "none", "reverse"),
        ({"new_state": {"owner": 2}}, "none", "reverse"),
        ({"new_state": {"slot": 2, "owner": 2}}, "none", "review: superseded"),
        ({"target": None, "supersedes": "a"}, "none", "review: superseded"),
    ],
)
def test_a_later_action_supersedes_only_if_it_is_in_effect_and_overlaps(later, its_undo, expected):
    actions = [
        action("a", target="t", new_state={"slot": 1}),
        action("b", 1, **{"target": "t"} | later),
    ]

    assert verdict(actions, undo("b", its_undo)) == expected


def test_one_that_goes_to_a_person_supersedes_all_before_it_on_its_target():
    actions = [action(name, n, target="t") for n, name in enumerate("abd")]
    actions.append(action("c", 1.5, target="t", observed_by=("guest",)))

    found = rulings(actions, [undo(name) for name in "abcd"])

    reasons = {name: ruling.reason for name, ruling in found.items()}
    assert reasons == {"a": "superseded", "b": "superseded", "c": "observed", "d": None}


def test_a_failure_from_before_the_request_supersedes_and_one_within_it_is_waited_for():
    actions = [action("a", target="t"), action("b", 1, target="t")]
    before = undo("b", "failed", request=BY_AN_AGENT, at=after(5))

    assert verdict(actions, before) == "review: superseded"
    assert rulings(actions, [undo("a"), undo("b", "failed")])["a"].waits_for == {key("b")}


def test_an_undo_waits_for_its_calls_later_steps_and_its_dependants_at_any_depth():
    actions = [action("a", call_id="c"), action("sent", 1, call_id="c", tool="sms", class_=4)]
    actions += [action("next", 2, call_id="c"), action("read", 3, class_=0), action("far", 4)]
    dependants = {key("a"): [key("read")], key("read"): [key("far"), key("a")]}

    found = rulings(actions, [undo(name) for name in ("a", "sent", "next", "far")], NOW, dependants)

    assert found["a"].waits_for == {key("next"), key("far")}


@pytest.mark.parametrize(
    ("duplicate", "expected"),
    [
        ({"observed_by": ("guest",)}, "review: observed"),
        ({"call_id": "sealed"}, "review: past_pivot"),
        ({"target": "taken"}, "review: superseded"),
        ({"window_until": after(5)}, "refuse: expired"),
        ({"status": "held"}, "reverse"),
    ],
)
def test_what_applies_to_a_duplicate_applies_to_the_action(duplicate, expected):
    actions = [
        action("a", 1, external_ref="p"),
        action("b", external_ref="p", **duplicate),
        *AROUND,
    ]

    assert verdict(actions) == expected


def test_an_undo_waits_for_its_duplicates_dependants():
    actions = [action("first", external_ref="p"), action("x", 1), action("a", 2, external_ref="p")]

    found = rulings(actions, [undo("a"), undo("x")], NOW, {key("first"): [key("x")]})

    assert found["a"].waits_for == {key("x")}


@pytest.mark.parametrize(
    ("fields", "current", "promise"),
    [
        ({"window_until": after(7200)}, "none", "can be undone until 2026-03-02 14:00:00 UTC"),
        (
            {"window_until": after(60)},
            "none",
            "cannot be undone: the window ended at 2026-03-02 12:01:00 UTC",
        ),
        ({"status": "held"}, "none", "can be cancelled"),
        ({"call_id": "sealed"}, "none", "cannot be undone"),
        ({"target": "taken"}, "none", "can be undone only if a person decides so"),
        ({}, "failed", "can be undone only if a person decides so"),
        ({}, "unknown", "may or may not have been undone; a person has to check"),
        ({}, "reversed", "was reversed"),
    ],
)
def test_a_promise_says_what_the_table_would_rule(fields, current, promise):
    related, undos = RelatedActions([action("a", **fields), *AROUND]), Undos([undo("a", current)])

    assert promise_of_action(key("a"), related, undos, POLICY, NOW).words == promise


def test_a_cycle_of_waits_is_broken_at_its_newest_action():
    waits = {"old": {"mid"}, "mid": {"new"}, "new": {"old", "free"}, "outside": {"old"}}
    age = ["old", "mid", "new", "outside", "free"].index

    assert list(waits_to_drop(waits, age)) == [("new", "old")]


@pytest.mark.parametrize(
    ("its_undo", "expected"),
    [
        (undo("b", "reversed", at=after(5)), "record: same_effect"),
        (undo("b", "reversed", at=after(-5)), "review: conflict"),
        (undo("b", "cancelled", rested_on="held"), "reverse"),
        (undo("b", "kept"), "review: same_effect"),
        (undo("b", "unknown", request=None), "review: same_effect"),
        (undo("b", "none"), "reverse"),
    ],
)
def test_an_action_shares_the_fate_of_the_same_effect_under_another_id(its_undo, expected):
    same = {"idempotency_key": "k", "args": {"cents": 5}, "target": "t"}

    assert verdict([action("a", **same), action("b", 1, **same)], its_undo) == expected


@pytest.mark.parametrize(
    ("current", "by_person", "by_agent"),
    [
        (undo("a", "none"), True, True),
        (undo("a", "orphaned"), True, False),
        (undo("a", "orphaned", at=NOW + timedelta(seconds=1)), True, True),
        (undo("a", "refused", reason="not_allowed"), True, False),
        (undo("a", "refused", reason="expired"), False, False),
        *(
            (undo("a", s), False, False)
            for s in ("running", "review", "failed", "reversed", "kept")
        ),
    ],
)
def test_a_request_is_accepted_only_if_the_action_is_not_being_handled_already(
    current, by_person, by_agent
):
    assert (request_undo(current, BY_A_PERSON) is not None) == by_person
    assert (request_undo(current, BY_AN_AGENT) is not None) == by_agent


def test_a_kept_action_can_be_requested_only_by_a_person_who_saw_that_it_was_kept():
    kept = undo("a", "kept", seq=4)

    assert request_undo(kept, BY_A_PERSON, named_at_seq=4).state == "requested"
    assert request_undo(kept, BY_A_PERSON, named_at_seq=1) is None
