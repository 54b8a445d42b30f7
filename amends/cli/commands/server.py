"""The commands for the server and its tokens."""

from pathlib import Path
from typing import Any

import click

from amends.cli import options, output, session, views
from amends.cli.command_classes import Group, command
from amends.domain.errors import Misuse
from amends.domain.roles import Role

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@command(example="amends serve --port 8470")
@click.option("--host", default="127.0.0.1", show_default=True, metavar="H")
@options.port
@click.option("--tls-cert", type=_FILE, metavar="FILE", help="Serve HTTPS, with this PEM chain.")
@click.option("--tls-key", type=_FILE, metavar="FILE", help="The private key, if in its own file.")
@click.option("--no-workers", is_flag=True, help="Run no workers. Use `amends worker` for those.")
def serve(no_workers: bool, as_json: bool, **address: Any) -> None:
    """Serve the console, API and metrics, and run the workers.

    AMENDS_TOKEN sets the admin token. If it is not set, a temporary token is created and printed.
    """
    from amends.server import runner

    if address["tls_key"] and not address["tls_cert"]:
        raise Misuse("--tls-key needs --tls-cert.")
    announce = output.make_announcer(as_json, views.server.print_address)
    roles = [] if no_workers else list(Role)
    session.run_here(
        lambda ledger: runner.serve(ledger, runner.Address(**address), roles, announce),
        own_roles=roles or None,
        log_level="info",
    )


@click.group(cls=Group, example="amends token create front-desk --role agent")
def token() -> None:
    """Create, list and revoke the server's tokens."""


@token.command(example="amends token create store-117 --role agent --tenant store-117")
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(["agent", "viewer", "operator", "admin"]))
@click.option(
    "--tenant", "tenants", multiple=True, metavar="ID", help="Only this tenant; repeatable."
)
@click.option(
    "--expires", metavar="WHEN", help="A duration such as 30d, or a time.  [default: never]"
)
@options.by
def create(as_json: bool, **arguments: Any) -> None:
    """Create a token. It is printed only once.

    An agent can send events and follow its undo requests. A viewer can read. An operator can do
    both, and can undo, review and freeze. An admin can also manage tokens.
    """
    from amends.app.admin import tokens

    answer = session.call_on_gate(tokens.create, **arguments)
    output.print_answer(answer, as_json, views.server.print_new_token)


@token.command("list", example="amends token list")
def list_(as_json: bool) -> None:
    """List the tokens that have not expired or been revoked."""
    from amends.app.admin import tokens

    answer = session.call_on_gate(tokens.list_tokens)
    output.print_answer(answer, as_json, views.server.print_tokens)


@token.command(example="amends token revoke store-117")
@click.argument("name")
@options.by
def revoke(name: str, by: str, as_json: bool) -> None:
    """Revoke a token, on every server."""
    from amends.app.admin import tokens

    answer = session.call_on_gate(tokens.revoke, name, by)
    output.print_answer(answer, as_json, views.server.print_tokens)
