"""Click's commands and groups, with what every command here has: an example, and `--json`."""

from collections.abc import Callable
from inspect import cleandoc
from textwrap import indent
from typing import Any

import click

Example = str | list[str]


class Command(click.Command):
    def __init__(self, *args: Any, example: Example, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.help = _with_example(self.help, example)
        # Eager, so that the check of --csv can see it.
        flags, purpose = ["--json", "as_json"], "Print one JSON object."
        self.params.append(click.Option(flags, is_flag=True, is_eager=True, help=purpose))


class Group(click.Group):
    command_class = Command

    def __init__(self, *args: Any, example: Example = "", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.help = _with_example(self.help, example) if example else self.help

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order of adding. Click would sort them.


def command(name: str | None = None, *, example: Example) -> Callable[..., Command]:
    return click.command(name, Command, example=example)


def _with_example(text: str | None, example: Example) -> str:
    """Click does not rewrap a paragraph that begins with a backspace character."""
    lines = example if isinstance(example, str) else "\n".join(example)
    return f"{cleandoc(text or '')}\n\n\b\nExample:\n{indent(lines, '  ')}"
