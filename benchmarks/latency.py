"""From an agent's send to the database, to an answer, and to the compensator's call.

One `amends serve` runs every role, on Kafka and chDB. The probes keep to their times whatever has
become of those before, so a stall counts against each one that it delays.
"""

import asyncio
import json
import math
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

from aiokafka import AIOKafkaProducer

from benchmarks import topics, workload
from benchmarks.results import Result, bounded
from support.broker import any_broker
from support.drivers import Command
from support.processes import eventually
from support.servers import Server

T = TypeVar("T")

BACKLOG, SECONDS, LONE_UNDOS = 300_000, 40, 20
# So many a second.
SENDS, ACTIONS, UNDOS, QUESTIONS = 50, 5, 2.5, 0.5

COMPENSATOR = """
import time

calls = open("calls.txt", "a", buffering=1)


async def undo(undo):
    calls.write(f"{undo.action['action_id']} {time.time()}\\n")
"""


def measure() -> Iterator[Result]:
    with any_broker() as broker, tempfile.TemporaryDirectory() as name:
        Path(name, "provider.py").write_text(COMPENSATOR)
        Path(name, "calls.txt").touch()
        with closing(topics.on_kafka(Path(name), broker)) as command:
            server, events = Server(command), workload.events(10**9)
            yield _percentiles("a lone undo.requested to the call, ms", lone(command, server))
            yield from under_load("probes alone", [], command, server)
            top = top_rate(list(islice(events, BACKLOG)), command, server)
            yield bounded("the top rate of all roles, events a second", [top], ",.0f")
            load = list(islice(events, int(SECONDS * top / 2)))
            yield from under_load("half of that", load, command, server)


def top_rate(events: list[bytes], command: Command, server: Server) -> float:
    began = time.perf_counter()
    topics.fill(command, events)
    eventually(lambda: server.ask("/v1/rejects").json()["as_of"]["behind"] == 0)
    return len(events) / (time.perf_counter() - began)


def lone(command: Command, server: Server) -> list[float]:
    async def run() -> list[float]:
        async with topics.producer_for(command) as producer:
            return await Probes("lone", producer, command, server).one_at_a_time()

    return asyncio.run(run())


def under_load(name: str, load: list[bytes], command: Command, server: Server) -> Iterator[Result]:
    async def run() -> list[list[float]]:
        async with topics.producer_for(command) as producer:
            return await Probes(name, producer, command, server).beside(load)

    stored, answered, called = asyncio.run(run())
    yield _percentiles(f"{name}: to ClickHouse, ms", stored)
    yield _percentiles("  to a blast radius that counts it", answered)
    yield _percentiles("  from undo.requested to the call", called)


class Probes:
    def __init__(
        self, name: str, producer: AIOKafkaProducer, command: Command, server: Server
    ) -> None:
        self._name, self._producer = name.replace(" ", "-"), producer
        self._command, self._server = command, server

    async def one_at_a_time(self) -> list[float]:
        """Each request comes to roles that have nothing else to do. The first is to warm up."""
        seconds = []
        for n in range(1 + LONE_UNDOS):
            await self._book(f"{self._name}-undone-{n}", n)
            await self._ask(n)
            await asyncio.sleep(1)
            seconds += self._until_called(dict([await self._undo(n)]))
        return seconds[1:]

    async def beside(self, load: list[bytes]) -> list[list[float]]:
        async def send_load(turn: int) -> None:
            if some := load[turn * each : (turn + 1) * each]:
                await topics.send(self._producer, topics.topic(self._command), some, turn)

        each = len(load) // (SECONDS * SENDS)
        for n in range(int(SECONDS * UNDOS)):
            await self._book(f"{self._name}-undone-{n}", n)
        await self._ask(-1)
        _, sent, answered, asked = await asyncio.gather(
            _steadily(SENDS, send_load),
            _steadily(ACTIONS, lambda n: self._book(f"{self._name}-sent-{n}", n)),
            _steadily(QUESTIONS, self._ask),
            _steadily(UNDOS, self._undo),
        )
        await self._ask(-2)
        return [self._until_stored(sent), answered, self._until_called(dict(asked))]

    async def _book(self, name: str, turn: int) -> tuple[float, str, int]:
        """When it was sent, and where it went. It lies a day before the load."""
        action = {"action_id": name, "prompt_version": name, "call_id": name, "tool": "book"}
        action |= {"result": {"id": name}, "ts": (workload.START - timedelta(1)).isoformat()}
        sent, number = time.time(), turn % topics.PARTITIONS
        stored = await self._producer.send_and_wait(
            topics.topic(self._command), json.dumps(action).encode(), partition=number
        )
        return sent, f"actions/{number}", stored.offset

    async def _ask(self, n: int) -> float:
        sent, *_ = await self._book(name := f"{self._name}-asked-{n}", n)
        day = {"from": workload.START - timedelta(2), "to": workload.START - timedelta(hours=1)}
        path = f"/v1/blast-radius?{urlencode(day | {'prompt_version': name})}"
        while not (answer := (await asyncio.to_thread(self._server.ask, path)).json())["actions"]:
            assert answer["as_of"]["behind"]  # It was too far behind to wait, and said so.
        assert answer["actions"] == 1
        return time.time() - sent

    async def _undo(self, n: int) -> tuple[str, float]:
        request = {"type": "undo.requested", "action_id": f"{self._name}-undone-{n}"}
        sent, undos = time.time(), topics.topic(self._command, "undos")
        await self._producer.send_and_wait(undos, json.dumps(request).encode())
        return request["action_id"], sent

    def _until_stored(self, sent: list[tuple[float, str, int]]) -> list[float]:
        """The projector stores a position after its rows."""
        stores = list(topics.stores_in(self._server.process.output().splitlines()))
        return [
            next(at for at, ends in stores if ends.get(partition, 0) > offset) - began
            for began, partition, offset in sent
        ]

    def _until_called(self, asked: dict[str, float]) -> list[float]:
        def calls() -> list[list[str]]:
            lines = (self._command.folder / "calls.txt").read_text().splitlines()
            return [line.split() for line in lines if line.split()[0] in asked]

        eventually(lambda: len(calls()) >= len(asked))
        assert Counter(name for name, _ in calls()) == Counter(asked.keys())
        return [float(at) - asked[name] for name, at in calls()]


async def _steadily(a_second: float, job: Callable[[int], Awaitable[T]]) -> list[T]:
    async def at_its_time(n: int) -> T:
        await asyncio.sleep(n / a_second)
        return await job(n)

    return await asyncio.gather(*map(at_its_time, range(int(SECONDS * a_second))))


def _percentiles(what: str, seconds: list[float]) -> Result:
    p99 = sorted(seconds)[math.ceil(0.99 * len(seconds)) - 1]
    measured = f"{1000 * statistics.median(seconds):,.0f} (p99 {1000 * p99:,.0f})"
    return Result(what, measured, "p99 under 1,000", p99 < 1)
