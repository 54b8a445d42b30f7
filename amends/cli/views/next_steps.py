"""Ends a command's output with the command to run next."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from amends.app.queries.freshness import AsOf
from amends.app.queries.selection_params import to_query
from amends.cli.options import FLAGS
from amends.cli.views.cells import say
from amends.text.phrases import count


def selection_args(selection: Mapping[str, Any]) -> list[str]:
    """Return the command-line arguments that give this selection."""
    args = []
    for field, value in to_query(selection):
        args += [value] if field == "action_ids" else [FLAGS[field], value]
    return args


def action_args(row: Mapping[str, Any]) -> list[str]:
    """Return the arguments that name an action, even one whose id looks like an option."""
    name, tenant = row["action_id"], ["--tenant", row["tenant_id"]]
    return [*tenant, "--", name] if name.startswith("-") else [name, *tenant]


def suggest_show(as_of: AsOf, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        suggest(as_of, "show", *action_args(rows[0]))
    else:
        suggest(as_of, "status")


def suggest(as_of: AsOf | None, *command: str, label: str = "Next") -> None:
    if as_of and as_of["behind"]:
        stale = f"This answer is {count(as_of['behind'], 'event')} behind the log."
        say(f"{stale} Is `amends worker` running?", style="yellow")
    say()
    say(f"{label}: {shlex.join(['amends', *command])}", style="dim")
