"""How long an answer takes as the ledger grows, and beside two other ways to keep one.

Each size is behind an `amends serve` of its own. The sides take turns, after one turn to warm up.
"""

import asyncio
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from datetime import timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from amends.app.settings import Settings
from amends.app.wiring import open_ledger
from benchmarks import generated, workload
from benchmarks.command import amends
from benchmarks.generated import Counts, Question
from benchmarks.peers import radius_tables
from benchmarks.results import Result, bounded, ratios
from support.drivers import Command
from support.servers import Server

SIZES = SMALL, MIDDLE, LARGE = 3_000_000, 10_000_000, 30_000_000
WINDOW, WEEK = Question(generated.WINDOW), Question(timedelta(weeks=1))
QUICK_TURNS, SLOW_TURNS = 30, 5


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(grow(folder := Path(name)))
        with ExitStack() as stack:
            small, middle, large = (
                Server(stack.enter_context(closing(Command(folder / str(n))))) for n in SIZES
            )
            yield from as_it_grows(small, middle, large)
            yield from showing(small, large)
            yield from beside_final(large, folder / "final")
            yield from beside_postgres(middle)
        yield from cold(folder / str(LARGE))


async def grow(folder: Path) -> None:
    """A ledger of each size, in a folder of that name."""
    for before, size in zip((0, *SIZES), SIZES, strict=False):
        if before:
            shutil.copytree(folder / str(before), folder / str(size), symlinks=True)
        async with open_ledger(Settings(data=folder / str(size) / ".amends")) as ledger:
            await generated.add(ledger, before, size)
    os.sync()  # Or writing them out would still be taking a core.


def as_it_grows(*servers: Server) -> Iterator[Result]:
    sides = (partial(_radius, server) for server in servers)
    small, middle, large = _answering(WINDOW, QUICK_TURNS, *sides)
    yield bounded("a window of 50,000 in 3 million actions, ms", small, ".0f")
    yield bounded("in 10 million", middle, ".0f", under=200)
    yield bounded("in 30 million", large, ".0f")
    yield bounded("30 million over 3 million", ratios(large, small), ".2f", at_most=1.5)


def showing(*servers: Server) -> Iterator[Result]:
    """Another charge each time, from all over the ledger."""

    def side(server: Server, size: int) -> Callable[[], None]:
        starts = range(0, size, size // (QUICK_TURNS + 1))
        charges = iter([_charge_after(server, n) for n in starts])

        def show() -> None:
            shown = server.ask(f"/v1/actions/{(charge := next(charges))}").json()
            assert (shown["action_id"], shown["action"]["amount"]) == (charge, "84.10"), shown

        return show

    small, large = _in_turns(QUICK_TURNS, *map(side, servers, (SMALL, LARGE)))
    yield bounded("show, in 3 million actions, ms", small, ".0f")
    yield bounded("in 30 million", large, ".0f", under=100)
    yield bounded("30 million over 3 million", ratios(large, small), ".2f", at_most=2)


def beside_final(server: Server, folder: Path) -> Iterator[Result]:
    """Partitions by day count an action twice if its reports differ on the day. None here does."""
    for what, partitions in ("in one partition", "tuple()"), ("by day", "toDate(ts)"):
        with radius_tables.with_final(folder / what.replace(" ", "-"), LARGE, partitions) as peer:
            os.sync()
            ours, theirs = _answering(WINDOW, SLOW_TURNS, partial(_radius, server), peer)
        yield bounded(f"the window in 30 million, FINAL {what}, ms", theirs, ",.0f")
        yield bounded("its time over amends'", ratios(theirs, ours), ".1f", at_least=20)


def beside_postgres(server: Server) -> Iterator[Result]:
    with radius_tables.in_postgres(MIDDLE) as peer:
        ours, theirs = _answering(WEEK, SLOW_TURNS, partial(_radius, server), peer)
    yield bounded("a week, 2.4 million of 10 million actions, ms", ours, ",.0f")
    yield bounded("in PostgreSQL", theirs, ",.0f")
    yield bounded("its time over amends'", ratios(theirs, ours), ".1f", at_least=5)


def cold(folder: Path) -> Iterator[Result]:
    window = ("--from", WINDOW.start.isoformat(), "--to", WINDOW.end.isoformat())
    asked = ("blast-radius", "--prompt-version", *WINDOW.versions, *window)
    runs = [amends(folder, *asked) for _ in range(SLOW_TURNS)]
    assert all(_counts(run.answer) == WINDOW.answer() for run in runs)
    yield bounded("`amends blast-radius` in 30 million, seconds", [r.seconds for r in runs], ".2f")
    yield bounded("its peak memory, MB", [run.megabytes for run in runs], ".0f")


def _answering(
    question: Question, turns: int, *sides: Callable[[Question], Counts]
) -> list[list[float]]:
    def check(side: Callable[[Question], Counts]) -> None:
        assert (counts := side(question)) == question.answer(), counts

    return _in_turns(turns, *(partial(check, side) for side in sides))


def _in_turns(turns: int, *sides: Callable[[], None]) -> list[list[float]]:
    """Each side's milliseconds."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(turns + 1):
        for side, taken in zip(sides, times, strict=True):
            began = time.perf_counter()
            side()
            taken.append(1000 * (time.perf_counter() - began))
    return [taken[1:] for taken in times]


def _radius(server: Server, question: Question) -> Counts:
    asked = {"prompt_version": question.versions, "from": question.start, "to": question.end}
    return _counts(server.ask(f"/v1/blast-radius?{urlencode(asked, doseq=True)}").json())


def _counts(answer: dict[str, Any]) -> Counts:
    return {
        row.get("tool", ""): (
            *(row[name] for name in ("actions", "calls", "open")),
            Decimal(row["amounts"].get("USD", 0)),
        )
        for row in (*answer["groups"], answer)
    }


def _charge_after(server: Server, n: int) -> str:
    start = workload.START + n * generated.GAP
    asked = {"tool": "charge", "from": start, "to": start + timedelta(seconds=5), "limit": 1}
    return server.ask(f"/v1/actions?{urlencode(asked)}").json()["actions"][0]["action_id"]
