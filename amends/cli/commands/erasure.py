"""The commands that erase people. They open the log directly, never through a server."""

from functools import partial
from typing import IO

import click

from amends.cli import options, output, session, views
from amends.cli.command_classes import command


@command(example="amends erase --subject guest-17 --expect 12")
@click.option("--subject", required=True, metavar="ID", help="The person, as actions name them.")
@click.option("--tenant", metavar="ID", help="Their tenant, if several have that subject.")
@click.option("--expect", type=int, metavar="N", help="Erase, if exactly N actions are theirs.")
@options.by
def erase(subject: str, tenant: str | None, expect: int | None, by: str, as_json: bool) -> None:
    """Erase a person's data for good. Counts, amounts, times and states stay.

    Without --expect this is a dry run. It exits 1 while an undo or a review of theirs is under way.
    """
    from amends.app.erasure import erasures

    run_erase = partial(erasures.erase, subject=subject, tenant=tenant, expect=expect, by=by)
    answer = session.run_here(run_erase, session.log_settings())
    output.print_answer(answer, as_json, partial(views.erasure.print_erasure, subject=subject))


@command(example="amends erasures --json > erasures.json")
@click.option(
    "--repeat",
    type=click.File("rb"),
    metavar="FILE",
    help="After restoring an older export, first repeat the erasures in a saved --json answer.",
)
def erasures(repeat: IO[bytes] | None, as_json: bool) -> None:
    """List the receipts of all erasures."""
    from amends.app.erasure import erasures

    receipts = erasures.read_receipts(repeat.read()) if repeat else []
    run_listing = partial(erasures.list_receipts, to_repeat=receipts)
    answer = session.run_here(run_listing, session.log_settings())
    output.print_answer(answer, as_json, views.erasure.print_receipts)
