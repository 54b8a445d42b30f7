"""Compares undos a second with those of DBOS, a workflow engine."""

import json
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks import workload
from benchmarks.command import amends
from benchmarks.peers import launching, postgres
from benchmarks.results import Result, bounded, ratios

ROUNDS = 3
# Each call has one of each, so half the undos must wait for another.
WRITES = ("--tool", "book", "--tool", "charge")

COMPENSATOR = """
import asyncio, atexit, json

called = []
atexit.register(lambda: open("called.json", "w").write(json.dumps(called)))


async def undo(undo):
    called.append(undo.action["action_id"])
    if {seconds}:
        await asyncio.sleep({seconds})
"""


def measure(undos: int = 10_000) -> Iterator[Result]:
    rounds = [(*_undo_all(undos, 0), _dbos(undos // 10)) for _ in range(ROUNDS)]
    ours, whole, dbos = zip(*rounds, strict=True)
    yield bounded("undos a second, an instant compensator", ours, ",.0f", at_least=1000)
    yield bounded("  over the whole command", whole, ",.0f")
    yield bounded("DBOS on PostgreSQL", dbos, ",.0f")
    yield bounded("amends over it", ratios(ours, dbos), ".1f", at_least=10)
    yield bounded("  over the whole command", ratios(whole, dbos), ".1f")
    rates, whole = zip(*(_undo_all(undos, 0.2) for _ in range(ROUNDS)), strict=True)
    yield bounded("undos a second, a 200 ms compensator", rates, ",.0f", at_least=200)
    yield bounded("  over the whole command", whole, ",.0f")


def _dbos(undos: int) -> float:
    with postgres.running() as url, launching.started("dbos_undos", url, undos) as process:
        seconds, called = json.loads(next(line for line in process.stdout if line[0] == "["))
    assert sorted(called) == list(range(undos))
    return undos / seconds


def _undo_all(undos: int, seconds: float) -> tuple[float, float]:
    """Return two rates: from the confirmed plan to the last outcome, and over the whole command."""
    with tempfile.TemporaryDirectory() as name:
        folder = prepare(Path(name), undos, seconds)
        run = amends(folder, "undo", *WRITES, "--expect", str(undos))
        called = json.loads((folder / "called.json").read_text())
        with closing(sqlite3.connect(folder / ".amends/amends.sqlite")) as log:
            [(milliseconds,)] = log.execute("SELECT max(received) - min(received) FROM decisions")
    assert run.answer["states"] == {"reversed": undos}
    assert len(called) == len(set(called)) == undos
    return undos / (milliseconds / 1000), undos / run.seconds


def prepare(folder: Path, undos: int, seconds: float) -> Path:
    (folder / "amends.toml").write_text(workload.CATALOG_WITH_UNDOS)
    (folder / "provider.py").write_text(COMPENSATOR.format(seconds=seconds))
    (folder / "actions.jsonl").write_bytes(b"\n".join(workload.events(undos * 5 // 2)))
    amends(folder, "import", "actions.jsonl")
    return folder
