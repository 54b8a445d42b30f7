"""Measures what checkpoints, and on Kafka encryption, cost of the events a second over HTTP.

A run is shorter than a minute. So its server makes a checkpoint every two seconds, and the time
includes a last one, by which every event has been hashed.
"""

import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks import topics, workload
from benchmarks.ingest import BATCH, CLIENTS
from benchmarks.results import Result, bounded, ratios
from support.broker import any_broker
from support.drivers import Command
from support.fork_server import launch_afresh
from support.servers import Server

ROUNDS, TARGET = 3, 0.8

# Neither can be switched off by a setting, so the server is started with one of these.
_CHECKPOINTS = "from amends.domain import bounds; bounds.CHECKPOINT_SECONDS = 2"
_NO_CHECKPOINTS = "from amends.domain import bounds; bounds.CHECKPOINT_SECONDS = 10**6"
_NEITHER = f"""{_NO_CHECKPOINTS}
from amends.streams.log.kafka.key_store import KeyStore
async def as_they_are(self, topic, values): return values
KeyStore.encrypt = as_they_are
from amends.streams.log import protocol
from amends.streams.log.kafka.kafka_log import KafkaLog
KafkaLog.preparer = staticmethod(protocol.unchanged)"""


def measure(events: int = 100_000) -> Iterator[Result]:
    sent = workload.events(events + BATCH)
    bodies = [b"[%b]" % b",".join(islice(sent, BATCH)) for _ in range(events // BATCH + 1)]
    plain, proved = _rates(bodies, None, _NO_CHECKPOINTS, _CHECKPOINTS)
    yield bounded("embedded: events a second with no checkpoints", plain, ",.0f")
    yield bounded("  with checkpoints, over that", ratios(proved, plain), ".2f", at_least=TARGET)
    with any_broker() as broker:
        plain, encrypted, both = _rates(bodies, broker, _NEITHER, _NO_CHECKPOINTS, _CHECKPOINTS)
    yield bounded("Kafka: with no encryption and no checkpoints", plain, ",.0f")
    yield bounded("  with encryption, over that", ratios(encrypted, plain), ".2f")
    yield bounded("  with both, over that", ratios(both, plain), ".2f", at_least=TARGET)


def _rates(bodies: Sequence[bytes], broker: str | None, *set_ups: str) -> list[Sequence[float]]:
    rounds = [[_rate(bodies, broker, set_up) for set_up in set_ups] for _ in range(ROUNDS)]
    return list(zip(*rounds, strict=True))


def _rate(bodies: Sequence[bytes], broker: str | None, set_up: str) -> float:
    """The time runs from the end of the first body, which warms the server, until all is done."""
    program = [sys.executable, "-c", f"{set_up}\nfrom amends.cli.main import main; main()"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with closing(topics.on_kafka(folder, broker) if broker else Command(folder)) as command:
            command.write("amends.toml", workload.CATALOG)
            command.launch = partial(launch_afresh, program=program)
            server = Server(command)

            def send(some: Sequence[bytes]) -> None:
                with ThreadPoolExecutor(CLIENTS) as clients:
                    answers = clients.map(partial(server.ask, "/v1/events"), some)
                    assert {answer.json()["accepted"] for answer in answers} == {BATCH}
                assert server.ask("/v1/undo-requests?action_id=none").json()["as_of"]["behind"] == 0

            send(bodies[:1])
            began = time.perf_counter()
            send(bodies[1:])
            if set_up == _CHECKPOINTS:
                text = server.ask("/v1/checkpoint").json()["checkpoint"]
                assert f" {BATCH * len(bodies)} " in text
            return BATCH * (len(bodies) - 1) / (time.perf_counter() - began)
