"""Measures an action's bytes on disk: in Kafka, in ClickHouse and in the reservations' cache."""

import asyncio
import tempfile
from pathlib import Path

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from amends.app.arguments import StrictMatch
from amends.app.gate import limits
from amends.app.settings import Settings
from amends.app.wiring import open_gate, open_ledger, open_log
from amends.domain.catalog.model import Catalog
from amends.domain.events.parser import read_event
from amends.domain.gate.write_checks import GateRequest
from amends.domain.offsets import Topic
from amends.streams.log.protocol import batched
from benchmarks import workload
from benchmarks.results import Result
from support.broker import Broker, own_broker

SENT_ALONE = 2_000
HOLDS = 5_000

_TABLES = "SELECT DISTINCT table FROM system.parts WHERE database = currentDatabase()"
_BYTES = "SELECT sum(bytes_on_disk) FROM system.parts WHERE database = currentDatabase() AND active"


async def in_kafka(broker: Broker, prefix: str, batches: list[list[bytes]], zstd: bool) -> float:
    """Return the bytes for each event in one replica, without Kafka's preallocated indexes."""
    async with open_log(Settings(kafka=broker.address, prefix=prefix)) as log:
        if zstd:
            await compress(broker, f"{prefix}.actions")
        for batch in batches:
            await log.append(Topic.ACTIONS, batch)
        count = sum((await log.ends()).values())
    assert count == sum(map(len, batches))
    return size_of(broker.folder, f"data/{prefix}.actions-*/*.log") / count


def size_of(folder: Path, pattern: str) -> int:
    return sum(file.stat().st_size for file in folder.glob(pattern))


async def compress(broker: Broker, topic: str) -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=broker.address)
    await admin.start()
    try:
        settings = {"compression.type": "zstd", "message.timestamp.type": "LogAppendTime"}
        await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, settings)])
        await asyncio.sleep(1)  # Wait for the controller to pass the change to the broker.
    finally:
        await admin.close()


async def in_clickhouse(broker: Broker, prefix: str, folder: Path, actions: int) -> float:
    """Return the bytes for each action in all tables, once their parts are merged."""
    (catalog := folder / "amends.toml").write_text(workload.CATALOG)
    settings = Settings(kafka=broker.address, prefix=prefix, data=folder, catalog=catalog)
    async with open_ledger(settings) as ledger:
        await ledger.pipeline.catch_up()
        [(stored,)] = await ledger.database.rows("SELECT uniqExact(key) FROM reports")
        assert stored == actions
        for (table,) in await ledger.database.rows(_TABLES):
            await ledger.database.command(f"OPTIMIZE TABLE {table} FINAL")
        [(size,)] = await ledger.database.rows(_BYTES)
    return size / actions


async def in_cache(broker: Broker, events: list[bytes], folder: Path) -> float:
    """Return the bytes for each reservation, when all count against one limit."""
    catalog = Catalog.parse(workload.CATALOG, "the catalog")
    actions = (read_event(event, catalog) for event in events if b'"charge"' in event)
    asks = [GateRequest.of(action.model_copy(update={"status": "started"})) for action in actions]
    settings = Settings(kafka=broker.address, prefix="held", data=folder)
    async with open_gate(settings, catalog) as gate:
        limit = limits.LimitRequest("charges", "ana", StrictMatch(tool="charge"), count=len(asks))
        await limits.set_limit(gate, limit)
        grants = await gate.ask(asks)
    assert sum(grant.is_recorded for grant in grants) == len(asks)
    return size_of(folder, "held.*.book-*") / len(asks)


def measure(actions: int = 300_000) -> list[Result]:
    events = list(workload.events(actions))
    full, alone = list(batched(events)), [[event] for event in events[:SENT_ALONE]]
    sizes = {"its JSON": sum(map(len, events)) / actions}
    with own_broker() as broker, tempfile.TemporaryDirectory() as folder:
        for what, prefix, batches, zstd in (
            ("Kafka, in full batches", "full", full, False),
            ("Kafka, each sent alone", "alone", alone, False),
            ("Kafka with zstd, in full batches", "full-zstd", full, True),
            ("Kafka with zstd, each sent alone", "alone-zstd", alone, True),
        ):
            sizes[what] = asyncio.run(in_kafka(broker, prefix, batches, zstd))
        # From the compressed topic, which shows that amends reads it.
        sizes["ClickHouse"] = asyncio.run(in_clickhouse(broker, "full-zstd", Path(folder), actions))
        some = events[: HOLDS * len(workload.TOOLS)]
        sizes["the cache, if it is a hold"] = asyncio.run(in_cache(broker, some, Path(folder)))
    return [Result(f"bytes an action: {what}", f"{size:.0f}") for what, size in sizes.items()]
