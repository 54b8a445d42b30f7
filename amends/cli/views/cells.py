"""The parts that answers are drawn from: cells, tables, bars and last lines."""

import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from amends.app.queries.freshness import AsOf
from amends.app.review.review_queue import Fix
from amends.cli.options import FLAGS
from amends.domain.undo.decisions import CLOSED, PENDING, QUEUED
from amends.text.escapes import plain
from amends.text.phrases import cell, count, money

_BAR_WIDTH = 16
_STATE_STYLES: dict[str, str] = {
    **dict.fromkeys(CLOSED, "green"),
    **dict.fromkeys(PENDING, "cyan"),
    **dict.fromkeys(QUEUED, "yellow"),
    "failed": "red",
    "unknown": "red",
}


def say(*parts: object, style: str | None = None) -> None:
    """Print a line or a table. No text is read as markup, and no id or time is broken up."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = 100_000
    for part in parts or ("",):
        if isinstance(part, Table):
            with console.capture() as drawn:
                console.print(part)
            sys.stdout.write("".join(f"{line.rstrip()}\n" for line in drawn.get().splitlines()))
        else:
            console.print(plain(str(part)), style=style, soft_wrap=True)


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def stake(amounts: Mapping[str, str]) -> str:
    return f", with {money(amounts)} at stake" if amounts else ""


def window(selection: Mapping[str, Any]) -> str:
    return "".join(f" {end} {selection[end]}" for end in ("from", "to") if end in selection)


def fix(proposed: Fix) -> str:
    step, params = proposed["step"] or "by hand", proposed["params"]
    more = cell(params) if params else proposed["detail"]
    return f"{step}: {more}" if more else step


def bar(number: int, most: int) -> Text:
    return Text("█" * max(1, round(_BAR_WIDTH * number / most)) if number else "", "cyan")


def state(name: str, reason: str | None = None) -> Text:
    return Text(plain(f"{name}: {reason}" if reason else name), _STATE_STYLES.get(name, ""))


def lines(*texts: str | None) -> Text:
    """One cell of several lines. All but the first are dim."""
    first, *rest = [plain(text) for text in texts if text] or [""]
    return Text.assemble(first, *((f"\n{text}", "dim") for text in rest))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    rows = list(rows)
    drawn = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        show_header=any(columns),
        padding=(0, 0, 0, 1),
    )
    for n, name in enumerate(columns):
        is_number = all(type(row[n]) is int or row[n] is None for row in rows)
        drawn.add_column(
            Text(plain(name)), justify="right" if is_number else "left", overflow="fold"
        )
    for row in rows:
        drawn.add_row(
            *(value if isinstance(value, Text) else Text(plain(cell(value))) for value in row)
        )
    return drawn


def flags(selection: Mapping[str, Any]) -> list[str]:
    """A selection as arguments, with its window resolved."""
    words = []
    for field, given in selection.items():
        for value in given if isinstance(given, list) else [given]:
            flag = [] if field == "action_ids" else [FLAGS[field]]
            words += [*flag, "null" if value is None else str(value)]
    return words


def naming(row: Mapping[str, Any]) -> list[str]:
    """The arguments that name an action, even one whose id looks like an option."""
    name, tenant = row["action_id"], ["--tenant", row["tenant_id"]]
    return [*tenant, "--", name] if name.startswith("-") else [name, *tenant]


def then_show(as_of: AsOf, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        last_line(as_of, "show", *naming(rows[0]))
    else:
        last_line(as_of, "status")


def last_line(as_of: AsOf | None, *command: str, why: str = "Next") -> None:
    if as_of and as_of["behind"]:
        stale = f"This answer has not seen {count(as_of['behind'], 'event')} of the log."
        say(f"{stale} Is `amends worker` running?", style="yellow")
    say()
    say(f"{why}: {shlex.join(['amends', *command])}", style="dim")


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], None]]:
    console = Console(file=sys.stderr)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
    ) as bars:
        task = bars.add_task(label, total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)
