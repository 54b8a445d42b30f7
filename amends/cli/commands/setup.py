"""The commands that draft, check and rehearse a catalog before an incident."""

import os
import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import click

from amends.cli import options, output, session, views
from amends.cli.command_classes import command
from amends.domain.errors import Misuse

_WRONG_CATALOG = 2
_DRILL_ACTIONS = 20


@command(example="amends import actions.jsonl && amends init")
def init(as_json: bool) -> None:
    """Draft a catalog from the tools in the ledger.

    Each tool that the catalog lacks is appended as a commented-out entry, with a guess at its
    class. An entry has no effect until you uncomment it.
    """
    from amends.app.catalog import catalog_init
    from amends.app.settings import Settings

    path, settings = catalog_init.locate_catalog(Settings.from_environment(os.environ))
    listed = list(settings.load_catalog().tools)
    if remote := session.find_server():
        drafts = remote.call(catalog_init.draft, listed)
    else:
        drafts = session.run_here(lambda ledger: catalog_init.draft(ledger, listed), settings)
    answer = catalog_init.write_drafts(path, drafts)
    output.print_answer(answer, as_json, views.setup.print_drafts)


@command(example="amends check")
def check(as_json: bool) -> int:
    """Check the catalog for mistakes that would block an undo.

    It imports the catalog's functions, and calls no compensator and no URL. Exits 2 if `undo`
    could not run, 3 for other problems, and 0 if there are only notes. With AMENDS_URL it checks
    the server's catalog.
    """
    from amends.app.catalog import catalog_check

    try:
        # Skip a server on this machine: the catalog file that is being edited is the one to check.
        if remote := session.find_server(include_local=False):
            answer = remote.call(catalog_check.check)
        else:
            answer = session.run_here(catalog_check.check)
    except Misuse as mistake:
        answer = catalog_check.failed_check(mistake)
    output.print_answer(answer, as_json, views.setup.print_findings)
    if "error" in answer:
        return _WRONG_CATALOG
    return 0 if answer["ok"] else options.NEEDS_ATTENTION


@command(
    example=[
        "AMENDS_CATALOG=staging.toml amends drill --seed 7",
        "AMENDS_CATALOG=staging.toml amends drill staging-actions.jsonl --yes",
    ]
)
@click.argument("file", required=False)
@click.option(
    "--seed",
    type=click.IntRange(0, 10**18),
    metavar="N",
    help="Repeat the made-up deploy with this seed.  [default: random]",
)
@click.option(
    "--actions",
    type=click.IntRange(1, 10_000),
    metavar="N",
    help=f"How many bad actions to make up.  [default: {_DRILL_ACTIONS}]",
)
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="Only this tool; repeatable.")
@click.option("--yes", is_flag=True, help="Call the compensators without asking.")
def drill(actions: int | None, yes: bool, as_json: bool, **arguments: Any) -> int:
    """Rehearse a bad deploy against your staging compensators.

    It REALLY CALLS the catalog's compensators, after listing them and asking you. The bad deploy
    is made up, or is every action in FILE. It uses a temporary ledger, and never opens yours.
    Exits 3 if a compensator failed or its outcome is unknown.
    """
    from amends.app.drill import execution, preparation

    request = preparation.DrillRequest(actions=actions or _DRILL_ACTIONS, **arguments)
    if request.file and actions:
        raise Misuse("Give FILE or --actions, not both.")
    with preparation.throwaway_settings(os.environ) as settings:
        staged = session.run_here(lambda ledger: preparation.stage(ledger, request), settings)
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            views.drill.print_plan(staged.plan)
        if not (yes or (output.can_prompt(as_json) and click.confirm("\nGo ahead?"))):
            output.print_answer(staged.plan, as_json, partial(views.drill.print_not_run, request))
            return 0
        with output.progress_bar("Drilling") as progress:
            run_drill = partial(execution.drill, staged=staged, progress=progress)
            answer = session.run_here(run_drill, settings, log_level="error")
    output.print_answer(answer, as_json, partial(views.drill.print_result, request))
    return 0 if answer["ok"] else options.NEEDS_ATTENTION
