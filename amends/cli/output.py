"""Prints a command's answer, warnings and progress, and asks for confirmation."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any, TypeVar

import click

from amends.text.escapes import escape_unprintable

T = TypeVar("T")


def print_answer(answer: T, as_json: bool, view: Callable[[T], None]) -> None:
    (print_json if as_json else view)(answer)


def print_json(answer: object) -> None:
    from amends.domain.values import exact_json

    print_bytes(exact_json.dumps(answer) + b"\n")


def print_bytes(data: bytes) -> None:
    """Bypass the locale's encoding."""
    sys.stdout.buffer.write(data)


def make_announcer(
    as_json: bool, view: Callable[[Mapping[str, str | None]], None]
) -> Callable[[str, str | None], None]:
    """Return a function that prints a server's address, even once stdout is redirected."""
    stdout = sys.stdout

    def announce(url: str, token: str | None) -> None:
        with redirect_stdout(stdout):
            print_answer({"url": url, "token": token}, as_json, view)
        stdout.flush()

    return announce


def warn(answer: Mapping[str, Any], as_json: bool) -> None:
    """Print an answer's warnings on stderr, to keep them out of CSV. JSON already includes them."""
    for warning in () if as_json else answer.get("warnings", ()):
        click.echo(f"Warning: {escape_unprintable(warning)}", err=True)


def can_prompt(as_json: bool) -> bool:
    return not (as_json or sys.stdin.closed) and sys.stdin.isatty() and sys.stdout.isatty()


def confirm(count: int) -> bool:
    if not (yes := click.confirm(f"\nGo ahead with these {count}?")):
        click.echo("Nothing was changed.")
    return yes


@contextmanager
def progress_bar(label: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Yield a function that takes the amount done, and optionally a new total."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console = Console(file=sys.stderr)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
    ) as bars:
        task = bars.add_task(label, total=total)
        yield lambda done, total=None: bars.update(task, completed=done, total=total)
