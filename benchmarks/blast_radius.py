"""Times a blast radius, `show` and `find` over HTTP. The peer is a table of one row per action."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from decimal import Decimal
from functools import partial
from itertools import repeat
from urllib.parse import urlencode

from amends.domain.bounds import FOUND_ACTIONS
from benchmarks import generated, workload
from benchmarks.generated import Counts, Question
from benchmarks.peers import radius_tables
from benchmarks.results import Result, bounded, ratios
from support.drivers import Command
from support.fork_server import launch_afresh
from support.servers import Server

ROUNDS = 30


def measure(actions: int = 30_000_000) -> Iterator[Result]:
    with serving(actions) as server, radius_tables.with_final(actions) as peer:
        ours, theirs = beside(peer, server, Question(generated.WINDOW_ACTIONS), ROUNDS)
        yield bounded(f"a blast radius of 50,000 in {actions:,}, ms", ours, ".1f")
        yield bounded("  from a folded table with FINAL", theirs, ".1f")
        yield bounded("  amends' time over that", ratios(ours, theirs), ".1f", at_most=3)
        yield bounded(f"`show` in {actions:,}, ms", _showing(server, actions), ".0f", at_most=50)
        yield from time_finding(server, actions)


@contextmanager
def serving(actions: int) -> Iterator[Server]:
    with generated.ledger(actions) as folder, closing(Command(folder, launch_afresh)) as command:
        yield Server(command)


def beside(
    peer: radius_tables.Ask, server: Server, question: Question, rounds: int
) -> list[list[float]]:
    """Ask amends and the peer the same question, and return the milliseconds that each took."""

    def check(side: radius_tables.Ask) -> None:
        assert (counts := side(question)) == question.answer(), counts

    return _alternately(rounds, partial(check, partial(_radius, server)), partial(check, peer))


def _showing(server: Server, actions: int) -> list[float]:
    """Time `show`, each round for a different charge from across the ledger."""
    starts = range(0, actions - 100, actions // (ROUNDS + 1))
    charges = iter([_charge_after(server, n) for n in starts])

    def show() -> None:
        shown = server.ask(f"/v1/actions/{(charge := next(charges))}").json()
        assert (shown["action_id"], shown["action"]["amount"]) == (charge, "84.10"), shown
        assert [moment["state"] for moment in shown["timeline"][:2]] == ["started", "committed"]

    return _alternately(ROUNDS, show)[0]


def time_finding(server: Server, actions: int) -> Iterator[Result]:
    """Time the ways of finding a customer, each round for a different one."""
    calls, rounds = actions // 5, range(ROUNDS + 1)
    customers = [n * (min(calls, generated.CUSTOMERS) // len(rounds)) for n in rounds]
    totals = [5 * len(range(customer, calls, generated.CUSTOMERS)) for customer in customers]
    phones = [generated.FIRST_PHONE + customer for customer in customers]
    ids = [_charge_after(server, 5 * customer).upper() for customer in customers]
    cases: dict[str, tuple[str, str, Iterable[str], Iterable[int]]] = {
        "`find` of a phone number": ("find", "text", [f"(202) {n}" for n in phones], totals),
        "`find` of an id": ("find", "text", ids, repeat(1)),
        "`find` of what every action has": ("find", "text", repeat("USD"), repeat(FOUND_ACTIONS)),
        "`actions --subject`": ("actions", "subject", [f"+1202{n}" for n in phones], totals),
    }

    def check(route: str, parameter: str, questions: Iterator[tuple[str, int]]) -> None:
        text, total = next(questions)
        answer = server.ask(f"/v1/{route}?{urlencode({parameter: text, 'limit': 20})}").json()
        assert (answer["total"], len(answer["actions"])) == (total, min(total, 20)), answer

    for name, (route, parameter, texts, expected) in cases.items():
        questions = zip(texts, expected, strict=False)
        [times] = _alternately(ROUNDS, partial(check, route, parameter, questions))
        yield bounded(f"{name} in {actions:,}, ms", times, ".0f", under=300)


def _alternately(rounds: int, *sides: Callable[[], None]) -> list[list[float]]:
    """Run the sides alternately, and return each one's milliseconds. A first round warms up."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds + 1):
        for side, side_times in zip(sides, times, strict=True):
            began = time.perf_counter()
            side()
            side_times.append(1000 * (time.perf_counter() - began))
    return [side_times[1:] for side_times in times]


def _radius(server: Server, question: Question) -> Counts:
    asked = {"prompt_version": question.versions, "from": question.start, "to": question.end}
    answer = server.ask(f"/v1/blast-radius?{urlencode(asked, doseq=True)}").json()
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
