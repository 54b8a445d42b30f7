"""Undos a second, and the time and memory of a large plan."""

import json
import sqlite3
import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks import workload
from benchmarks.command import amends
from benchmarks.results import Result, spread

UNDOS, PLANNED, ROUNDS = 10_000, 100_000, 3
WRITES = ("--tool", "book", "--tool", "charge")  # Two in each call of five, so half must wait.

COMPENSATOR = """
import asyncio, atexit, json

called = []
atexit.register(lambda: open("called.json", "w").write(json.dumps(called)))


async def undo(undo):
    called.append(undo.action["action_id"])
    if {seconds}:
        await asyncio.sleep({seconds})
"""


def measure() -> list[Result]:
    results = []
    for label, seconds, target in (("an instant", 0, 1000), ("a 200 ms", 0.2, 200)):
        rates, whole = zip(*(_undo_all(seconds) for _ in range(ROUNDS)), strict=True)
        what, met = f"undos a second, {label} compensator", statistics.median(rates) >= target
        results.append(Result(what, spread(rates, ",.0f"), f"at least {target}", met))
        results.append(Result("  over the whole command", spread(whole, ",.0f")))

    with tempfile.TemporaryDirectory() as name:
        folder = prepare(Path(name), PLANNED, 0)
        runs = [amends(folder, "undo", *WRITES) for _ in range(ROUNDS)]
    assert all(run.answer["steps"] == {"reverse": PLANNED} for run in runs)
    times, peak = [run.seconds for run in runs], max(run.megabytes for run in runs)
    quick = statistics.median(times) < 30
    return [
        *results,
        Result(f"planning {PLANNED:,}, seconds", spread(times, ".1f"), "under 30", quick),
        Result("its peak resident memory, MB", f"{peak:.0f}", "under 1000", peak < 1000),
    ]


def _undo_all(seconds: float) -> tuple[float, float]:
    """The rate from the confirmed plan to the last durable outcome, and that of the process."""
    with tempfile.TemporaryDirectory() as name:
        folder = prepare(Path(name), UNDOS, seconds)
        run = amends(folder, "undo", *WRITES, "--expect", str(UNDOS))
        called = json.loads((folder / "called.json").read_text())
        with closing(sqlite3.connect(folder / ".amends/amends.sqlite")) as log:
            [(milliseconds,)] = log.execute("SELECT max(received) - min(received) FROM decisions")
    assert run.answer["states"] == {"reversed": UNDOS}
    assert len(called) == len(set(called)) == UNDOS
    return UNDOS / (milliseconds / 1000), UNDOS / run.seconds


def prepare(folder: Path, undos: int, seconds: float) -> Path:
    catalog = workload.CATALOG.replace("\nref =", '\nundo = "provider:undo"\nref =')
    (folder / "amends.toml").write_text(catalog)
    (folder / "provider.py").write_text(COMPENSATOR.format(seconds=seconds))
    (folder / "actions.jsonl").write_bytes(b"\n".join(workload.events(undos * 5 // 2)))
    amends(folder, "import", "actions.jsonl")
    return folder
