"""Compares `amends worker --role projector` with its peers, from Kafka to queryable rows.

Each reads the same events from the same broker into a new chDB. Only the middle of each run is
timed, so that none pays for starting up or gains from reading ahead.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import topics, workload
from benchmarks.peers import launching
from benchmarks.results import Result, bounded, ratios
from support.broker import any_broker
from support.drivers import Command
from support.processes import processor_seconds

ROUNDS = 3
TIMED = 0.1, 0.85


class Peer(NamedTuple):
    name: str
    program: str
    share: float  # The share of the events that it gets, because a slow peer would take too long.
    target: float  # The least that amends' rate, divided by this peer's, should be.


PEERS = (
    Peer("Quix Streams, doing amends' work", "quix", 1, 1.2),
    Peer("a stock Faust agent", "stock_faust", 0.25, 8),
)


class Mark(NamedTuple):
    stored: int
    processor: float  # Processor seconds of all threads, which includes ClickHouse's merges.
    clock: float


class Backlog(NamedTuple):
    command: Command
    tally: list[int]

    @classmethod
    def of(cls, count: int, folder: Path, broker: str) -> "Backlog":
        topics.fill(command := topics.on_kafka(folder, broker), workload.events(count))
        cents = sum(json.loads(event)["args"]["cents"] for event in workload.events(count))
        return cls(command, [count, cents])


def measure(events: int = 500_000) -> Iterator[Result]:
    runs, unconfined = defaultdict(list), []
    with any_broker() as broker, tempfile.TemporaryDirectory() as name:
        backlogs = {
            share: Backlog.of(int(share * events), Path(name), broker) for share in (1, 0.25)
        }
        for _ in range(ROUNDS):
            unconfined.append(rate(run_amends(backlogs[1]), "clock"))
            with on_one_core():
                runs["amends"].append(rate(run_amends(backlogs[1]), "processor"))
                for peer in PEERS:
                    runs[peer.name].append(rate(run_peer(peer, backlogs[peer.share]), "processor"))
    yield bounded("amends on all cores, events a second", unconfined, ",.0f")
    yield bounded("amends on one core", runs["amends"], ",.0f")
    for peer in PEERS:
        yield bounded(peer.name, runs[peer.name], ",.0f")
        ours_over_theirs = ratios(runs["amends"], runs[peer.name])
        yield bounded("  amends over it", ours_over_theirs, ".2f", at_least=peer.target)


@contextmanager
def on_one_core() -> Iterator[None]:
    """Confine processes that start within the block to one core. The broker keeps all cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def rate(marks: list[Mark], seconds: str) -> float:
    first, last = (next(m for m in marks if m.stored >= s * marks[-1].stored) for s in TIMED)
    return (last.stored - first.stored) / (getattr(last, seconds) - getattr(first, seconds))


def run_amends(backlog: Backlog) -> list[Mark]:
    marks, positions, env = [], {}, backlog.command.env
    with tempfile.TemporaryDirectory() as folder:
        command = topics.on_kafka(
            Path(folder), env["AMENDS_KAFKA"], AMENDS_PREFIX=env["AMENDS_PREFIX"], **topics.VERBOSE
        )
        projector = [sys.executable, "-m", "amends", "worker", "--role", "projector"]
        with subprocess.Popen(
            projector, cwd=folder, env=command.env, stderr=subprocess.PIPE, text=True
        ) as worker:
            for _, ends in topics.stores_in(worker.stderr):
                positions |= ends
                marks.append(_mark(sum(positions.values()), worker))
                if marks[-1].stored == backlog.tally[0]:
                    worker.terminate()
        assert marks[-1].stored == backlog.tally[0], "the projector has stopped midway"
        assert command.json("sql", workload.TALLY)["rows"] == [backlog.tally]
    return marks


def run_peer(peer: Peer, backlog: Backlog) -> list[Mark]:
    command, marks = backlog.command, []
    with tempfile.TemporaryDirectory() as folder:
        where = command.env["AMENDS_KAFKA"], topics.topic(command), folder
        with launching.started(peer.program, *where, backlog.tally[0]) as process:
            while not marks or marks[-1].stored < backlog.tally[0]:
                marks.append(_mark(int(process.stdout.readline()), process))
            assert list(map(int, process.stdout.read().split())) == backlog.tally
    return marks


def _mark(stored: int, process: subprocess.Popen[str]) -> Mark:
    return Mark(stored, processor_seconds(process), time.perf_counter())
