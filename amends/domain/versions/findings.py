"""Tests every way in which a new version may be worse or different, and words what is found."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import log
from typing import Any, Literal, NamedTuple

from amends.domain.versions import argument_values
from amends.domain.versions.argument_values import SampledCall
from amends.domain.versions.evidence import Blocks, Counts, Evidence

FALSE_ALARMS = 0.01  # The chance that equal versions ever get a finding. Each outcome has half.

Outcome = Literal["worse", "different"]
Signal = Literal["failed", "undo_asked", "repeated", "use", "amount", "argument"]
# What a call can do with a tool. `use_again` is to use it more than once.
Deed = Literal["failed", "undo_asked", "repeated", "use", "use_again"]

_HARMS: dict[Signal, tuple[str, dict[str, Any]]] = {
    "failed": ("have a failed or unfinished {write}", {"status": ["failed", "started"]}),
    "undo_asked": ("ask to undo a {write}", {"where": ["undo_state!=none"]}),
    "repeated": ("repeat a {write} with the same arguments", {}),
}
_USES: dict[Deed, str] = {"use": "use {tool}", "use_again": "use {tool} more than once"}


class Behaviour(NamedTuple):
    """What the settled calls of two versions did."""

    calls: Counts
    deeds: Mapping[tuple[Deed, str | None], Counts]  # By write tool. None stands for any.
    samples: Mapping[str, Sequence[SampledCall]]  # Some of the calls that use each write tool.


class Difference(NamedTuple):
    signal: Signal
    tool: str | None
    field: str | None
    phrase: str  # Completes "30% of calls ...".
    filters: dict[str, Any]  # They select the actions concerned, among the tool's.
    evidence: Evidence

    @property
    def outcome(self) -> Outcome:
        return "worse" if self.signal in _HARMS else "different"

    def describe(self, new: str, old: str) -> str:
        new_rate, old_rate = map(_percentage, self.evidence[1:])
        return f"{new_rate} of {new}'s calls {self.phrase}, against {old_rate} of {old}'s."


def find_differences(behaviour: Behaviour) -> list[Difference]:
    """Return the strongest proven difference of each signal, tool and field: the harms first."""
    blocks = Blocks(behaviour.calls)
    harms = _proven(list(_harms(behaviour, blocks)))
    by_tool = {harm.signal for harm in harms if harm.tool}
    harms = [harm for harm in harms if harm.tool or harm.signal not in by_tool]
    return harms + _proven([*_uses(behaviour, blocks), *_values(behaviour.samples)])


def _proven(tested: Sequence[Difference]) -> list[Difference]:
    needed = log(2 * max(1, len(tested)) / FALSE_ALARMS)
    strongest: dict[tuple[str | None, ...], Difference] = {}
    # Rounded, so that of two conditions that select the same calls, the plainer is kept.
    for difference in sorted(tested, key=lambda each: -round(each.evidence.log_e, 6)):
        if difference.evidence.log_e >= needed:
            strongest.setdefault(difference[:3], difference)
    return list(strongest.values())


def _harms(behaviour: Behaviour, blocks: Blocks) -> Iterator[Difference]:
    """A harm must be more common among the calls that make such a write too. Otherwise any version
    would be worse than one that is frozen, and a renamed tool worse than no tool."""
    for (deed, tool), calls in behaviour.deeds.items():
        if deed in _HARMS:
            phrase, filters = _HARMS[deed]
            phrase = phrase.format(write=f"{tool} write" if tool else "write")
            of_all = blocks.weigh(calls)
            of_users = Blocks(behaviour.deeds["use", tool]).weigh(calls)
            evidence = of_all._replace(log_e=min(of_all.log_e, of_users.log_e))
            yield Difference(deed, tool, None, phrase, filters, evidence)


def _uses(behaviour: Behaviour, blocks: Blocks) -> Iterator[Difference]:
    for (deed, tool), calls in behaviour.deeds.items():
        if deed in _USES and tool:
            phrase, more = _USES[deed].format(tool=tool), blocks.weigh(calls)
            without = {cohort: n - calls.get(cohort, 0) for cohort, n in behaviour.calls.items()}
            less = more._replace(log_e=blocks.weigh(without).log_e)
            yield from (Difference("use", tool, None, phrase, {}, each) for each in (more, less))


def _values(samples: Mapping[str, Sequence[SampledCall]]) -> Iterator[Difference]:
    for tool, sample in samples.items():
        calls, moving = Counter(call.cohort for call in sample), _moving_fields(sample)
        # In the slot of a switch, the new version's calls are later than the old one's.
        first = min((cohort.slot for cohort in calls if cohort.is_new), default=0)
        later = {cohort: number for cohort, number in calls.items() if cohort.slot > first}
        at_any_time, side_by_side = Blocks(calls), Blocks(later, only_together=True)
        for passing in argument_values.candidates(sample):
            blocks = side_by_side if passing.is_date or passing.field in moving else at_any_time
            yield Difference(
                "argument" if passing.field.startswith("args") else "amount",
                tool,
                passing.field,
                f"that use {tool} have {passing.description}",
                {"where": [passing.condition]} if passing.condition else {},
                blocks.weigh(passing.calls),
            )


def _moving_fields(sample: Sequence[SampledCall]) -> set[str]:
    """Return the fields in which the old version's later calls differ from its earlier ones."""
    old = sorted((call for call in sample if not call.is_new), key=lambda call: call.began)
    halves = [call._replace(is_new=2 * n >= len(old)) for n, call in enumerate(old)]
    blocks = Blocks(Counter(call.cohort for call in halves))
    return {
        passing.field
        for passing in argument_values.candidates(halves)
        if blocks.weigh(passing.calls).log_e > -log(FALSE_ALARMS)
    }


def _percentage(rate: float) -> str:
    return f"{rate:.0%}" if rate >= 0.095 or not rate else f"{100 * rate:.2g}%"
