"""The commands that maintain the ledger. They open the log directly, never through a server."""

from functools import partial
from pathlib import Path

import click

from amends.cli import options, output, session, views
from amends.cli.command_classes import command

_FILE = click.Path(path_type=Path, readable=False)


@command(example="amends rebuild")
@click.option("--accept-loss", is_flag=True, help="Rebuild even if the log has lost events.")
def rebuild(accept_loss: bool, as_json: bool) -> None:
    """Build a new database from the log, and switch to it.

    It uses the current catalog, and calls no compensator. Agents, workers and servers keep running.
    """
    from amends.app.admin import rebuilds

    with output.progress_bar("Rebuilding") as progress:
        run_rebuild = partial(rebuilds.rebuild, accept_loss=accept_loss, progress=progress)
        answer = session.run_here(run_rebuild, session.log_settings())
    output.print_answer(answer, as_json, views.admin.print_rebuild)


@command(example="amends audit")
def audit(as_json: bool) -> int:
    """Check the database against the log, row by row.

    Exits 3 if a row was changed, removed or added.
    """
    from amends.app.admin import rebuilds

    with output.progress_bar("Auditing") as progress:
        run_audit = partial(rebuilds.audit, progress=progress)
        answer = session.run_here(run_audit, session.log_settings())
    output.print_answer(answer, as_json, views.admin.print_audit)
    return 0 if answer["ok"] else options.NEEDS_ATTENTION


@command(example="amends export backup.jsonl.gz")
@click.argument("file", type=_FILE)
def export(file: Path, as_json: bool) -> None:
    """Write the whole log to a file, as a backup or to move it.

    A name that ends in .gz is gzipped. Agents and workers keep running.
    """
    from amends.app.admin import backups
    from amends.app.wiring import open_log

    if str(file) == "-":
        raise click.BadParameter("must be a file, not stdout, so that it is never half written.")
    with output.progress_bar("Exporting") as progress:
        opening = open_log(session.log_settings())
        answer = session.run_on(opening, lambda log: backups.export(log, file, progress))
    output.print_answer(answer, as_json, views.admin.print_export)


@command(example="AMENDS_KAFKA=localhost:9092 amends restore backup.jsonl.gz")
@click.argument("file", type=_FILE)
def restore(file: Path, as_json: bool) -> None:
    """Load an export into an empty ledger, embedded or on Kafka.

    It calls no compensator, freezes undos and proposals, and lists what to check before you lift
    those freezes. Do not start agents, workers or servers until it has finished.
    """
    from amends.app.admin import backups
    from amends.app.wiring import open_ledger

    with output.progress_bar("Restoring") as progress:
        opening = open_ledger(session.log_settings(), (), to_restore=True)
        answer = session.run_on(opening, lambda ledger: backups.restore(ledger, file, progress))
    output.print_answer(answer, as_json, views.admin.print_restore)
