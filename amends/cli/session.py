"""Runs a use case on the ledger that the settings name, and prints its answer."""

import asyncio
import codecs
import csv
import gc
import os
import sys
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, redirect_stdout
from typing import TypeVar

import structlog

from amends.app.logs import configure_logs
from amends.app.settings import Settings
from amends.app.wiring import Gate, Ledger, open_gate, open_ledger
from amends.cli.cells import cell
from amends.cli.text import for_spreadsheet
from amends.ledger import exact_json
from amends.ledger.catalog import Catalog
from amends.ledger.errors import Misuse
from amends.ledger.roles import Role
from amends.ledger.spreadsheets import to_cell

T = TypeVar("T")
On = TypeVar("On")

log = structlog.get_logger()


def run(
    use_case: Callable[[Ledger], Awaitable[T]],
    settings: Settings | None = None,
    own: Collection[Role] | None = None,
    log_level: str = "warning",
) -> T:
    chosen = _set_up(settings, own is None, log_level)
    return _run(use_case, open_ledger(chosen, own))


def run_on_log(use_case: Callable[[Gate], Awaitable[T]]) -> T:
    """For a brake, which has to work whatever is wrong with the database or the catalog."""
    chosen = _set_up(None, True, "warning")
    if chosen.url and not (chosen.kafka or chosen.log_path.exists()):
        raise Misuse(
            "This command does not go through AMENDS_URL, and there is no log here. Nothing was "
            "changed. Run it with the server's AMENDS_KAFKA or AMENDS_DATA."
        )
    return _run(use_case, open_gate(chosen, Catalog()))


def _set_up(settings: Settings | None, is_client: bool, log_level: str) -> Settings:
    chosen = settings or Settings.from_environment(os.environ)
    configure_logs(chosen.log_format, chosen.log_level or log_level)
    if chosen.url and is_client:
        log.warning("AMENDS_URL is for the SDK. This command does not go through that server")
    # A batch is tens of thousands of live objects, which the collector would scan again and again.
    gc.set_threshold(100_000)
    return chosen


def _run(use_case: Callable[[On], Awaitable[T]], opening: AbstractAsyncContextManager[On]) -> T:
    async def opened() -> T:
        async with opening as subject:
            return await use_case(subject)

    with redirect_stdout(sys.stderr):  # What a compensator prints is not part of the answer.
        return asyncio.run(opened())


def print_json(answer: object) -> None:
    sys.stdout.buffer.write(exact_json.dumps(answer) + b"\n")


def print_csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(sys.stdout.buffer))  # Whatever the locale.
    for row in (columns, *rows):
        writer.writerow(for_spreadsheet(cell(value)) for value in row)


def print_actions_csv(actions: Sequence[Mapping[str, object]]) -> None:
    """Print them so that `import` reads the same actions."""
    columns = list(dict.fromkeys(name for row in actions for name in row)) or ["action_id"]
    print_csv(columns, ([to_cell(name, row.get(name)) for name in columns] for row in actions))
