"""The building blocks of text output: lines, tables, cells and bars."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from amends.app.review.review_queue import Fix
from amends.domain.undo.decisions import CLOSED, PENDING, QUEUED
from amends.text.escapes import escape_unprintable
from amends.text.phrases import cell_text, money

_BAR_WIDTH = 16
_STATE_STYLES: dict[str, str] = {
    **dict.fromkeys(CLOSED, "green"),
    **dict.fromkeys(PENDING, "cyan"),
    **dict.fromkeys(QUEUED, "yellow"),
    "failed": "red",
    "unknown": "red",
}


def say(*parts: object, style: str | None = None) -> None:
    """Print lines or tables, without reading markup and without wrapping, which would split ids."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = 100_000
    for part in parts or ("",):
        if isinstance(part, Table):
            with console.capture() as rendered:
                console.print(part)
            sys.stdout.write("".join(f"{line.rstrip()}\n" for line in rendered.get().splitlines()))
        else:
            console.print(escape_unprintable(str(part)), style=style, soft_wrap=True)


def timestamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def at_stake(amounts: Mapping[str, str]) -> str:
    return f", with {money(amounts)} at stake" if amounts else ""


def time_range(selection: Mapping[str, Any]) -> str:
    return "".join(f" {end} {selection[end]}" for end in ("from", "to") if end in selection)


def describe_fix(fix: Fix) -> str:
    step, params = fix["step"] or "by hand", fix["params"]
    detail = cell_text(params) if params else fix["detail"]
    return f"{step}: {detail}" if detail else step


def bar(number: int, largest: int) -> Text:
    return Text("█" * max(1, round(_BAR_WIDTH * number / largest)) if number else "", "cyan")


def state_cell(name: str, reason: str | None = None) -> Text:
    text = f"{name}: {reason}" if reason else name
    return Text(escape_unprintable(text), _STATE_STYLES.get(name, ""))


def multiline(*texts: str | None) -> Text:
    """Return a cell of several lines, all dimmed but the first."""
    first, *rest = [escape_unprintable(text) for text in texts if text] or [""]
    return Text.assemble(first, *((f"\n{text}", "dim") for text in rest))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    rows = list(rows)
    result = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        show_header=any(columns),
        padding=(0, 0, 0, 1),
    )
    for n, name in enumerate(columns):
        is_number = all(type(row[n]) is int or row[n] is None for row in rows)
        result.add_column(_cell(name), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        result.add_row(*map(_cell, row))
    return result


def _cell(value: object) -> Text:
    return value if isinstance(value, Text) else Text(escape_unprintable(cell_text(value)))
