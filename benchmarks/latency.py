"""Measures the time from an agent's undo request to the compensator's call, and the cores used.

One `amends serve` runs every role, on Kafka and chDB. The peer is a bare relay, which runs first
and alone. Requests are sent on schedule whether or not earlier ones have finished, so a stall
counts against every request that it delays.
"""

import asyncio
import json
import math
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode

from aiokafka import AIOKafkaProducer

from benchmarks import throughput, topics, workload
from benchmarks.results import Result, bounded
from support.broker import any_broker
from support.drivers import Command
from support.processes import processor_seconds
from support.servers import Server

T = TypeVar("T")

# Each is a rate a second.
SENDS, ACTIONS, UNDOS, QUESTIONS = 50, 5, 2.5, 1
WARM_UP_SECONDS = 2
# The top rate is measured over this many events for each second of a load.
BACKLOG_FOR_A_SECOND = 5000


class Times(NamedTuple):
    """A median and a 99th percentile, in milliseconds."""

    median: float
    p99: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Times":
        p99 = sorted(seconds)[math.ceil(0.99 * len(seconds)) - 1]
        return cls(1000 * statistics.median(seconds), 1000 * p99)

    def result(self, what: str) -> Result:
        return Result(f"{what}, ms", f"{self.median:,.1f} (p99 {self.p99:,.1f})")


def measure(seconds: int = 40) -> Iterator[Result]:
    """Each load lasts `seconds`."""
    with any_broker() as broker:
        relay = _through_relay(broker, seconds)
        yield relay.result("request to call through a bare relay")
        with topics.new_ledger(broker) as command:
            server = Server(command)
            Trickle(command, WARM_UP_SECONDS).run()
            yield from _in_a_trickle(command, server, seconds, relay)
            yield from _at_half_the_top_rate(command, server, seconds)


def _through_relay(broker: str, seconds: int) -> Times:
    with topics.new_ledger(broker) as command:
        program = [sys.executable, Path(__file__).parent / "peers" / "relay.py"]
        arguments = [broker, command.env["AMENDS_PREFIX"]]
        with subprocess.Popen([*program, *arguments], cwd=command.folder) as relay:
            try:
                Trickle(command, WARM_UP_SECONDS).run()
                return Trickle(command, seconds).run()
            finally:
                relay.kill()


def _in_a_trickle(command: Command, server: Server, seconds: int, relay: Times) -> Iterator[Result]:
    trickle = Trickle(command, seconds)
    cores, called = _cores_during(trickle.run, server)
    yield called.result("through amends, in a trickle")
    yield bounded("  over the relay, median", [called.median / relay.median], ".1f", at_most=10)
    yield bounded("  over the relay, p99", [called.p99 / relay.p99], ".1f", at_most=40)
    yield bounded("cores that `serve` uses in that trickle", [cores], ".2f", at_most=0.35)

    time.sleep(min(seconds, 5))  # Let the last rows be stored.
    cores, _ = _cores_during(lambda: time.sleep(seconds / 2), server)
    yield bounded("  idle", [cores], ".3f", at_most=0.03)

    trickle = Trickle(command, seconds / 2)
    called = trickle.run(asking=server)
    yield (answered := Times.of(trickle.answers)).result("a blast radius in that trickle")
    yield bounded("  over the relay, median", [answered.median / relay.median], ".1f", at_most=25)
    yield called.result("  request to call meanwhile")


def _at_half_the_top_rate(command: Command, server: Server, seconds: int) -> Iterator[Result]:
    events = workload.events(10**9)
    top = throughput.rate(list(islice(events, BACKLOG_FOR_A_SECOND * seconds)), command, server)
    yield bounded("the top rate of all roles, events a second", [top], ",.0f")
    called = Trickle(command, seconds).run(load=list(islice(events, int(seconds * top / 2))))
    yield called.result("request to call at half of that")
    yield bounded("  its p99", [called.p99], ",.0f", at_most=1000)


def _cores_during(job: Callable[[], T], server: Server) -> tuple[float, T]:
    began, used = time.perf_counter(), processor_seconds(server.process)
    outcome = job()
    return (processor_seconds(server.process) - used) / (time.perf_counter() - began), outcome


class Trickle:
    """A light load: an agent that makes bookings, and asks for every second one to be undone."""

    def __init__(self, command: Command, seconds: float) -> None:
        self._command, self._seconds, self._name = command, seconds, uuid.uuid4().hex[:8]
        self._requested: dict[str, float] = {}
        self.answers: list[float] = []  # The seconds that each blast radius took.

    def run(self, load: Sequence[bytes] = (), asking: Server | None = None) -> Times:
        """Time each request until its call, optionally beside `load` or queries to `asking`."""
        asyncio.run(self._send(load, asking))
        calls = topics.wait_for_calls(self._command, self._requested)
        return Times.of([calls[name][0] - sent for name, sent in self._requested.items()])

    async def _send(self, load: Sequence[bytes], server: Server | None) -> None:
        each = math.ceil(len(load) / (self._seconds * SENDS))

        async def send_load(number: int) -> None:
            if some := load[number * each : (number + 1) * each]:
                await topics.send(producer, topics.topic(self._command), some, number)

        async def undo(n: int) -> None:
            name = f"{self._name}-{int(n * ACTIONS / UNDOS)}"
            self._requested[name] = await topics.request_undo(producer, self._command, name)

        async with topics.producer_for(self._command) as producer:
            await producer.partitions_for(topics.topic(self._command, "undos"))
            jobs = [
                self._steadily(ACTIONS, lambda n: self._book(producer, f"{self._name}-{n}", n)),
                self._steadily(UNDOS, undo, after=0.5),
            ]
            if load:
                jobs.append(self._steadily(SENDS, send_load))
            if server:
                jobs.append(
                    self._steadily(QUESTIONS, lambda n: self._ask(producer, server, n), 0.05)
                )
            await asyncio.gather(*jobs)

    async def _steadily(
        self, a_second: float, job: Callable[[int], Awaitable[None]], after: float = 0
    ) -> None:
        async def at_its_time(n: int) -> None:
            await asyncio.sleep(after + n / a_second)
            await job(n)

        await asyncio.gather(*map(at_its_time, range(math.ceil(self._seconds * a_second))))

    async def _book(self, producer: AIOKafkaProducer, name: str, number: int) -> None:
        """Report a booking, dated a day before the load so that a window can tell them apart."""
        action = {"action_id": name, "prompt_version": name, "call_id": name, "tool": "book"}
        action |= {"result": {"id": name}, "ts": (workload.START - timedelta(1)).isoformat()}
        await topics.send(
            producer, topics.topic(self._command), [json.dumps(action).encode()], number
        )

    async def _ask(self, producer: AIOKafkaProducer, server: Server, n: int) -> None:
        """The answer must count a booking that Kafka has only just acknowledged."""
        await self._book(producer, name := f"{self._name}-asked-{n}", n)
        day = {"from": workload.START - timedelta(2), "to": workload.START - timedelta(hours=1)}
        path = f"/v1/blast-radius?{urlencode(day | {'prompt_version': name})}"
        began = time.perf_counter()
        while not (answer := (await asyncio.to_thread(server.ask, path)).json())["actions"]:
            assert answer["as_of"]["behind"]  # The server was too far behind to wait, and said so.
        assert answer["actions"] == 1
        self.answers.append(time.perf_counter() - began)
