"""The commands that prove that the log's history has not been changed."""

from pathlib import Path

import click

from amends.cli import options, output, session, views
from amends.cli.command_classes import command

_FILE = click.Path(path_type=Path, readable=False)


@command(example="amends checkpoint > checkpoint.txt")
def checkpoint(as_json: bool) -> None:
    """Print a signed checkpoint of the whole log.

    Keep it where the ledger's administrators cannot change it. `amends verify` then shows whether
    they have changed the log.
    """
    from amends.app.admin import checkpoints
    from amends.app.wiring import open_log

    if remote := session.find_server():
        answer = remote.call(checkpoints.checkpoint)
    else:
        settings = session.log_settings()
        answer = session.run_on(open_log(settings), lambda log: checkpoints.sign(log, settings))
    if as_json:
        output.print_json(answer)
    else:
        output.print_bytes(answer["checkpoint"].encode())


@command(example="amends verify backup.jsonl.gz --checkpoint checkpoint.txt")
@click.argument("export", type=_FILE, required=False)
@click.option(
    "--checkpoint",
    "file",
    type=_FILE,
    required=True,
    metavar="FILE",
    help="What `amends checkpoint` printed.",
)
@click.option("--key", metavar="KEY", help="The public key that must have signed the checkpoint.")
@click.option("--allow-expired", is_flag=True, help="Accept what Kafka's own retention deleted.")
def verify(
    export: Path | None, file: Path, key: str | None, allow_expired: bool, as_json: bool
) -> int:
    """Check that the ledger, or an export, extends a checkpoint.

    Exits 3, and names the place, if a record was changed, dropped, added or reordered. An export
    needs no ledger.
    """
    from amends.app.admin.verification import Verifier
    from amends.app.wiring import open_log

    verifier = Verifier(file, key, allow_expired)
    with output.progress_bar("Verifying") as progress:
        if export:
            answer = verifier.verify_export(export, progress)
        else:
            opening = open_log(session.log_settings())
            answer = session.run_on(opening, lambda log: verifier.verify_log(log, progress))
    output.print_answer(answer, as_json, views.proof.print_verification)
    return 0 if answer["ok"] else options.NEEDS_ATTENTION
