"""Simulates rollouts, to count the false alarms of `compare` and the calls that a true one takes.

The old version has run for three days when the new one starts, at a random hour. Over each day, the
traffic and the failure rate swing threefold, and guests ask for earlier and later tables. Twice a
day on average, an outage makes half of all calls fail for 15 minutes. One call in ten repeats the
one before it, with the same version and outcome, as when a customer rings again.
"""

import math
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from amends.domain.versions.argument_values import SampledCall
from amends.domain.versions.evidence import SLOT_SECONDS
from amends.domain.versions.findings import Behaviour, Difference, find_differences
from benchmarks.results import Result

DAY = 86_400 // SLOT_SECONDS
CALLS_A_SLOT, USUAL, BAD = 5, 0.03, 0.10
# The new version's share of the calls, by the number of slots since it started.
PLANS: dict[str, Callable[[int], float]] = {
    "half the calls": lambda _: 0.5,
    "5%, 25%, 50%, then all": lambda slots: (0.05, 0.25, 0.5, 1)[min(3, 4 * slots // DAY)],
    "all the calls at once": lambda _: 1,
}


class Call(NamedTuple):
    is_new: bool
    has_failed: bool
    pays: bool
    hour: int


def rollout(
    seed: int, plan: str, new_rate: float, ask_every: int, days: int
) -> Iterator[Behaviour]:
    """Yield all that the calls have done so far, every `ask_every` slots from the rollout on."""
    dice = random.Random(seed)
    start, outage_ends, call = 3 * DAY + dice.randrange(DAY), 0, None
    seen = Behaviour(Counter(), defaultdict(Counter), defaultdict(list))
    for slot in range(start - 3 * DAY, start + days * DAY):
        swing = 1 + math.sin(2 * math.pi * slot / DAY) / 2
        outage_ends = slot + 3 if dice.random() < 2 / DAY else outage_ends
        share = PLANS[plan](slot - start) if slot >= start else 0
        for _ in range(round(CALLS_A_SLOT * swing * dice.uniform(0.5, 1.5))):
            if not call or dice.random() >= 0.1:
                is_new = dice.random() < share
                rate = 0.5 if slot < outage_ends else swing * (new_rate if is_new else USUAL)
                hour = round(dice.gauss(18 + swing, 1))
                call = Call(is_new, dice.random() < rate, dice.random() < 0.3 * swing, hour)
            _add(seen, call, slot)
        if slot >= start and (slot - start + 1) % ask_every == 0:
            yield seen


def _add(seen: Behaviour, call: Call, slot: int) -> None:
    sampled = SampledCall(call.is_new, slot * SLOT_SECONDS, [{"args": {"hour": call.hour}}])
    seen.calls[sampled.cohort] += 1
    for tool in ("book", None, *["pay"] * call.pays):
        for deed in ("use", *["failed"] * call.has_failed):
            seen.deeds[deed, tool][sampled.cohort] += 1
    if call.pays:
        seen.samples["pay"].append(sampled)


def first_alarm(seed: int, plan: str, ask_every: int = 12) -> list[Difference]:
    """Compare equal versions for a day, and return the first findings, which are all false."""
    answers = map(find_differences, rollout(seed, plan, USUAL, ask_every, days=1))
    return next(filter(None, answers), [])


def calls_to_catch(seed: int, plan: str) -> float:
    """Return how many calls a version that fails more has taken when it is first called worse."""
    for seen in rollout(seed, plan, BAD, ask_every=12, days=3):
        if any(difference.outcome == "worse" for difference in find_differences(seen)):
            return sum(calls for cohort, calls in seen.calls.items() if cohort.is_new)
    return math.inf


def measure(rollouts: int = 500) -> Iterator[Result]:
    for plan in PLANS:
        alarms = sum(bool(first_alarm(seed, plan)) for seed in range(rollouts))
        measured, is_met = f"{alarms} of {rollouts:,}", alarms <= rollouts / 100
        yield Result(f"false alarms, {plan}", measured, "at most 1%", is_met)
    for plan in PLANS:
        calls = sorted(calls_to_catch(seed, plan) for seed in range(max(1, rollouts // 10)))
        median, slow = statistics.median(calls), calls[len(calls) * 9 // 10]
        yield Result(f"calls to catch 3% to 10%, {plan}", f"{median:,.0f} (9 in 10: {slow:,.0f})")
