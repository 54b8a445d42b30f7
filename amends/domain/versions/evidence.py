"""The evidence that more calls of a new version have some trait, as an e-value.

An e-value is the capital of a gambler who starts with 1 and bets on a difference. If there is none,
the chance that it ever reaches 100 is at most 1%, however often someone looks.

Calls are compared in blocks of similar times. Given how many calls of a block have the trait, the
number that belong to the new version is hypergeometric if the versions are equal, whatever the
trait's rate at that time. A hypergeometric count is a sum of independent coin flips, and the bet is
that those coins are biased. So no rate has to be estimated, and the rate may drift freely.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import exp, log, log1p
from typing import NamedTuple

SLOT_SECONDS = 300
# Calls from different times differ for other reasons too. Between them, only odds that are more
# than this many times as high count as evidence.
APART_MARGIN = 1.5

_BIASES = (1.25, 1.5, 2, 3, 5, 10, 100)  # The capital is spread evenly over bets on these odds.
_SLOTS_AN_HOUR = 3600 // SLOT_SECONDS
_Pairing = tuple[Callable[[int], int], float]  # A slot's block, and that block's margin.
_SAME_SLOT: _Pairing = lambda slot: slot, 1
_SAME_HOUR: _Pairing = lambda slot: slot // _SLOTS_AN_HOUR % 24, APART_MARGIN  # On any day.
_ANY_TIME: _Pairing = lambda slot: 0, APART_MARGIN


class Cohort(NamedTuple):
    """The calls of one version that began in one slot of time."""

    is_new: bool
    slot: int  # Since the epoch.


Counts = Mapping[Cohort, int]


class Evidence(NamedTuple):
    log_e: float  # The natural logarithm of the e-value.
    new_rate: float
    old_rate: float  # At the times of the new version's calls.


class _Block(NamedTuple):
    new: int
    old: int
    margin: float


class Blocks:
    """The calls of two versions, paired by time."""

    def __init__(self, calls: Counts, only_together: bool = False) -> None:
        self._paired = _Table(calls, [_SAME_SLOT] if only_together else [_SAME_SLOT, _SAME_HOUR])
        rest = {c: n for c, n in calls.items() if not (c.is_new and c in self._paired.block_of)}
        # These tables share old calls, so their e-values may be averaged but not multiplied.
        tables = self._paired, _Table(rest, [] if only_together else [_ANY_TIME])
        self._tables = [table for table in tables if table.blocks]
        self._new_calls = sum(block.new for table in self._tables for block in table.blocks)

    @property
    def ran_together(self) -> bool:
        """Whether the old version was taking calls during most of the new version's."""
        together = sum(block.new for block in self._paired.blocks if block.margin == 1)
        return 2 * together > self._new_calls

    def weigh(self, with_trait: Counts) -> Evidence:
        """Weigh the evidence that the trait is more common in the new version."""
        if not self._tables:
            return Evidence(0, 0, 0)
        logs, new, old = zip(*(table.weigh(with_trait) for table in self._tables), strict=True)
        return Evidence(_log_mean(logs), sum(new) / self._new_calls, sum(old) / self._new_calls)


class _Table:
    """Puts each call in a block by the first pairing that gives it a call of the other version."""

    def __init__(self, calls: Counts, pairings: Sequence[_Pairing]) -> None:
        self.blocks: list[_Block] = []
        self.block_of: dict[Cohort, int] = {}
        for key, margin in pairings:
            groups = defaultdict(list)
            for cohort in calls.keys() - self.block_of:
                groups[key(cohort.slot)].append(cohort)
            for cohorts in groups.values():
                new = sum(calls[cohort] for cohort in cohorts if cohort.is_new)
                old = sum(calls[cohort] for cohort in cohorts) - new
                if new and old:
                    self.block_of |= dict.fromkeys(cohorts, len(self.blocks))
                    self.blocks.append(_Block(new, old, margin))

    def weigh(self, with_trait: Counts) -> tuple[float, int, float]:
        """Return the log e-value, and the new calls with the trait: real, and at the old rate."""
        found: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])
        for cohort, number in with_trait.items():
            if (index := self.block_of.get(cohort)) is not None:
                found[index][cohort.is_new] += number

        flips: Counter[tuple[float, float]] = Counter()  # By margin and the chance of heads.
        heads: Counter[float] = Counter()  # By margin.
        new_count, old_count = 0, 0.0
        for index, (in_old, in_new) in found.items():
            new, old, margin = self.blocks[index]
            new_count, old_count = new_count + in_new, old_count + in_old * new / old
            total = in_new + in_old
            fewest, most = max(0, total - old), min(new, total)
            if most > fewest:
                expected = total * new / (new + old)
                flips[margin, (expected - fewest) / (most - fewest)] += most - fewest
                heads[margin] += in_new - fewest
        return _log_mean([_log_gain(bias, flips, heads) for bias in _BIASES]), new_count, old_count


def _log_mean(logs: Sequence[float]) -> float:
    best = max(logs)
    return best + log(sum(exp(each - best) for each in logs) / len(logs))


def _log_gain(
    bias: float, flips: Mapping[tuple[float, float], int], heads: Mapping[float, int]
) -> float:
    """Return the log likelihood of the flips if their odds are `bias` times the fair ones, over
    that if they are `margin` times the fair ones. A bias within the margin bets nothing."""
    gain = sum(number * log(bias / margin) for margin, number in heads.items() if bias > margin)
    return gain - sum(
        number * (log1p(chance * (bias - 1)) - log1p(chance * (margin - 1)))
        for (margin, chance), number in flips.items()
        if bias > margin
    )
