"""Runs each role as a process of its own, on Kafka and one shared ClickHouse.

It measures how each role's memory grows with ten times the events, and what a second projector
adds.
"""

import json
import subprocess
import time
from collections.abc import Iterable, Iterator
from itertools import islice

from amends.domain.roles import Role
from benchmarks import topics, workload
from benchmarks.results import Result, bounded, ratios
from support.broker import any_broker
from support.processes import eventually, peak_megabytes
from support.servers import Server

ROUNDS = 3


def measure(events: int = 1_500_000) -> Iterator[Result]:
    with any_broker() as broker:
        yield from memory(broker, events // 10)
        yield from second_projector(broker, events // 4)


def memory(broker: str, few: int) -> Iterator[Result]:
    with topics.new_fleet(broker, **topics.VERBOSE) as command:
        workers = {role: command.start("worker", "--role", role) for role in Role}
        server, events, peaks = Server(command, "--no-workers"), workload.events(10**9), []
        for more, total in (few, few), (9 * few, 10 * few):
            topics.fill(command, _some_undone(islice(events, more)))
            _wait_for(server, total)
            peaks.append({role: peak_megabytes(worker) for role, worker in workers.items()})
    for role in Role:
        before, after = (each[role] for each in peaks)
        yield bounded(f"{role}, peak MB over {few:,} events", [before], ".0f")
        yield bounded(f"  over {10 * few:,}", [after], ".0f", under=1000)
        yield bounded("  their ratio", [after / before], ".2f", under=1.1)


def second_projector(broker: str, size: int) -> Iterator[Result]:
    events = list(workload.events(size))
    rounds = [[_rate_of(count, events, broker) for count in (1, 2)] for _ in range(ROUNDS)]
    one, two = zip(*rounds, strict=True)
    yield bounded("one projector, events a second", one, ",.0f")
    yield bounded("two, with three partitions each", two, ",.0f")
    yield bounded("their ratio", ratios(two, one), ".2f")


def _some_undone(events: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the events, with an undo request for one in a hundred, which is always a charge."""
    for n, event in enumerate(events):
        yield event
        if n % 100 == 3:
            named = {name: json.loads(event)[name] for name in ("tenant_id", "action_id")}
            yield json.dumps({"type": "undo.requested", **named}).encode()


def _wait_for(server: Server, actions: int) -> None:
    def count(query: str) -> int:
        return server.ask(f"/v1/blast-radius?{query}").json()["actions"]

    def all_are_undone() -> bool:
        time.sleep(2)
        return count("undo_state=reversed") == actions // 100

    eventually(all_are_undone, 600)
    assert count("") == actions


def _rate_of(projectors: int, events: list[bytes], broker: str) -> float:
    """Measure the rate after the last event is sent. The projectors must share the partitions."""
    with topics.new_fleet(broker, **topics.VERBOSE) as command:
        workers = [command.start("worker", "--role", "projector") for _ in range(projectors)]
        rest, share = iter(events), topics.PARTITIONS // projectors

        def are_settled() -> bool:
            since = time.time()
            topics.fill(command, islice(rest, 500 * topics.PARTITIONS))
            time.sleep(1)
            return all(len(_positions([w], since=since)) == share for w in workers)

        eventually(are_settled)
        topics.fill(command, rest)
        sent = time.time()
        eventually(lambda: sum(_positions(workers).values()) == len(events))
        shares = [set(_positions([worker], since=sent)) for worker in workers]
        assert sum(map(len, shares)) == len(set().union(*shares)) == topics.PARTITIONS, shares
        assert command.json("sql", "SELECT uniqExact(action_id) FROM reports")["rows"] == [
            [len(events)]
        ]
        times = sorted(at for at, _ in _stores(workers) if at > sent)
        stored_before = sum(_positions(workers, until=times[0]).values())
        return (len(events) - stored_before) / (times[-1] - times[0])


def _stores(workers: Iterable[subprocess.Popen]) -> list[tuple[float, dict[str, int]]]:
    lines = (line for worker in workers for line in worker.output().splitlines())
    return sorted(topics.stores_in(lines), key=lambda store: store[0])


def _positions(
    workers: Iterable[subprocess.Popen], since: float = 0, until: float = float("inf")
) -> dict[str, int]:
    return {p: n for at, ends in _stores(workers) if since < at <= until for p, n in ends.items()}
