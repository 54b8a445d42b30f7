"""Creates ledgers on Kafka, and sends to them with little use of the cores being measured."""

import asyncio
import json
import tempfile
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import count, islice
from pathlib import Path

from aiokafka import AIOKafkaProducer

from benchmarks import workload
from support.clickhouse_front import Front
from support.drivers import Command
from support.fork_server import launch_afresh
from support.processes import eventually

PARTITIONS = 6

# The compensator writes each call to a file: the action id, the time and the process id.
COMPENSATOR = """
import os, time

calls = open("calls.txt", "a", buffering=1)


async def undo(undo):
    calls.write(f"{undo.action['action_id']} {time.time()} {os.getpid()}\\n")
"""
# With these, a projector logs the positions that `stores_in` reads.
VERBOSE = {"AMENDS_LOG_FORMAT": "json", "AMENDS_LOG_LEVEL": "debug"}


def on_kafka(folder: Path, broker: str, **env: str) -> Command:
    """Return `amends` for a ledger on Kafka. Its topics are new unless `env` has AMENDS_PREFIX."""
    command = Command(folder, launch_afresh)
    command.write("amends.toml", workload.CATALOG_WITH_UNDOS)
    command.write("provider.py", COMPENSATOR)
    command.write("calls.txt", "")
    command.env |= {"AMENDS_KAFKA": broker, "AMENDS_PARTITIONS": str(PARTITIONS)}
    command.env |= {"AMENDS_PREFIX": f"bench{uuid.uuid4().hex[:8]}"} | env
    if "AMENDS_PREFIX" not in env:
        command.run("status")  # This creates the topics.
    return command


@contextmanager
def new_ledger(broker: str, **env: str) -> Iterator[Command]:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(on_kafka(Path(folder), broker, **env)) as command,
    ):
        yield command


@contextmanager
def new_fleet(broker: str, **env: str) -> Iterator[Command]:
    """Yield a new ledger with a ClickHouse that several processes can share."""
    with tempfile.TemporaryDirectory() as folder:
        (front := Front(Path(folder))).start()
        try:
            with new_ledger(broker, AMENDS_CLICKHOUSE=front.url, **env) as command:
                yield command
        finally:
            front.stop()


def wait_for_calls(
    command: Command, action_ids: Collection[str], seconds: float = 90
) -> dict[str, tuple[float, int]]:
    """Wait for exactly one call for each action, and return each call's time and process id."""

    def calls() -> list[list[str]]:
        lines = (command.folder / "calls.txt").read_text().split("\n")[:-1]
        return [call for call in map(str.split, lines) if call[0] in action_ids]

    eventually(lambda: len(calls()) >= len(action_ids), seconds)
    assert sorted(name for name, *_ in calls()) == sorted(action_ids)
    return {name: (float(at), int(pid)) for name, at, pid in calls()}


async def request_undo(
    producer: AIOKafkaProducer, command: Command, action_id: str, **fields: str
) -> float:
    """Send an undo request, and return the time at which it was sent."""
    request = json.dumps({"type": "undo.requested", "action_id": action_id, **fields}).encode()
    sent = time.time()
    await producer.send_and_wait(topic(command, "undos"), request)
    return sent


def topic(command: Command, name: str = "actions") -> str:
    return f"{command.env['AMENDS_PREFIX']}.{name}"


def producer_for(command: Command) -> AIOKafkaProducer:
    return AIOKafkaProducer(bootstrap_servers=command.env["AMENDS_KAFKA"], max_batch_size=500_000)


async def send(producer: AIOKafkaProducer, to: str, events: Sequence[bytes], number: int) -> None:
    """Send at most 800 events as one batch. The batch's number chooses the partition."""
    batch = producer.create_batch()
    for event in events:
        assert batch.append(key=None, value=event, timestamp=None)
    await (await producer.send_batch(batch, to, partition=number % PARTITIONS))


def fill(command: Command, events: Iterable[bytes]) -> None:
    async def run() -> None:
        rest = iter(events)
        async with producer_for(command) as producer:
            for number in count():
                if not (some := list(islice(rest, 500))):
                    return
                await send(producer, topic(command), some, number)

    asyncio.run(run())


def stores_in(lines: Iterable[str]) -> Iterable[tuple[float, dict[str, int]]]:
    """Read a projector's log lines, and yield the time and the positions of each insert."""
    for line in lines:
        if '"projected"' in line and line.rstrip().endswith("}"):
            entry = json.loads(line)
            yield datetime.fromisoformat(entry["timestamp"]).timestamp(), entry["up_to"]
