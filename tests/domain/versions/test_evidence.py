from math import comb, exp, log

import pytest

from amends.domain.versions.evidence import Blocks, Cohort

HOUR, DAY = 12, 288


def counts(*slots):
    """Each slot is its number, the new version's count and the old one's."""
    both = ((Cohort(is_new, s[0]), s[2 - is_new]) for s in slots for is_new in (True, False))
    return {cohort: number for cohort, number in both if number}


@pytest.mark.parametrize(("new", "old"), [(1, 1), (2, 30), (30, 2), (12, 12)])
@pytest.mark.parametrize(
    ("new_rate", "old_rate"), [(0.03, 0.03), (0.5, 0.5), (0.9, 0.9), (0.1, 0.4)]
)
def test_a_version_that_is_no_worse_wins_nothing_on_average(new, old, new_rate, old_rate):
    def chance(number, calls, rate):
        return comb(calls, number) * rate**number * (1 - rate) ** (calls - number)

    blocks = Blocks(counts((0, new, old)))

    expected = sum(
        chance(a, new, new_rate)
        * chance(b, old, old_rate)
        * exp(blocks.weigh(counts((0, a, b)))[0])
        for a in range(new + 1)
        for b in range(old + 1)
    )

    assert 0 < expected <= 1 + 1e-9


def test_a_version_that_takes_over_during_an_outage_is_not_blamed():
    blocks = Blocks(counts((0, 100, 9900), (1, 9900, 100)))

    evidence = blocks.weigh(counts((0, 1, 99), (1, 4950, 50)))

    assert evidence.log_e < 0
    assert evidence.new_rate == pytest.approx(evidence.old_rate)


def test_versions_that_never_met_are_compared_at_the_same_hour_of_the_day():
    blocks = Blocks(counts((0, 0, 5000), (12 * HOUR, 0, 5000), (DAY + 12 * HOUR, 5000, 0)))
    before = (0, 0, 50), (12 * HOUR, 0, 500)

    assert not blocks.ran_together
    assert blocks.weigh(counts(*before, (DAY + 12 * HOUR, 500, 0))).log_e < 0
    assert blocks.weigh(counts(*before, (DAY + 12 * HOUR, 1500, 0))).log_e > log(1e6)


@pytest.mark.parametrize(("new_slot", "is_proven"), [(0, True), (DAY, False)])
def test_a_small_rise_counts_only_if_the_versions_ran_together(new_slot, is_proven):
    blocks = Blocks(counts((0, 0, 100_000), (new_slot, 100_000, 0)))

    evidence = blocks.weigh(counts((0, 0, 3000), (new_slot, 4200, 0)))

    assert (evidence.log_e > log(1e6)) == is_proven


def test_calls_at_hours_that_the_old_version_never_worked_count_too():
    blocks = Blocks(counts((0, 100, 100), (12 * HOUR, 300, 0)))

    evidence = blocks.weigh(counts((0, 3, 3), (12 * HOUR, 297, 0)))

    assert not blocks.ran_together
    assert evidence.log_e > log(1e6)
    assert evidence[1:] == pytest.approx((0.75, 0.03))
