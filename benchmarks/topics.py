"""Puts events on a ledger's topics, at little cost to the cores that are being measured."""

import asyncio
import json
import uuid
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import count, islice
from pathlib import Path

from aiokafka import AIOKafkaProducer

from benchmarks import workload
from support.drivers import Command

PARTITIONS = 6


def on_kafka(folder: Path, broker: str, prefix: str = "") -> Command:
    """`amends` for a ledger's topics, which are new unless a `prefix` is given."""
    (folder / "amends.toml").write_text(workload.CATALOG_WITH_UNDOS)
    command = Command(folder)
    settings = {"KAFKA": broker, "PREFIX": prefix or f"bench{uuid.uuid4().hex[:8]}"}
    settings |= {"PARTITIONS": str(PARTITIONS), "LOG_FORMAT": "json", "LOG_LEVEL": "debug"}
    command.env |= {f"AMENDS_{name}": value for name, value in settings.items()}
    if not prefix:
        command.run("status")  # It makes the topics.
    return command


def topic(command: Command, name: str = "actions") -> str:
    return f"{command.env['AMENDS_PREFIX']}.{name}"


def producer_for(command: Command) -> AIOKafkaProducer:
    return AIOKafkaProducer(bootstrap_servers=command.env["AMENDS_KAFKA"], max_batch_size=500_000)


async def send(producer: AIOKafkaProducer, to: str, events: Sequence[bytes], turn: int) -> None:
    """At most 800 events, as one batch, to the partition whose turn it is."""
    batch = producer.create_batch()
    for event in events:
        assert batch.append(key=None, value=event, timestamp=None)
    await (await producer.send_batch(batch, to, partition=turn % PARTITIONS))


def fill(command: Command, events: Iterable[bytes]) -> None:
    async def run() -> None:
        rest = iter(events)
        async with producer_for(command) as producer:
            for turn in count():
                if not (some := list(islice(rest, 500))):
                    return
                await send(producer, topic(command), some, turn)

    asyncio.run(run())


def stores_in(lines: Iterable[str]) -> Iterable[tuple[float, dict[str, int]]]:
    """From a projector's log: when it stored which of its positions."""
    for line in lines:
        if '"projected"' in line and line.rstrip().endswith("}"):
            said = json.loads(line)
            yield datetime.fromisoformat(said["timestamp"]).timestamp(), said["up_to"]
