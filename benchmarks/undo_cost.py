"""Compares the cost of one undo in a long call, on a busy target, and in a small ledger.

Each ledger is behind an `amends serve` on Kafka. The cost is the processor time of the server's
main thread, which runs the rules, from the request until just after the provider call. Each round
runs every case once.
"""

import asyncio
import json
import statistics
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from benchmarks import throughput, topics, workload
from benchmarks.results import Result, bounded
from support.broker import any_broker
from support.drivers import Command
from support.servers import Server

ROUNDS = 21  # The first round only warms up.
SETTLE_SECONDS = 0.1  # Time to record the outcome and to run the rules on it.


class Case(NamedTuple):
    name: str
    command: Command
    server: Server
    action_ids: list[str]


def measure(steps: int = 20_000) -> Iterator[Result]:
    with (
        any_broker() as broker,
        topics.new_ledger(broker) as small_ledger,
        topics.new_ledger(broker) as large_ledger,
    ):
        small, large = ((each, Server(each)) for each in (small_ledger, large_ledger))
        throughput.rate(_charges("alone", ROUNDS), *small)
        throughput.rate(_charges("step", steps, call_id="long"), *large)
        throughput.rate(_charges("write", steps, target="account/1"), *large)
        cases = [
            Case("in a small ledger", *small, _newest_first("alone", ROUNDS)),
            Case(f"at the start of a call of {steps:,}", *large, _newest_first("step", ROUNDS)),
            Case("in its middle", *large, _newest_first("step", steps // 2)),
            Case("at its end", *large, _newest_first("step", steps)),
            Case(f"on a target with {steps:,} writes", *large, _newest_first("write", steps)),
        ]
        rounds = [[asyncio.run(_undo(case, round_)) for case in cases] for round_ in range(ROUNDS)]
    least = statistics.median(round_[0][0] for round_ in rounds[1:])
    for n, case in enumerate(cases):
        costs, waits = zip(*(round_[n] for round_ in rounds[1:]), strict=True)
        yield bounded(f"an undo {case.name}, processor ms", costs, ".1f")
        yield bounded("  request to call, ms", waits, ".1f")
        if n:
            ratio = statistics.median(costs) / least
            yield bounded(
                "  its processor time over the small ledger's", [ratio], ".2f", at_most=1.5
            )


def _charges(name: str, count: int, **fields: str) -> list[bytes]:
    def charge(n: int) -> dict[str, object]:
        return {
            "action_id": f"{name}-{n}",
            "call_id": f"{name}-{n}",
            "tool": "charge",
            "ts": (workload.START + timedelta(seconds=n)).isoformat(),
            "args": {"cents": n + 1, "currency": "usd"},
            "result": {"id": f"ref_{name}_{n}"},
        }

    return [json.dumps(charge(n) | fields).encode() for n in range(count)]


def _newest_first(name: str, end: int) -> list[str]:
    return [f"{name}-{end - 1 - round_}" for round_ in range(ROUNDS)]


async def _undo(case: Case, round_: int) -> tuple[float, float]:
    """Undo one action. Return the processor time and the time until the call, in milliseconds."""
    action_id = case.action_ids[round_]
    async with topics.producer_for(case.command) as producer:
        await producer.partitions_for(topics.topic(case.command, "undos"))
        before = _main_thread_ms(case.server)
        sent = await topics.request_undo(producer, case.command, action_id)
    called, _ = topics.wait_for_calls(case.command, [action_id])[action_id]
    await asyncio.sleep(SETTLE_SECONDS)
    return _main_thread_ms(case.server) - before, 1000 * (called - sent)


def _main_thread_ms(server: Server) -> float:
    return int(Path(f"/proc/{server.process.pid}/schedstat").read_text().split()[0]) / 1e6
