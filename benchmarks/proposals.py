"""Measures how late the executor runs proposals when very many are waiting."""

import json
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.results import Result
from support.drivers import Command
from support.fork_server import launch_afresh
from support.processes import eventually, peak_megabytes
from support.servers import Server

WAITING, A_SECOND, BATCH = 100_000, 500, 50

# The tool writes each call to a file, so the benchmark need not query the server meanwhile.
TOOL = """
import time

calls = open("calls", "a", buffering=1)


async def send(task):
    print(task.action["action_id"], time.time(), file=calls)
"""


def measure(count: int = WAITING, a_second: int = A_SECOND) -> list[Result]:
    delay = count // a_second + 5  # So that all are waiting before the first is due.
    with (
        tempfile.TemporaryDirectory() as name,
        closing(Command(folder := Path(name), launch_afresh)) as command,
    ):
        command.write("texts.py", TOOL)
        command.write(
            "amends.toml", f'[tools.text]\nclass = 4\nrun = "texts:send"\ndelay = "{delay}s"'
        )
        server = Server(command)
        _propose(server, count, a_second)
        assert not (folder / "calls").read_text()
        time.sleep(delay)
        eventually(lambda: (folder / "calls").read_text().count("\n") >= count, 900)
        megabytes = peak_megabytes(server.process)
        eventually(lambda: server.ask("/v1/actions?limit=0&status=held").json()["total"] == 0)

        calls = [line.split() for line in (folder / "calls").read_text().splitlines()]
        with closing(sqlite3.connect(folder / ".amends/amends.sqlite")) as log:
            rows = log.execute("SELECT value, received FROM actions WHERE offset < ?", [count])
            due = {json.loads(raw)["action_id"]: at / 1000 + delay for raw, at in rows}
    assert sorted(name for name, _ in calls) == sorted(due)
    late = [float(at) - due[name] for name, at in calls]
    assert min(late) >= 0
    cuts = statistics.quantiles(late, n=100)
    return [
        Result(
            f"{count:,} proposals, {a_second} due a second: s late",
            f"{cuts[49]:.2f}, p99 {cuts[98]:.2f}, most {max(late):.2f}",
            "each within 1",
            max(late) <= 1,
        ),
        Result("those that were over a second late", f"{sum(each > 1 for each in late):,}"),
        Result("the server's peak memory, MB", f"{megabytes:.0f}"),
    ]


def _propose(server: Server, count: int, a_second: int) -> None:
    began = time.monotonic()
    for first in range(0, count, BATCH):
        time.sleep(max(0, began + first / a_second - time.monotonic()))
        texts = [
            {"type": "action.proposed", "action_id": f"text-{n}", "tool": "text"}
            | {"call_id": f"call-{n}", "args": {"to": f"+1555{n:07}", "body": "Your table is set."}}
            for n in range(first, first + BATCH)
        ]
        assert server.ask("/v1/events", texts).json()["accepted"] == BATCH
