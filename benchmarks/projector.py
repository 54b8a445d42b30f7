"""Kafka to queryable rows: `amends worker --role projector` beside a stock Faust agent.

Each reads the same events from the same broker into a new chDB. The clock runs from a side's first
stored batch to its last, so that neither pays for starting up.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import uuid
from datetime import datetime
from pathlib import Path

from aiokafka import AIOKafkaProducer

from amends.streams.kafka_access import KafkaAccess
from amends.streams.kafka_log import KafkaLog
from amends.streams.kafka_topics import Topics
from benchmarks import workload
from benchmarks.results import Result, spread
from support.broker import any_broker

EVENTS = 300_000
PARTITIONS = 6
ROUNDS = 3

Progress = list[tuple[float, int]]


async def fill(broker: str, prefix: str) -> None:
    async with (
        KafkaLog.open(KafkaAccess(broker), Topics(prefix, PARTITIONS)),
        AIOKafkaProducer(
            bootstrap_servers=broker, linger_ms=50, max_batch_size=500_000
        ) as producer,
    ):
        for n, event in enumerate(workload.events(EVENTS)):
            await producer.send(f"{prefix}.actions", event, partition=n // 5 % PARTITIONS)


def run_amends(broker: str, prefix: str, folder: Path) -> Progress:
    (folder / "amends.toml").write_text(workload.CATALOG)
    settings = {"KAFKA": broker, "PREFIX": prefix, "LOG_FORMAT": "json", "LOG_LEVEL": "debug"}
    env = os.environ | {f"AMENDS_{name}": value for name, value in settings.items()}
    amends = [sys.executable, "-m", "amends"]
    progress, stored = [], 0
    with subprocess.Popen(
        [*amends, "worker", "--role", "projector"], cwd=folder, env=env, stderr=subprocess.PIPE
    ) as worker:
        assert worker.stderr
        for line in map(json.loads, worker.stderr):
            if line["event"] == "projected":
                stored += line["events"]
                progress.append((datetime.fromisoformat(line["timestamp"]).timestamp(), stored))
                if stored >= EVENTS:
                    worker.terminate()
    ask = [*amends, "blast-radius", "--json"]
    answer = subprocess.run(ask, cwd=folder, env=env, capture_output=True, check=True)
    assert json.loads(answer.stdout)["actions"] == EVENTS == stored
    return progress


def run_stock(broker: str, prefix: str, folder: Path) -> Progress:
    peer = [sys.executable, "-m", "benchmarks.stock_faust", broker, f"{prefix}.actions"]
    done = subprocess.run([*peer, folder, str(EVENTS)], capture_output=True, text=True, check=True)
    return [(float(at), int(stored)) for at, stored in map(str.split, done.stdout.splitlines())]


def rate(progress: Progress) -> float:
    (began, first), (ended, last) = progress[0], progress[-1]
    return (last - first) / (ended - began)


def measure() -> list[Result]:
    ours, theirs = [], []
    with any_broker() as broker:
        for _ in range(ROUNDS):
            prefix = f"bench{uuid.uuid4().hex[:8]}"
            asyncio.run(fill(broker, prefix))
            for side, rates in ((run_amends, ours), (run_stock, theirs)):
                with tempfile.TemporaryDirectory() as folder:
                    rates.append(rate(side(broker, prefix, Path(folder))))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return [
        Result("projector, events a second", spread(ours, ",.0f")),
        Result("stock Faust agent, events a second", spread(theirs, ",.0f")),
        Result("ratio", spread(ratios, ".1f"), "at least 5", statistics.median(ratios) >= 5),
    ]
