from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amends import compare
from amends.domain.values.exact_json import loads

MOVED = {"prior_state": {"slot": "19:00", "seats": 2}, "new_state": {"slot": "20:00", "seats": 4}}
UNDONE = {"undone": True, "changed": []}
IN_EFFECT = {"undone": False, "changed": []}


def changed(*fields):
    return {"undone": False, "changed": list(fields)}


def test_a_target_as_the_action_left_it_is_neither_undone_nor_changed():
    assert compare(MOVED, {"slot": "20:00", "seats": 4, "note": "added later"}) == IN_EFFECT


def test_a_target_that_is_back_at_its_prior_state_is_undone():
    assert compare(MOVED, {"slot": "19:00", "seats": 2, "note": "added later"}) == UNDONE


def test_a_write_that_changed_nothing_is_undone_unless_the_target_says_otherwise():
    action = {"prior_state": {"price": 5, "dish": "soup"}, "new_state": loads('{"price": 5.0}')}

    assert compare(action, {"price": 5, "dish": "soup"}) == UNDONE
    assert compare(action, {"price": 6, "dish": "soup"}) == changed("price")


@pytest.mark.parametrize("hidden", ["[redacted]", {"pin": "[redacted]"}])
def test_states_that_look_alike_since_they_are_redacted_prove_nothing(hidden):
    state = {"login": hidden}

    assert compare({"prior_state": state, "new_state": state}, state) == changed("login")


def test_a_field_that_someone_edited_is_named():
    assert compare(MOVED, {"slot": "21:00", "seats": 4}) == changed("slot")


def test_a_target_that_is_half_way_back_is_changed_and_not_undone():
    assert compare(MOVED, {"slot": "19:00", "seats": 4}) == changed("slot")


def test_a_field_that_only_the_prior_state_names_is_taken_as_left_alone():
    action = MOVED | {"new_state": {"slot": "20:00"}}

    assert compare(action, {"slot": "20:00", "seats": 2}) == IN_EFFECT
    assert compare(action, {"slot": "20:00", "seats": 6}) == changed("seats")
    assert compare(action, {"slot": "19:00", "seats": 2}) == UNDONE


def test_a_target_that_is_gone_is_undone_only_if_the_action_made_it():
    made = {"prior_state": {"slot": None}, "new_state": {"slot": "20:00"}}

    assert compare(made, None) == UNDONE
    assert compare(MOVED, None) == changed("seats", "slot")


def test_a_field_that_was_not_looked_at_is_not_taken_for_null():
    made = {"prior_state": {"slot": None}, "new_state": {"slot": "20:00"}}

    assert compare(made, {}) == changed("slot")


@pytest.mark.parametrize(
    ("prior", "new"),
    [
        (None, None),
        ({}, {}),
        ({"slot": "19:00"}, None),
        (None, {"slot": "20:00"}),
        ({"slot": "19:00"}, {"slot": "20:00", "seats": 4}),
        ("19:00", "20:00"),
    ],
)
@pytest.mark.parametrize("current", [None, {}, {"slot": "19:00"}, {"slot": "19:00", "seats": None}])
def test_nothing_is_undone_without_evidence(prior, new, current):
    assert compare({"prior_state": prior, "new_state": new}, current)["undone"] is False


@pytest.mark.parametrize(
    ("recorded", "value", "same"),
    [
        ("1.50", 1.5, True),
        ("2", 2.0, True),
        ("84.10", Decimal("84.1"), True),
        ('"84.10"', Decimal("84.10"), True),
        ('{"a": 1, "b": [2]}', {"b": (2,), "a": 1}, True),
        ('"2026-11-05T14:00:00Z"', datetime(2026, 11, 5, 14, tzinfo=UTC), True),
        ("1", True, False),
        ("1", "1", False),
        ("null", float("nan"), False),
        ("[1, 2]", [2, 1], False),
    ],
)
def test_values_are_compared_by_their_meaning_as_json(recorded, value, same):
    action = {"prior_state": {"field": loads(recorded)}, "new_state": {"field": "written"}}

    assert compare(action, {"field": value})["undone"] is same


states = st.dictionaries(st.sampled_from("abc"), st.sampled_from([None, 0, 1, False, "x"]))


@given(states, states)
def test_what_the_action_left_is_undone_only_if_it_changed_nothing(prior, new):
    changed_nothing = new and all(f in prior and prior[f] is new[f] for f in new)

    found = compare({"prior_state": prior, "new_state": new}, prior | new)

    assert found == (UNDONE if changed_nothing else IN_EFFECT)
