"""Measures events a second through `amends serve`, and how time and memory grow with the input."""

import itertools
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks import workload
from benchmarks.command import amends
from benchmarks.results import Result, bounded
from support.drivers import Command
from support.fork_server import launch_afresh
from support.processes import peak_megabytes
from support.servers import Server

BATCH, CLIENTS, ROUNDS = 500, 4, 3


class Run(NamedTuple):
    acknowledged: float  # Seconds until the last batch was acknowledged.
    queryable: float
    megabytes: float


def measure(events: int = 1_000_000) -> list[Result]:
    few = events // 10
    small = [_serve(few) for _ in range(ROUNDS)]
    large = _serve(events)
    rates = [few / run.acknowledged for run in small]
    median = Run(*map(statistics.median, zip(*small, strict=True)))
    return [
        bounded("acknowledged a second", rates, ",.0f", at_least=10_000),
        bounded("over ten times as many", [events / large.acknowledged], ",.0f", at_least=10_000),
        Result("queryable a second, of those", f"{events / large.queryable:,.0f}"),
        *_growth("HTTP", median.queryable, large.queryable, median.megabytes, large.megabytes),
        *_import_growth(few, events),
    ]


def _growth(what: str, seconds: float, longer: float, peak: float, higher: float) -> list[Result]:
    return [
        bounded(f"{what}: time for ten times the input", [longer / seconds], ".1f", at_most=12),
        bounded("  peak memory, MB", [higher], ".0f", under=1000),
        bounded("  over that of the smaller input", [higher / peak], ".2f", at_most=1.1),
    ]


def _serve(count: int) -> Run:
    events = workload.events(count)
    bodies = [b"[%b]" % b",".join(itertools.islice(events, BATCH)) for _ in range(count // BATCH)]
    with tempfile.TemporaryDirectory() as name:
        command = Command(Path(name), launch_afresh)
        command.write("amends.toml", workload.CATALOG)
        try:
            server = Server(command)
            token = server.token("fleet", "agent")
            began = time.perf_counter()
            with ThreadPoolExecutor(CLIENTS) as clients:
                answers = list(clients.map(lambda b: server.ask("/v1/events", b, token), bodies))
            acknowledged = time.perf_counter() - began
            # Any answer waits for every role, and this query itself reads almost nothing.
            assert server.ask("/v1/undo-requests?action_id=none").json()["as_of"]["behind"] == 0
            run = Run(acknowledged, time.perf_counter() - began, peak_megabytes(server.process))
            assert sum(answer.json()["accepted"] for answer in answers) == count
            assert server.ask("/v1/actions?limit=0").json()["total"] == count
        finally:
            command.close()
    return run


def _import_growth(*counts: int) -> list[Result]:
    runs = []
    for count in counts:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "amends.toml").write_text(workload.CATALOG)
            with (folder / "actions.jsonl").open("wb") as file:
                file.writelines(event + b"\n" for event in workload.events(count))
            runs.append(amends(folder, "import", "actions.jsonl"))
            assert runs[-1].answer["accepted"] == count
    small, large = runs
    return _growth("import", small.seconds, large.seconds, small.megabytes, large.megabytes)
