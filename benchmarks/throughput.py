"""Compares events a second through `amends serve`, with all roles, with the last release.

The release comes out of this repository's history, and runs with the same interpreter.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import topics, workload
from benchmarks.results import Result, bounded, ratios
from support.broker import any_broker
from support.drivers import Command
from support.processes import eventually
from support.servers import Server

RELEASE = "00187e8"
ROUNDS, WARM_UP_EVENTS, TARGET = 3, 500 * topics.PARTITIONS, 0.8


def measure(events: int = 200_000) -> Iterator[Result]:
    repository = Path(__file__).parent.parent
    archive = subprocess.run(["git", "archive", RELEASE], cwd=repository, capture_output=True)
    if archive.returncode:
        why = f"not measured: the history lacks commit {RELEASE} (try `git fetch --unshallow`)"
        yield Result("this version over the release", why, f"at least {TARGET}", False)
        return
    sent = list(workload.events(WARM_UP_EVENTS + events))
    with any_broker() as broker, tempfile.TemporaryDirectory() as release:
        subprocess.run(["tar", "-x"], cwd=release, input=archive.stdout, check=True)
        sources = repository, Path(release)
        rounds = [[_rate_of(source, sent, broker) for source in sources] for _ in range(ROUNDS)]
    ours, theirs = zip(*rounds, strict=True)
    yield bounded("events a second with all roles", ours, ",.0f")
    yield bounded(f"commit {RELEASE}", theirs, ",.0f")
    yield bounded("this version over it", ratios(ours, theirs), ".2f", at_least=TARGET)


def rate(events: Sequence[bytes], command: Command, server: Server) -> float:
    """Return events a second, from the first send until every role has caught up."""
    began = time.perf_counter()
    topics.fill(command, events)
    eventually(lambda: server.ask("/v1/rejects").json()["as_of"]["behind"] == 0)
    return len(events) / (time.perf_counter() - began)


def _rate_of(source: Path, events: Sequence[bytes], broker: str) -> float:
    with topics.new_ledger(broker, PYTHONPATH=str(source)) as command:
        where = [sys.executable, "-c", "import amends; print(amends.__file__)"]
        imported = subprocess.check_output(where, cwd=command.folder, env=command.env, text=True)
        assert Path(imported).is_relative_to(source), imported
        server = Server(command)
        rate(events[:WARM_UP_EVENTS], command, server)
        measured = rate(events[WARM_UP_EVENTS:], command, server)
        assert server.ask("/v1/actions?limit=0").json()["total"] == len(events)
    return measured
