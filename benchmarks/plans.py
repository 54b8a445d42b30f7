"""Measures the time and the peak memory of a large dry run, including the embedded database."""

import resource
from collections.abc import Iterator

from benchmarks import generated
from benchmarks.command import amends
from benchmarks.results import Result, bounded

WRITES, OPEN_IN_100 = ("--tool", "book", "--tool", "charge"), 39


def measure(actions: int = 1_000_000) -> Iterator[Result]:
    hundreds = max(actions // OPEN_IN_100, generated.WINDOW_ACTIONS // 100)
    with generated.ledger(100 * hundreds) as folder:
        before = _cpu_seconds()
        answer, seconds, megabytes = amends(folder, "undo", *WRITES)
    planned = OPEN_IN_100 * hundreds
    assert answer["steps"] == {"reverse": planned}
    yield bounded(f"a dry run of {planned:,}, seconds", [seconds], ".0f", under=120)
    yield bounded("its processor time, seconds", [_cpu_seconds() - before], ".0f")
    yield bounded("its peak memory, MB", [megabytes], ".0f", under=1000)


def _cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
