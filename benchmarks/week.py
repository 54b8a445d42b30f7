"""Compares the time of a week's blast radius from `amends serve` with that from PostgreSQL."""

from collections.abc import Iterator
from datetime import timedelta

from benchmarks import blast_radius, generated
from benchmarks.peers import radius_tables
from benchmarks.results import Result, bounded, ratios

ROUNDS = 5


def measure(actions: int = 10_000_000) -> Iterator[Result]:
    week = generated.Question(min(actions, timedelta(weeks=1) // generated.GAP))
    with blast_radius.serving(actions) as server, radius_tables.in_postgres(actions) as peer:
        ours, theirs = blast_radius.beside(peer, server, week, ROUNDS)
    yield bounded(f"a blast radius of {week.among // 2:,} in {actions:,}, ms", ours, ",.0f")
    yield bounded("  from PostgreSQL", theirs, ",.0f")
    yield bounded("  its time over amends'", ratios(theirs, ours), ".1f", at_least=4)
