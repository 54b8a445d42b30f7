"""What a benchmark reports."""

import operator
import statistics
from collections.abc import Sequence
from typing import NamedTuple

_COMPARISONS = {"at_least": operator.ge, "at_most": operator.le, "under": operator.lt}


class Result(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None


def spread(values: Sequence[float], form: str) -> str:
    """Format the median, followed by the smallest and the largest value."""
    if len(values) == 1:
        return f"{values[0]:{form}}"
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def bounded(what: str, values: Sequence[float], form: str, **bound: float) -> Result:
    """Return a result whose median may have a target: `at_least`, `at_most` or `under` a number."""
    if not bound:
        return Result(what, spread(values, form))
    [(relation, number)] = bound.items()
    met = _COMPARISONS[relation](statistics.median(values), number)
    return Result(what, spread(values, form), f"{relation.replace('_', ' ')} {number:,}", met)


def ratios(these: Sequence[float], those: Sequence[float]) -> list[float]:
    """Divide round by round, so that a change in the machine's speed affects both sides."""
    return [this / that for this, that in zip(these, those, strict=True)]
