"""Measures the state store: its cost for each action, and a refill, a restart and a takeover.

Workers with all roles run on Kafka and a shared ClickHouse, whose reports are generated with SQL.
Each measurement starts with a request to undo an old booking, and ends when that undo reaches the
compensator.
"""

import asyncio
import shutil
import subprocess
import time
from collections.abc import Iterator

from amends.app.settings import Settings
from amends.app.wiring import open_ledger
from benchmarks import generated, topics
from benchmarks.results import Result, bounded
from support.broker import any_broker
from support.drivers import Command
from support.processes import kill, processor_seconds

JOIN_SECONDS = 10  # For a standby to start, and to join the consumer groups.
LONGEST_SECONDS = 3600
_BOOKINGS = "SELECT DISTINCT tenant_id, action_id FROM reports WHERE tool = 'book' LIMIT 4"

Bookings = list[tuple[str, str]]


def measure(actions: int = 1_000_000) -> Iterator[Result]:
    with any_broker() as broker:
        for size in actions // 10, actions:
            with topics.new_fleet(broker) as command:
                bookings = asyncio.run(_add_reports(command, size))
                yield from _refill_and_restart(command, bookings, size)
                if size == actions:
                    yield _take_over(command, bookings)


async def _add_reports(command: Command, size: int) -> Bookings:
    kafka, prefix, url = (command.env[f"AMENDS_{n}"] for n in ("KAFKA", "PREFIX", "CLICKHOUSE"))
    settings = Settings(kafka=kafka, prefix=prefix, clickhouse=url, data=command.folder / ".amends")
    async with open_ledger(settings) as ledger:
        await generated.add_reports(ledger.database, 0, size)
        return list(await ledger.database.rows(_BOOKINGS))


def _refill_and_restart(command: Command, bookings: Bookings, size: int) -> Iterator[Result]:
    """Time two starts: one with no store, as if it were lost, and one with the refilled store."""
    runs = []
    for _ in range(2):
        began, worker = time.time(), command.start("worker")
        called, _ = _undo(command, bookings)
        runs.append((called - began, processor_seconds(worker)))
        _stop(worker)
    (refill, refill_processor), (restart, restart_processor) = runs
    files = (path for path in command.folder.glob(".amends/*.state/**/*") if path.is_file())
    yield bounded(f"refilling a lost store of {size:,} actions, s", [refill], ".1f")
    microseconds = 1e6 * (refill_processor - restart_processor) / size
    yield bounded("  processor time for an action, µs", [microseconds], ".0f")
    yield bounded("  bytes for an action", [sum(f.stat().st_size for f in files) / size], ".0f")
    yield bounded("  restarting after SIGTERM, s", [restart], ".1f")


def _take_over(command: Command, bookings: Bookings) -> Result:
    shutil.copytree(command.folder / ".amends", command.folder / "standby")
    workers = [command.start("worker")]
    command.env["AMENDS_DATA"] = str(command.folder / "standby")
    workers.append(command.start("worker"))
    time.sleep(JOIN_SECONDS)
    _, active = _undo(command, bookings)
    time.sleep(1)  # Let the outcome be recorded.
    killed = time.time()
    kill(next(worker for worker in workers if worker.pid == active))
    called, _ = _undo(command, bookings)
    return bounded("  a standby taking over after SIGKILL, s", [called - killed], ".1f")


def _undo(command: Command, bookings: Bookings) -> tuple[float, int]:
    """Undo the next booking, and return when the compensator was called and in which process."""
    tenant_id, action_id = bookings.pop()

    async def request() -> None:
        async with topics.producer_for(command) as producer:
            await topics.request_undo(producer, command, action_id, tenant_id=tenant_id)

    asyncio.run(request())
    return topics.wait_for_calls(command, [action_id], LONGEST_SECONDS)[action_id]


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.terminate()
    assert worker.wait() == 0, worker.output()
