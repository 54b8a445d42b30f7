import random
from collections import Counter

import pytest

from amends.domain.versions.argument_values import SampledCall
from amends.domain.versions.evidence import Cohort
from amends.domain.versions.findings import Behaviour, find_differences

DAY = 86_400


def found(old_args, new_args, new_starts=0, old_every=10):
    """Return what differs between 300 calls of each version."""
    dice = random.Random(1)
    sample = [
        SampledCall(is_new, second, [{"args": args(dice, second)}])
        for is_new, args, seconds in (
            (False, old_args, range(0, 300 * old_every, old_every)),
            (True, new_args, range(new_starts, new_starts + 3000, 10)),
        )
        for second in seconds
    ]
    behaviour = Behaviour(Counter(call.cohort for call in sample), {}, {"book": sample})
    return [each.phrase.removeprefix("that use book have ") for each in find_differences(behaviour)]


@pytest.mark.parametrize(
    ("old", "new", "condition"),
    [
        (lambda d, _: {"n": d.choice([18, 19])}, lambda d, _: {"n": d.choice([6, 7])}, "args.n<18"),
        (lambda *_: {"a": [{"b": "x"}]}, lambda *_: {"a": [{"b": "y z"}]}, 'args.a.b="y z"'),
        (lambda *_: {"room": "blue"}, lambda d, _: {"room": f"r{d.random()}"}, "args.room!=blue"),
        (lambda d, _: {"to": f"g{d.random()}"}, lambda *_: {}, "args.to=null"),
        (lambda *_: {}, lambda d, _: {"to": f"g{d.random()}"}, "args.to!=null"),
        (lambda *_: {"to": "x"}, lambda *_: {"to": "null"}, 'args.to="null"'),
        (
            lambda d, _: {"at": f"2026-0{d.randint(1, 9)}-{d.randint(10, 28)}T19:00:00Z"},
            lambda d, _: {"at": f"2026-0{d.randint(1, 9)}-{d.randint(10, 28)}T20:00:00Z"},
            "the time of day in args.at>=20:00",
        ),
    ],
)
def test_a_shift_of_values_is_found_with_the_condition_that_shows_it(old, new, condition):
    assert found(old, new) == [condition]


def test_what_moves_on_with_time_is_no_finding():
    def args(dice, second):
        day, clock = 10 + second // DAY, f"{second // 3600 % 24:02}:{second // 60 % 60:02}"
        return {"order": 5000 + second, "day": f"2026-03-{day}", "sent": f"2026-03-{day}T{clock}"}

    assert found(args, args, new_starts=3000) == found(args, args, new_starts=DAY + 3000) == []
    assert found(args, args, new_starts=5 * DAY + 1900, old_every=1000) == []


def test_one_stray_text_hides_no_shift_of_numbers():
    def new(dice, second):
        return {"n": dice.randint(1000, 9999) if second else "many"}

    assert found(lambda dice, _: {"n": dice.randint(1, 999)}, new)


def test_another_way_to_write_a_number_is_no_finding():
    assert found(lambda *_: {"sum": 25}, lambda *_: {"sum": "25.00"}) == []


def test_a_renamed_tool_that_fails_as_often_is_only_different():
    old, new = Cohort(False, 0), Cohort(True, 0)
    deeds = {("failed", None): {old: 100, new: 100}, ("use", None): {old: 1000, new: 1000}}
    for tool, cohort in (("book", old), ("reserve", new)):
        deeds |= {("use", tool): {cohort: 1000}, ("failed", tool): {cohort: 100}}

    differences = find_differences(Behaviour({old: 1000, new: 1000}, deeds, {}))

    assert {(each.outcome, each.tool) for each in differences} == {
        ("different", "book"),
        ("different", "reserve"),
    }


@pytest.mark.parametrize(
    "args",
    [
        lambda d, second: {"invoice": d.choice([1_000, 50_000, 900_000]) + second},
        lambda _, second: {"batch": f"b-{second // 1000}"},
        lambda _, second: {"day": 20260310 + second // DAY},
    ],
)
def test_a_value_that_moved_on_under_the_old_version_too_is_no_finding(args):
    assert found(args, args, new_starts=3000) == found(args, args, new_starts=DAY + 3000) == []


def test_a_value_that_moves_on_is_still_compared_side_by_side():
    def args(ahead):
        return lambda _, second: {"batch": f"b-{second // 1000 + ahead}"}

    assert found(args(0), args(5))


def test_a_version_is_not_worse_than_one_that_is_frozen():
    before, frozen, new = Cohort(False, 0), Cohort(False, 9), Cohort(True, 9)
    deeds = {
        (deed, tool): dict.fromkeys((before, new), number)
        for deed, number in (("use", 1000), ("failed", 50))
        for tool in ("book", None)
    }

    differences = find_differences(Behaviour(dict.fromkeys((before, frozen, new), 1000), deeds, {}))

    assert [each.signal for each in differences] == ["use"]
