"""Chooses which values of a tool's arguments to compare, and counts the calls that pass each.

The choice is made from both versions' calls together, so it favours neither.
"""

import cmath
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import StatisticsError, correlation
from typing import Any, NamedTuple

from amends.domain.actions.conditions import parse_condition
from amends.domain.values import exact_json
from amends.domain.versions.evidence import SLOT_SECONDS, Cohort, Counts

_FIELDS, _COMMON_VALUES, _DEPTH, _VALUE_CHARS = 30, 8, 4, 60
_FEWEST_CALLS = 10  # A rarer value could never be a finding, and may identify a person.
_PERCENTILES = (10, 25, 50, 75, 90)
_KEY = re.compile(r"[^\W\d][\w-]{0,60}")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d{1,18})?", re.ASCII)
_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d[T ])?(\d\d):(\d\d)[\d:.Z+-]*", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}|^20\d\d[01]\d[0-3]\d$")
_NESTED = "\0"  # Stands for an object, or an array with no plain value. It is never shown.


class SampledCall(NamedTuple):
    is_new: bool
    began: int  # In seconds since the epoch.
    writes: Sequence[Mapping[str, Any]]  # The `args`, `amount` and `currency` of one tool's writes.

    @property
    def cohort(self) -> Cohort:
        return Cohort(self.is_new, self.began // SLOT_SECONDS)


class Passing(NamedTuple):
    """The calls with a write that passes certain values in one field."""

    field: str
    description: str  # Such as `args.hour<18`.
    condition: str | None  # For `--where`, if it can select them.
    calls: Counts
    is_date: bool = False  # Dates move on, so they can be compared only within one slot of time.


_Passers = dict[str | None, set[int]]  # For each value of a field, the writes that pass it.
_Count = Callable[[Iterable[int]], Counts]  # Counts the calls that made these writes.


def candidates(calls: Sequence[SampledCall]) -> Iterator[Passing]:
    """Yield what to test. Within a field, the plainest conditions come first."""
    writes = [_values_by_field(write) for call in calls for write in call.writes]
    call_of = [n for n, call in enumerate(calls) for _ in call.writes]
    cohorts = [call.cohort for call in calls]

    def count(chosen: Iterable[int]) -> Counts:
        return Counter(cohorts[n] for n in {call_of[write] for write in chosen})

    fields = Counter(name for values in writes for name in values if values[name] != [_NESTED])
    for field, _ in fields.most_common(_FIELDS):
        passers: _Passers = defaultdict(set)
        for n, values in enumerate(writes):
            for value in values.get(field, [None]):
                passers[value].add(n)
        yield from _common_values(field, passers, count)
        yield from _ranges(field, passers, count, [calls[n] for n in call_of])


def _values_by_field(write: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return each field's values as `--where` sees them. An array has one for each element."""
    found: defaultdict[str, list[str]] = defaultdict(list)

    def visit(field: str, value: object, depth: int) -> None:
        if not isinstance(value, dict | list):
            if value is not None:
                text = value if isinstance(value, str) else exact_json.as_text(value)
                # 25, 25.0 and "25.00" are one value.
                is_decimal = "." in text and _NUMBER.fullmatch(text)
                found[field].append(text.rstrip("0").rstrip(".") if is_decimal else text)
            return
        if isinstance(value, dict) and depth < _DEPTH:
            for key in filter(_KEY.fullmatch, value):
                visit(f"{field}.{key}", value[key], depth + 1)
        elif depth < _DEPTH:
            for element in value:
                visit(f"{field}.*" if isinstance(element, list) else field, element, depth + 1)
        found.setdefault(field, [_NESTED])

    for name, value in write.items():
        visit(name, value, 0)
    return found


def _common_values(field: str, passers: _Passers, count: _Count) -> Iterator[Passing]:
    common = sorted(passers, key=lambda value: (-len(passers[value]), value or ""))[:_COMMON_VALUES]
    calls = {value: count(passers[value]) for value in common}
    common = [value for value in common if sum(calls[value].values()) >= _FEWEST_CALLS]
    shown = {value: text for value in common if (text := _as_operand(field, value))}
    for value, text in shown.items():
        condition = f"{field}={text}"
        yield Passing(field, condition, condition, calls[value], _is_date(value))
    for value in (each for each in shown if each in (common[0], None)):
        others = [other for other in passers if other is not None]
        writes = set[int]().union(*map(passers.__getitem__, others)) - passers[value]
        # To `--where`, only a number can differ from a number.
        is_exact = not _NUMBER.fullmatch(value or "") or all(map(_NUMBER.fullmatch, others))
        text = f"{field}!={shown[value]}"
        yield Passing(field, text, text if is_exact else None, count(writes), _is_date(value))


def _is_date(value: str | None) -> bool:
    return bool(value and _DATE.search(value))


def _as_operand(field: str, value: str | None) -> str | None:
    """Write a value as `--where` reads it. Return None for one that is unfit to show."""
    if value is None:
        return "null"
    if len(value) > _VALUE_CHARS or not value.isprintable():
        return None
    is_plain = re.fullmatch(r"[\w.:+@/-]+", value) and value not in ("null", "true", "false")
    text = value if is_plain else f'"{value}"'
    with suppress(ValueError):
        parse_condition(f"{field}={text}")
        return text
    return None


def _ranges(
    field: str, passers: _Passers, count: _Count, call_of: Sequence[SampledCall]
) -> Iterator[Passing]:
    """Compare numbers, and times of day, at a few percentiles. A few other values do not matter."""
    given = [value for value in passers if value is not None and value != _NESTED]
    ranks = {value: rank for value in given if (rank := _rank(value))}
    passed = [(rank, write) for value, rank in ranks.items() for write in passers[value]]
    if len(ranks) < 2 or len(passed) < 0.9 * sum(len(passers[value]) for value in given):
        return
    of_old = [(rank[0], call_of[n].began) for rank, n in passed if not call_of[n].is_new]
    is_clock = any(map(_CLOCK.fullmatch, ranks))
    if (_is_time_of_call if is_clock else _is_serial)(of_old):
        return
    passed.sort()
    has_dates = is_clock and any(map(_is_date, ranks))
    for limit, text in sorted({passed[len(passed) * share // 100][0] for share in _PERCENTILES}):
        for sign, compare in ((">=", operator.ge), ("<", operator.lt)):
            found = count(write for (rank, _), write in passed if compare(rank, limit))
            condition = f"{field}{sign}{text}"
            if has_dates:
                yield Passing(field, f"the time of day in {condition}", None, found)
            else:
                yield Passing(field, condition, condition, found, _is_date(text))


def _rank(value: str) -> tuple[float, str] | None:
    if _NUMBER.fullmatch(value):
        return float(value), value
    if clock := _CLOCK.fullmatch(value):
        return 60 * int(clock[2]) + int(clock[3]), f"{clock[2]}:{clock[3]}"
    return None


def _is_serial(numbers_and_times: Sequence[tuple[float, int]]) -> bool:
    """Serial numbers are greater in the later version, and that is no finding."""
    numbers, times = [n for n, _ in numbers_and_times], [time for _, time in numbers_and_times]
    try:
        return abs(correlation(numbers, times)) > 0.9
    except StatisticsError:  # Too few values, or a constant one.
        return False


def _is_time_of_call(minutes_and_times: Sequence[tuple[float, int]]) -> bool:
    """Whether times of day keep closer to the clock, in any time zone, than to one another."""

    def closeness(minutes: Iterable[float]) -> float:
        return abs(sum(cmath.rect(1, cmath.tau * minute / (24 * 60)) for minute in minutes))

    ahead = (minute - time // 60 for minute, time in minutes_and_times)
    return closeness(ahead) > closeness(minute for minute, _ in minutes_and_times) + 1e-6
