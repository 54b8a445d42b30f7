"""Options that commands share."""

import getpass
import sys
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from amends.domain import bounds
from amends.domain.errors import Misuse

if TYPE_CHECKING:
    from amends.domain.actions.selection import Selection

Callback = Callable[..., Any]

NEEDS_ATTENTION = 3  # The exit status of a command that worked, but left something to do.

_FILTERS = {
    "--prompt-version": ("prompt_version", "VERSION"),
    "--tool-version": ("tool_version", "VERSION"),
    "--model": ("model", "NAME"),
    "--agent": ("agent_id", "ID"),
    "--tenant": ("tenant_id", "ID"),
    "--call": ("call_id", "ID"),
    "--subject": ("subject", "CUSTOMER"),
    "--target": ("target", "TARGET"),
    "--ref": ("external_ref", "REF"),
    "--tool": ("tool", "NAME"),
    "--class": ("class", "0-5|null"),
    "--status": ("status", "STATUS"),
    "--undo-state": ("undo_state", "STATE"),
    "--reason": ("reason", "REASON"),
    "--owner": ("owner", "NAME"),
    "--incident": ("incident", "NAME"),
}
FLAGS = {field: flag for flag, (field, _) in _FILTERS.items()} | {
    "where": "--where",
    "ids_from": "--ids-from",
    "from": "--from",
    "to": "--to",
}


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "operator"


by = click.option(
    "--by",
    default=_login_name,
    metavar="NAME",
    help="Your name, for the record.  [default: your login]",
)
note = click.option("--note", metavar="TEXT", help="Your reason, for the record.")
max_failures = click.option(
    "--max-failures",
    type=click.IntRange(1, 10**9),
    default=bounds.MAX_FAILURES,
    metavar="N",
    help=f"Pause after this many undos have failed.  [default: {bounds.MAX_FAILURES}]",
)
no_wait = click.option(
    "--no-wait",
    "wait",
    flag_value=False,
    default=True,
    help="Exit at once; a worker does the undos.",
)
port = click.option(
    "--port", default=8470, show_default=True, type=click.IntRange(0, 65535), metavar="P"
)


def _refuse_with_json(context: click.Context, option: click.Parameter, as_csv: bool) -> bool:
    if as_csv and context.params.get("as_json"):
        raise Misuse("Give --csv or --json, not both.")
    return as_csv


as_csv = click.option(
    "--csv", "as_csv", is_flag=True, callback=_refuse_with_json, help="Print CSV."
)


def limit(default: int) -> Callable[[Callback], Callback]:
    return click.option(
        "--limit",
        type=click.IntRange(0, 10**9),
        default=default,
        metavar="N",
        help=f"List at most this many.  [default: {default}]",
    )


def combine(*decorators: Callable[[Callback], Callback]) -> Callable[[Callback], Callback]:
    """Return one decorator that works like these written above a function, in this order."""

    def decorate(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return decorate


def selection(callback: Callback) -> Callback:
    """Add the filter options, and pass their values to the command as one `selection`."""

    @wraps(callback)
    def with_selection(**arguments: Any) -> Any:
        filters = {field: arguments.pop(f"only_{field}") for field in FLAGS}
        return callback(selection=_parse_selection(filters), **arguments)

    options = [
        click.option(
            flag,
            f"only_{field}",
            multiple=True,
            metavar=metavar,
            help=f"Only actions with this {field}. Repeatable.",
        )
        for flag, (field, metavar) in _FILTERS.items()
    ]
    time_formats = "ISO 8601 (UTC if it has no zone), an epoch, or 2h for two hours ago."
    options += [
        click.option(
            "--from", "only_from", metavar="TIME", help=f"From this time on: {time_formats}"
        ),
        click.option("--to", "only_to", metavar="TIME", help="Up to, but not including, TIME."),
        click.option(
            "--where",
            "only_where",
            multiple=True,
            metavar="CONDITION",
            help="Only actions that meet a condition, such as 'args.amount>500'. Repeatable.",
        ),
        click.option(
            "--ids-from",
            "only_ids_from",
            metavar="FILE",
            help="Only actions in this CSV, JSON or Parquet file: action_id[, tenant_id, params].",
        ),
    ]
    return combine(*options)(with_selection)


def rerun_args(selection: Mapping[str, Any]) -> list[str]:
    """Return this command's arguments without --dry-run, and with absolute --from and --to."""
    args = [arg for arg in sys.argv[1:] if arg != "--dry-run"]
    for n, arg in enumerate(args):
        flag, equals, _ = arg.partition("=")
        if flag in ("--from", "--to") and (resolved := selection.get(flag[2:])):
            args[n + (not equals)] = f"{flag}={resolved}" if equals else resolved
    return args


def _parse_selection(filters: dict[str, Any]) -> "Selection":
    from amends.app.ingest.file_import import read_id_list
    from amends.domain.actions.selection import Selection

    if filters["ids_from"] is not None:
        filters["ids_from"] = read_id_list(filters["ids_from"])
    return Selection.from_user_input(filters, datetime.now(UTC), FLAGS)
