from itertools import product
from string import ascii_uppercase

import pytest

from amends.compensators.providers.stripe_amounts import in_major_units
from amends.domain.catalog.findings import STRIPE_DIFFERS, Usage, find_gaps
from amends.domain.catalog.model import Catalog
from amends.domain.values.money import minor_digits, parse_amount

MINOR = {"class": 3, "undo": "stripe", "amount_unit": "minor"}


@pytest.mark.parametrize(
    ("entry", "usage", "expected"),
    [
        ({"class": 0}, Usage(), []),
        ({"class": 2, "undo": "a:b"}, Usage(), []),
        ({"class": 2}, Usage(), ["problem no_compensator"]),
        ({"class": 0}, Usage(1, class_=3), ["problem no_compensator"]),
        ({"class": 5}, Usage(), ["note no_compensator"]),
        ({"class": 3, "undoes": "{args.id}"}, Usage(), ["note no_compensator"]),
        ({"class": 4, "reversibility": "irreversible"}, Usage(), ["note no_compensator"]),
        ({"class": 4, "undo": "a:b"}, Usage(), ["problem no_correction"]),
        ({"class": 4, "undo": "a:b", "correction": "Sorry."}, Usage(), []),
        ({"class": 0}, Usage(2, unclassified=2), ["note unclassified"]),
        (MINOR, Usage(currencies=frozenset({"JPY", "USD"})), []),
        (MINOR, Usage(currencies=frozenset({"ISK", "USD"})), ["problem wrong_unit"]),
        (MINOR | {"currency": "ugx"}, Usage(), ["problem wrong_unit"]),
        (MINOR | {"amount_unit": "major"}, Usage(currencies=frozenset({"ISK"})), []),
    ],
)
def test_a_gap_is_a_problem_unless_it_is_meant_or_past_mending(entry, usage, expected):
    found = find_gaps(Catalog.model_validate({"tools": {"t": entry}}), {"t": usage})

    assert [f"{each['level']} {each['kind']}" for each in found] == expected


def test_the_odd_currencies_are_those_that_the_stripe_compensator_counts_otherwise():
    codes = map("".join, product(ascii_uppercase, repeat=3))

    odd = {c for c in codes if in_major_units(1, c.lower()) != parse_amount(1, -minor_digits(c))}

    assert odd == STRIPE_DIFFERS
