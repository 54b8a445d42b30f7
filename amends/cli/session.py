"""Runs a use case where the settings say, and prints its answer."""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, redirect_stdout
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar, cast

import click
import structlog

from amends.app import local_socket, locations
from amends.app.logs import configure_logs
from amends.app.settings import Settings
from amends.app.wiring import Gate, Ledger, open_gate, open_ledger
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Misuse
from amends.domain.roles import Role
from amends.domain.values import exact_json

if TYPE_CHECKING:
    from amends.cli.remote import Remote

T = TypeVar("T")
On = TypeVar("On")
P = ParamSpec("P")

# Any other command would answer from an empty ledger, or freeze one that no agent uses.
_MAY_CREATE_A_LEDGER = ("import", "init", "serve", "restore", "demo", "drill")

log = structlog.get_logger()


def call(
    use_case: Callable[Concatenate[Ledger, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
) -> T:
    """Through a server if there is one, and otherwise here."""
    if remote := server():
        return cast(T, remote.call(use_case, *args, **kwargs))
    return run(lambda ledger: use_case(ledger, *args, **kwargs))


def call_on_log(
    use_case: Callable[Concatenate[Gate, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
) -> T:
    """For a brake, which has to work whatever is wrong with the database, the catalog or a server
    on this machine."""
    if remote := server(on_this_data=False):
        return cast(T, remote.call(use_case, *args, **kwargs))
    gate = open_gate(_with_a_ledger(_set_up(None, "warning")), Catalog())
    return run_on(gate, lambda opened: use_case(opened, *args, **kwargs))


def server(on_this_data: bool = True) -> "Remote | None":
    """The one at AMENDS_URL, or else one that runs on this data."""
    settings = _set_up(None, "warning")
    if not (settings.url or (on_this_data and local_socket.is_served(settings))):
        return None
    from amends.cli.remote import Remote

    return Remote(settings)


def run(
    use_case: Callable[[Ledger], Awaitable[T]],
    settings: Settings | None = None,
    own: Collection[Role] | None = None,
    log_level: str = "warning",
) -> T:
    """Here, whatever servers there are."""
    return run_on(open_ledger(_with_a_ledger(_set_up(settings, log_level)), own), use_case)


def at_the_log() -> Settings:
    """For a command that no server runs. It must not take an empty ledger here for a server's."""
    settings = _set_up(None, "warning")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that drafts are cleared away.
    if settings.url and not (settings.kafka or local_socket.is_served(settings)):
        raise Misuse(
            "This command needs the log itself, and cannot go through AMENDS_URL. Run it with the "
            "server's AMENDS_KAFKA or AMENDS_DATA, and without AMENDS_URL."
        )
    return _with_a_ledger(settings)


def _with_a_ledger(settings: Settings) -> Settings:
    """Raises Misuse if there is no ledger, and neither a setting nor a catalog says where."""
    context = click.get_current_context(silent=True)
    may_create = context and context.find_root().invoked_subcommand in _MAY_CREATE_A_LEDGER
    is_named = settings.kafka or os.environ.get("AMENDS_DATA")
    if may_create or is_named or locations.is_settled(settings.log_path, settings.catalog):
        return settings
    settings.load_catalog()  # If AMENDS_CATALOG is wrong, that is the cause.
    raise Misuse(
        "There is no ledger in this folder or above it. Nothing was changed. Go to your project's "
        "folder, or set AMENDS_DATA, AMENDS_KAFKA or AMENDS_URL. To begin one here, run "
        "`amends init` or `amends import`."
    )


def _set_up(settings: Settings | None, log_level: str) -> Settings:
    chosen = settings or Settings.from_environment(os.environ)
    configure_logs(chosen.log_format, chosen.log_level or log_level)
    return chosen


def run_on(opening: AbstractAsyncContextManager[On], use_case: Callable[[On], Awaitable[T]]) -> T:
    async def opened() -> T:
        async with opening as subject:
            return await use_case(subject)

    with redirect_stdout(sys.stderr):  # What a compensator prints is not part of the answer.
        return asyncio.run(opened())


def print_json(answer: object) -> None:
    print_bytes(exact_json.dumps(answer) + b"\n")


def print_bytes(data: bytes) -> None:
    """Whatever the locale."""
    sys.stdout.buffer.write(data)
