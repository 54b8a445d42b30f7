"""Do a chaos run, print its figures, and exit 1 if a promise was broken."""

import logging
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click

from chaos import report
from chaos.run import run, say

_SOME = click.IntRange(min=1)


def memory_if_free():
    """Return /dev/shm if it has space. On a disk most time goes on fsync, which no fault tests."""
    has_space = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 8 * 2**30
    return "/dev/shm" if has_space else None


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--faults", type=_SOME, default=200)
@click.option("--events", type=_SOME, default=1_000_000, help="At least so many are acknowledged.")
@click.option("--rate", type=_SOME, default=700, help="Events a second.")
@click.option("--at-once", type=_SOME, default=5, help="The most faults that strike together.")
@click.option("--minutes", type=_SOME, default=120, help="After so many, judge what there is.")
@click.option("--seed", default=1, help="Decides the faults and the events, and not their timing.")
@click.option("--keep", is_flag=True, help="Keep the logs and the data of a run that passes too.")
def main(faults, events, rate, at_once, minutes, seed, keep):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.disable()  # Otherwise the clients would log each request that a fault makes fail.
    folder = Path(tempfile.mkdtemp(prefix="amends-chaos-", dir=memory_if_free()))
    say(f"Seed {seed}. The logs and the data are in {folder}")
    outcome = run(folder, faults, events, rate, at_once, minutes, seed)
    failures = report.failures(outcome, faults, events)
    print(report.tables(outcome), "", *outcome.notes, *failures, sep="\n")
    print("Failed." if failures else "Passed.")
    if not (failures or keep):
        shutil.rmtree(folder)
    sys.exit(1 if failures else 0)


main()
