"""Measures what the gate costs a write, and how many holds a second it grants under one limit."""

import json
import multiprocessing
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import amends
from amends.sdk.gate import admission
from benchmarks.results import Result, spread
from support.broker import any_broker
from support.drivers import Command
from support.fork_server import launch_afresh
from support.servers import ADMIN, Server

CLIENTS, FIT, ASKED, OTHER_RULES = 16, 4000, 4400, 5
CATALOG = '[tools.charge]\nclass = 3\namount = "{args.amount}"\ncurrency = "USD"\n'


def measure(rounds: int = 3) -> Iterator[Result]:
    yield _cost()
    with any_broker() as kafka:
        for where, settings in ("", {}), (", on Kafka", {"AMENDS_KAFKA": kafka}):
            yield from _rates(f"over HTTP{where}", _over_http, settings, rounds)
            yield from _rates(f"by SDKs{where}", _by_sdks, settings, rounds)


@contextmanager
def _fresh(settings: dict[str, str]) -> Iterator[Command]:
    with (
        tempfile.TemporaryDirectory() as name,
        closing(Command(Path(name), launch_afresh)) as command,
    ):
        command.env |= settings | {"AMENDS_PREFIX": f"gate{time.time_ns()}", "AMENDS_DATA": name}
        command.env["AMENDS_CATALOG"] = f"{name}/{command.write('amends.toml', CATALOG)}"
        yield command


def _cost() -> Result:
    """Time the gate's checks of one write, among freezes and limits that do not match it."""
    with _fresh({}) as command:
        command.run("freeze", *(f"--agent=other-{n}" for n in range(OTHER_RULES)))
        for n in range(OTHER_RULES):
            command.run("limit", "set", f"other-{n}", "--tenant", n, "--count", 1)
        with amends.Ledger(agent_id="desk", prompt_version="v1", settings=command.env) as ledger:
            with ledger.action("charge", {"amount": 1}) as action:
                pass
            recorder, fields = ledger._recorder, action._draft.fields

            def gate() -> object:
                asks = list(admission._check_controls(action._draft))  # Empty: there is no wait.
                return asks, recorder.check(fields)  # The check after the write is recorded.

            assert gate() == ([], (None, False, False))
            assert recorder.check(fields | {"agent_id": "other-0"}).frozen
            costs = [10 * each for each in timeit.repeat(gate, number=100_000, repeat=9)]
    met = statistics.median(costs) < 5
    return Result("the gate, µs for a write with no limit", spread(costs, ".1f"), "under 5", met)


def _rates(
    how: str, ask: Callable[[Command], list[float]], settings: dict[str, str], rounds: int
) -> list[Result]:
    """Measure holds a second. `ask` requests a tenth too many, and returns the grant times."""
    rates = []
    for _ in range(rounds):
        with _fresh(settings) as command:
            command.run("limit", "set", "budget", "--amount", 10 * FIT, "--currency", "USD")
            granted = ask(command)
            assert len(granted) == FIT == command.json("blast-radius")["open"]
            assert command.json("limit", "list")["limits"][0]["left"] == "0.00"
        rates.append(FIT / (max(granted) - min(granted)))
    met = statistics.median(rates) >= 500
    return [Result(f"holds a second {how}", spread(rates, ",.0f"), "at least 500", met)]


def _over_http(command: Command) -> list[float]:
    server = Server(command)

    def client(number: int) -> list[float]:
        granted = []
        with closing(HTTPConnection("127.0.0.1", server.port)) as line:
            for n in range(number, ASKED, CLIENTS):
                hold = json.dumps({"action_id": n, "tool": "charge", "args": {"amount": 10}})
                line.request("POST", "/v1/holds", hold, {"Authorization": f"Bearer {ADMIN}"})
                (reply := line.getresponse()).read()
                assert reply.status in (201, 409)
                granted += [time.monotonic()] * (reply.status == 201)
        return granted

    with ThreadPoolExecutor(CLIENTS) as clients:
        granted = [at for each in clients.map(client, range(CLIENTS)) for at in each]
    server.process.terminate()
    server.process.wait()
    return granted


def _by_sdks(command: Command) -> list[float]:
    """Request holds from SDK processes, which write to the log directly and report outcomes too."""
    start = time.monotonic() + 8  # By then, all the processes have started.
    with ProcessPoolExecutor(CLIENTS, multiprocessing.get_context("fork")) as agents:
        found = agents.map(partial(_agent, start=start), [command.env] * CLIENTS)
        return [at for each in found for at in each]


def _agent(settings: dict[str, str], start: float) -> list[float]:
    granted: list[float] = []
    with amends.Ledger(settings=settings) as ledger:
        charge = ledger.tool(lambda amount: granted.append(time.monotonic()), name="charge")
        with suppress(amends.Blocked):
            charge(-1)  # The gate refuses this write, which only makes the SDK connect.
        time.sleep(max(0, start - time.monotonic()))
        for _ in range(ASKED // CLIENTS):
            try:
                charge(10)
            except amends.Blocked as blocked:
                if blocked.reason != "over_limit":
                    raise
    return granted
