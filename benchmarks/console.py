"""Times every page of the console, and /metrics, over HTTP from a warm `amends serve`.

The ledger is a copy of the generated one, with at least 200,000 actions. One real `undo --review`
then makes an incident that puts 50,000 of them into the review queue. Each page is timed on an idle
ledger, and again while events arrive, when the server has to catch up before it answers.
"""

import asyncio
import json
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlencode

from amends.app.settings import Settings
from amends.app.undo import bulk_undo
from amends.app.wiring import open_ledger
from amends.domain.actions.selection import Selection
from benchmarks import generated, workload
from benchmarks.results import Result, bounded
from support.drivers import Command
from support.fork_server import launch_afresh
from support.servers import Server

QUEUED = 50_000
TARGET_MS = 300
EVENTS_A_SECOND = 200
_WINDOW = {"prompt_version": "p-0", "from": workload.START, "to": workload.START + generated.WINDOW}
# Of every 1,000 generated actions, 290 are open actions of version p-0.
_INCIDENT_END = workload.START + generated.GAP * (QUEUED * 1000 // 290 + 1)


async def prepare(folder: Path) -> None:
    settings = Settings(data=folder / ".amends", catalog=folder / "amends.toml")
    async with open_ledger(settings) as ledger:
        chosen = Selection(prompt_version=("p-0",), to=_INCIDENT_END)
        found = (await bulk_undo.undo(ledger, bulk_undo.UndoRequest("ana", selection=chosen)))[
            "open"
        ]
        assert QUEUED <= found < QUEUED + 10, found
        await bulk_undo.undo(
            ledger, bulk_undo.UndoRequest("ana", (), chosen, found, True, name="big")
        )
    os.sync()


def pages(server: Server, of_version: str) -> dict[str, tuple[str, str]]:
    """Return, for each page, its URL and a text that it must contain."""
    queue = server.ask("/v1/queue?limit=1&offset=25001").json()
    item = urlencode({name: queue["items"][0][name] for name in ("action_id", "tenant_id")})
    action = server.ask(f"/v1/actions/{queue['items'][0]['action_id']}").json()["action"]
    call = {name: action[name] for name in ("call_id", "tenant_id")}
    queued, window = f"{queue['total']:,}", urlencode(_WINDOW)
    month = urlencode({"chart_from": workload.START, "chart_to": workload.START + timedelta(30)})
    few = urlencode(_WINDOW | {"from": _INCIDENT_END, "to": _INCIDENT_END + timedelta(seconds=45)})
    return {
        "the chart of the last day": ("/", "Pick a version"),
        "the chart of all actions": (f"/?{month}", of_version),
        "a blast radius of 50,000": (f"/?{window}", "756900.00 USD"),
        "its rows": (f"/actions?{window}", "50,000 actions"),
        "the first rows of all actions": ("/actions", "1 to 50 of "),
        "an action": (f"/action?{item}", "Timeline"),
        "its drawing": (f"/action/lineage?{item}", "no recorded causes"),
        "its call": (f"/action/call?{urlencode(call)}", "look_up"),
        "the plan to undo 100": (f"/undo/plan?{few}", "to confirm"),
        "the incidents": ("/incidents", queued),
        "an incident of 50,000": ("/incident?name=big", f"0 of {queued} actions"),
        "the queue": ("/queue", f"{queued} items"),
        "its last page": (f"/queue?offset={queue['total'] - 50}", f"{queued} of {queued}"),
        "an item": (f"/queue/item?{item}", "Done by hand"),
        "health": ("/health", queued),
        "rejects": ("/rejects", "0 events"),
        "SQL, before a query": ("/sql", "agent_actions"),
        "/metrics": ("/metrics", f'amends_undos{{state="review"}} {queue["total"]}'),
    }


def large_pages(of_version: str) -> dict[str, tuple[str, str]]:
    """Return the pages whose work grows with the number of actions that they cover."""
    return {
        f"a blast radius of {of_version}, with no window": ("/?prompt_version=p-0", of_version),
        "the plan to undo 29,000": (f"/undo/plan?{urlencode(_WINDOW)}", "29,000 open"),
        "the report on an incident of 50,000": ("/incident/report?name=big", "Who decided"),
    }


def timed(server: Server, path: str, says: str, times: int) -> list[float]:
    found = []
    for _ in range(times + 1):
        began = time.perf_counter()
        answer = server.ask(path)
        found.append(1000 * (time.perf_counter() - began))
        assert (answer.status, says in answer.data.decode()) == (200, True), (path, answer.data)
    return found[1:]


@contextmanager
def events_arriving(server: Server, actions: int) -> Iterator[None]:
    stop, last = threading.Event(), workload.START + actions * generated.GAP

    def send() -> None:
        events = map(json.loads, workload.events(10**9))
        while not stop.wait(0.1):
            batch = [next(events) | {"ts": last.isoformat()} for _ in range(EVENTS_A_SECOND // 10)]
            server.ask("/v1/events", batch)

    (sender := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        stop.set()
        sender.join()


def time_pages(server: Server, actions: int) -> Iterator[Result]:
    def results(chosen: dict[str, tuple[str, str]], times: int, when: str = "") -> Iterator[Result]:
        for name, (path, says) in chosen.items():
            ms = timed(server, path, says, times)
            yield bounded(f"{name}{when}, ms", ms, ".0f", under=TARGET_MS)

    of_version = f"{min(actions, 1_000_000) // 2:,}"
    usual = pages(server, of_version)
    yield from results(usual, 11)
    yield from results(large_pages(of_version), 1)
    with events_arriving(server, actions):
        yield from results(usual, 7, ", events arriving")


def measure(actions: int = 10_000_000) -> Iterator[Result]:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Command(Path(folder), launch_afresh)) as command,
    ):
        with generated.ledger(actions) as filled:
            shutil.copytree(filled, folder, symlinks=True, dirs_exist_ok=True)
        asyncio.run(prepare(Path(folder)))
        yield from time_pages(Server(command), actions)
