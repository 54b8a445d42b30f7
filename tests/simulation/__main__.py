"""Runs seeds: PYTHONPATH=tests python -m simulation [--seed N]"""

import gc
import os
import sys
import time
from collections import Counter
from functools import partial
from multiprocessing import get_context

import click

from simulation import witnesses
from simulation.run import outcome, play
from simulation.safeguards import SAFEGUARDS

_SEEDS_AT_ONCE = 25
_PROGRESS_SECONDS = 60


@click.command()
@click.option("--seeds", default=10_000, type=click.IntRange(1), help="How many to run.")
@click.option("--first", default=0, help="The first of them.")
@click.option("--processes", default=os.cpu_count() or 1, type=click.IntRange(1))
@click.option("--seed", type=int, help="Replay this one, and print its trace.")
@click.option(
    "--without", multiple=True, type=click.Choice(list(SAFEGUARDS)), help="Switch off a safeguard."
)
@click.option("--find-witnesses", is_flag=True, help="Find a seed that needs each safeguard.")
def main(seeds, first, processes, seed, without, find_witnesses):
    """Simulate amends under faults, and exit with 1 if a promise is broken."""
    if seed is not None:
        result = play(seed, *without)
        click.echo("\n".join([*result.lines(), result.problem or "Every promise was kept."]))
        sys.exit(bool(result.problem))

    if find_witnesses:
        missing = False
        for safeguard, seed in witnesses.find():
            click.echo(f"{safeguard}: {'no seed' if seed is None else seed}")
            missing |= seed is None
        sys.exit(missing)

    totals, failures, done = Counter(), 0, 0
    began = last_progress = time.monotonic()
    with get_context("spawn").Pool(processes, gc.freeze) as pool:
        job = partial(outcome, without=without)
        for seed, problem, counts in pool.imap(job, range(first, first + seeds), _SEEDS_AT_ONCE):
            totals += counts
            done += 1
            if problem:
                failures += 1
                click.echo(f"--seed {seed}: {problem}")
            if time.monotonic() > last_progress + _PROGRESS_SECONDS:
                last_progress = time.monotonic()
                click.echo(f"{done:,} seeds so far", err=True)
    for what, count in sorted(totals.items()):
        click.echo(f"{count:>12,}  {what}")
    click.echo(f"{done:,} seeds in {time.monotonic() - began:.0f} s, and {failures:,} failed.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # The product iterates over sets of ids.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    main()
