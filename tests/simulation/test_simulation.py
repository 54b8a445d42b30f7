"""Plays a few dozen seeds, and checks that the simulation can fail and is repeatable."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from simulation import run, witnesses
from simulation.loop import Loop, Process
from simulation.safeguards import SAFEGUARDS

SEEDS = 60


@pytest.fixture(scope="module")
def pinned():
    """Call a function in a process with a fixed hash seed, so that sets have a fixed order."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONHASHSEED", "0")
            pool.submit(int).result()
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def test_every_promise_is_kept_under_every_kind_of_fault(pinned):
    outcomes = [pinned(run.outcome, seed) for seed in range(SEEDS)]

    assert [f"--seed {seed}: {problem}" for seed, problem, _ in outcomes if problem] == []
    assert {what for _, _, counts in outcomes for what in counts} >= {
        *("crash", "freeze", "stall", "outage", "ambush", "bounce", "decision lost"),
        *("append cut short", "append unacknowledged", "append repeated", "append late"),
        *("call reply lost", "call arrives late", "refund by amends", "plan", "rebuild"),
        *("store kept", "store falls back", "store lost", "facts lost", "transaction", "retention"),
    }


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_the_auditor_notices_a_safeguard_that_is_switched_off(pinned, safeguard):
    witness = witnesses.read()[safeguard]

    caught = pinned(witnesses.catches, safeguard, witness["rule"], witness["seed"])

    assert caught, "If awaits have moved, find new seeds with: make simulate ARGS=--find-witnesses"


def test_a_seed_replays_in_another_process_whatever_its_hash_seed(pinned):
    seed = max(range(3), key=lambda seed: len(pinned(run.play, seed).trace))
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])

    replay = subprocess.run(
        [sys.executable, "-m", "simulation", "--seed", str(seed)],
        env=os.environ | {"PYTHONHASHSEED": "123", "PYTHONPATH": paths},
        capture_output=True,
        text=True,
        check=True,
    )

    assert replay.stdout.splitlines()[:-1] == pinned(run.play, seed).lines()


def test_a_killed_process_runs_nothing_more_not_even_a_finally():
    victim, done = Process("victim"), []
    loop = Loop(lambda process: None, lambda seconds: seconds)

    async def work():
        try:
            await loop.pause(2)
        finally:
            done.append("finally")

    async def main():
        loop.start(work(), victim)
        await loop.pause(1)
        victim.is_stopped = victim.is_dead = True
        await loop.pause(100)
        loop.resume(victim)
        await loop.pause(1)
        assert done == []

    loop.run(main())
