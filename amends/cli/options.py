"""Options that commands share."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from amends.ledger.errors import Misuse, explain

if TYPE_CHECKING:
    from amends.ledger.selection import Selection

Command = Callable[..., Any]

_FILTERS = {
    "--prompt-version": ("prompt_version", "VERSION"),
    "--tool-version": ("tool_version", "VERSION"),
    "--model": ("model", "NAME"),
    "--agent": ("agent_id", "ID"),
    "--tenant": ("tenant_id", "ID"),
    "--call": ("call_id", "ID"),
    "--tool": ("tool", "NAME"),
    "--class": ("class", "0-5|null"),
    "--status": ("status", "STATUS"),
    "--undo-state": ("undo_state", "STATE"),
    "--reason": ("reason", "REASON"),
}
FLAGS = {field: flag for flag, (field, _) in _FILTERS.items()} | {"from": "--from", "to": "--to"}

as_json = click.option(
    "--json", "as_json", is_flag=True, is_eager=True, help="Print one JSON object."
)


def _not_with_json(context: click.Context, option: click.Parameter, given: bool) -> bool:
    if given and context.params.get("as_json"):
        raise Misuse("Give --csv or --json, not both.")
    return given


as_csv = click.option("--csv", "as_csv", is_flag=True, callback=_not_with_json, help="Print CSV.")


def limit(default: int) -> Callable[[Command], Command]:
    return click.option(
        "--limit",
        type=click.IntRange(0, 10**9),
        default=default,
        metavar="N",
        help=f"List at most this many.  [default: {default}]",
    )


def selection(command: Command) -> Command:
    """Add the filters, and pass them on as one `selection`."""

    @wraps(command)
    def with_selection(**arguments: Any) -> Any:
        given = {field: arguments.pop(f"only_{field}") for field in FLAGS}
        return command(selection=_selection(given), **arguments)

    options = [
        click.option(
            flag,
            f"only_{field}",
            multiple=True,
            metavar=metavar,
            help=f"Only this {field}; repeatable.",
        )
        for flag, (field, metavar) in _FILTERS.items()
    ]
    when = "ISO 8601 (UTC if it has no zone), an epoch, or 2h for two hours ago."
    options += [
        click.option("--from", "only_from", metavar="TIME", help=f"Included. {when}"),
        click.option("--to", "only_to", metavar="TIME", help="Excluded."),
    ]
    for option in reversed(options):
        with_selection = option(with_selection)
    return with_selection


def _selection(given: dict[str, Any]) -> "Selection":
    from pydantic import ValidationError

    from amends.ledger.selection import Selection
    from amends.ledger.times import parse_time_or_ago

    now = datetime.now(UTC)
    for end in ("from", "to"):
        try:
            given[end] = None if given[end] is None else parse_time_or_ago(given[end], now)
        except ValueError as error:
            raise Misuse(f"--{end}: {error}") from None
    given["class"] = [None if value == "null" else value for value in given["class"]]
    try:
        return Selection.model_validate(given)
    except ValidationError as error:
        named = re.sub(r"\b(\w+)(\.\d+)?:", lambda m: f"{FLAGS.get(m[1], m[1])}:", explain(error))
        raise Misuse(named) from None
