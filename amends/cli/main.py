"""The `amends` command, and the exit status for each kind of error."""

import gc
import json
import os
import sys
from typing import NoReturn

import click

from amends.cli.command_classes import Group
from amends.cli.commands import (
    admin,
    erasure,
    gate,
    incidents,
    proof,
    queries,
    review,
    server,
    setup,
    versions,
    work,
)
from amends.domain.errors import AmendsError, Misuse, OutcomeUnknown, TooNew
from amends.text.escapes import escape_unprintable

_EXIT_STATUSES = {Misuse: 2, TooNew: 2, OutcomeUnknown: 4}


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="amends")
@click.pass_context
def amends(context: click.Context) -> None:
    """See what a version of your agents did, and take back what can be taken back.

    \b
    Example:
      amends import actions.jsonl
      amends blast-radius --prompt-version p-412 --from 4h
      amends undo --prompt-version p-412 --from 4h

    New here? Run `amends demo`.
    """
    takes_paths = context.invoked_subcommand in ("import", "demo")
    if not takes_paths and any("\udc80" <= char <= "\udcff" for char in "".join(sys.argv[1:])):
        raise Misuse("An argument is not valid UTF-8.")


for _command in (
    work.demo,
    work.import_,
    setup.init,
    setup.check,
    setup.drill,
    versions.versions,
    versions.compare,
    queries.blast_radius,
    queries.actions,
    queries.find,
    queries.show,
    work.undo,
    queries.orphans,
    review.review,
    review.keep,
    incidents.incident,
    gate.freeze,
    gate.unfreeze,
    gate.limit,
    gate.proposals,
    queries.stats,
    queries.rejects,
    queries.sql,
    queries.status,
    work.worker,
    server.serve,
    server.token,
    erasure.erase,
    erasure.erasures,
    admin.export,
    admin.restore,
    admin.audit,
    proof.checkpoint,
    proof.verify,
    admin.rebuild,
):
    amends.add_command(_command)


def main() -> NoReturn:
    # Collect garbage less often: imports and batches keep many objects alive, which are rescanned.
    gc.set_threshold(100_000)
    try:
        status = amends.main(prog_name="amends", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except click.UsageError as error:
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        status = _print_error(error.format_message() + hint, 2)
    except AmendsError as error:
        status = _print_error(str(error), _EXIT_STATUSES.get(type(error), 1))
    except click.Abort:
        status = _print_error(
            "Interrupted. Changes already written to the log stay in effect.", 130
        )
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    gc.freeze()  # Otherwise the garbage collector scans every object several times at exit.
    sys.exit(status or 0)


def _print_error(message: str, status: int) -> int:
    if "--json" in sys.argv:
        click.echo(json.dumps({"error": message}))
    else:
        click.echo(f"Error: {escape_unprintable(message)}", err=True)
    return status
