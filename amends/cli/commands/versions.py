"""The commands that compare versions."""

from typing import TYPE_CHECKING, Any

import click

from amends.cli import options, output, session, views
from amends.cli.command_classes import command

if TYPE_CHECKING:
    from amends.domain.actions.selection import Selection


@command(example="amends versions")
@options.limit(20)
def versions(limit: int, as_json: bool) -> None:
    """Compare each new prompt version with the one before it, the worst first."""
    from amends.app.versions import watch

    answer = session.call(watch.list_versions, limit)
    output.print_answer(answer, as_json, views.versions.print_versions)


@command(example="amends compare p-412 p-411 --from 2d")
@click.argument("new")
@click.argument("old")
@click.option(
    "--field",
    type=click.Choice(["prompt_version", "model", "tool_version"]),
    default="prompt_version",
    show_default=True,
    help="What NEW and OLD are.",
)
@options.selection
def compare(new: str, old: str, field: Any, selection: "Selection", as_json: bool) -> None:
    """Say whether a new version is worse than an old one, or different."""
    from amends.app.versions import comparison

    answer = session.call(comparison.compare, new, old, selection, field)
    output.warn(answer, as_json)
    output.print_answer(answer, as_json, views.versions.print_comparison)
