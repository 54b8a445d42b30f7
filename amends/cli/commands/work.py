"""The commands that write to the log or run compensators."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from amends.cli import options, output, session, views
from amends.cli.command_classes import command
from amends.domain.roles import Role


@command("import", example="amends import conversations.jsonl --set prompt_version=p-412")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--set", "defaults", multiple=True, metavar="FIELD=VALUE", help="Fill a field that rows lack."
)
def import_(files: tuple[str, ...], defaults: tuple[str, ...], as_json: bool) -> int:
    """Load ledger rows or agent traces.

    A FILE holds rows as JSON Lines, JSON, CSV or Parquet; or traces from OpenAI chat, OpenAI
    Responses, Anthropic Messages, OTLP JSON or CloudEvents. It may be gzipped, and - is standard
    input. Loading a file twice changes no count. Exits 3 if any event was rejected.
    """
    from amends.app.ingest.file_import import import_files, parse_defaults

    fields, remote = parse_defaults(defaults), session.find_server()
    total_bytes = None
    with suppress(OSError):  # The import itself reports an unreadable file.
        total_bytes = sum(Path(name).stat().st_size for name in files) or None
    with output.progress_bar("Importing", total_bytes) as progress:
        if remote:
            answer = remote.import_files(files, fields, progress)
        else:
            answer = session.run_here(lambda ledger: import_files(ledger, files, fields, progress))
    output.print_answer(answer, as_json, views.queries.print_import)
    return options.NEEDS_ATTENTION if answer["rejected"] else 0


@command(
    example=[
        "amends undo --prompt-version p-412 --from 4h",
        "amends undo --prompt-version p-412 --from 4h --expect 147 --name nov-5",
        "amends undo --ids-from overcharges.csv --expect 212",
    ]
)
@click.argument("action_ids", metavar="[ID]...", nargs=-1)
@options.selection
@click.option("--expect", type=int, metavar="N", help="Go ahead if exactly N actions are open.")
@click.option("--review", is_flag=True, help="Send the actions to the review queue instead.")
@click.option("--name", metavar="INCIDENT", help="Name a new incident, or add to an existing one.")
@options.max_failures
@options.no_wait
@options.by
@options.note
def undo(as_json: bool, **arguments: Any) -> int:
    """Undo actions, chosen by id or by filters.

    Without --expect this is a dry run, and at a terminal it then asks whether to go ahead. Exits 3
    if some of the actions are still open afterwards.
    """
    from amends.app.undo import bulk_undo

    def run(request: bulk_undo.UndoRequest) -> bulk_undo.UndoResult:
        with output.progress_bar("Planning" if request.expect is None else "Undoing") as progress:
            return session.call(bulk_undo.undo, request, progress)

    request = bulk_undo.UndoRequest(**arguments)
    answer = run(request)
    output.warn(answer, as_json)
    if request.expect is None and not as_json:
        if not (answer["open"] and output.can_prompt(as_json)):
            views.undo.print_dry_run(answer, options.rerun_args(answer["selection"]))
            return 0
        views.undo.print_plan(answer)
        if not output.confirm(answer["open"]):
            return 0
        answer = run(replace(request, expect=answer["open"], digest=answer["digest"]))
    output.print_answer(answer, as_json, views.undo.print_result)
    return options.NEEDS_ATTENTION if answer.get("still_open") else 0


@command(example="AMENDS_KAFKA=localhost:9092 amends worker")
@click.option(
    "--role",
    "names",
    multiple=True,
    type=click.Choice([role.value for role in Role]),
    help="Run only this role. Repeatable.  [default: all]",
)
@click.option("--until-idle", is_flag=True, help="Exit when there is nothing left to do.")
def worker(names: tuple[str, ...], until_idle: bool, as_json: bool) -> None:
    """Process events, and carry out undos and proposals.

    On Kafka each role is a Faust agent. On SIGTERM, provider calls in progress finish first.
    """
    from amends.app.runtime import workers

    roles = [role for role in Role if not names or role in names]
    answer = session.run_here(
        lambda ledger: workers.work(ledger, roles, until_idle), own_roles=roles, log_level="info"
    )
    if answer:
        output.print_answer(answer, as_json, views.queries.print_status)


@command(example=["amends demo && cd amends-demo && amends review list", "amends demo --serve"])
@click.argument("folder", type=click.Path(path_type=Path), default="amends-demo")
@click.option("--serve", is_flag=True, help="Handle the incident yourself, in the console.")
@options.port
def demo(folder: Path, serve: bool, port: int, as_json: bool) -> int:
    """Watch a small shop recover from a bad prompt.

    It leaves the shop and its ledger in FOLDER (default amends-demo) for you to explore.
    """
    from amends.cli.tour import run_tour, serve_console

    if serve:
        serve_console(folder, port, as_json)
        return 0
    return 0 if run_tour(folder, as_json) else 1
