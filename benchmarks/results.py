"""What a benchmark reports."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Result(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None


def spread(values: Sequence[float], form: str) -> str:
    """The median, then the least and the most."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
