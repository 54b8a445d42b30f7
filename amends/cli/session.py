"""Runs a use case through a server or in this process, according to the settings."""

import os
import signal
import sys
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, redirect_stdout
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar, cast

import click

from amends.app import locations
from amends.domain.errors import Misuse
from amends.domain.roles import Role

if TYPE_CHECKING:
    from amends.app.settings import Settings
    from amends.app.wiring import Gate, Ledger
    from amends.cli.remote import Remote

T = TypeVar("T")
Resource = TypeVar("Resource")
P = ParamSpec("P")

# Any other command would answer from an empty ledger, or freeze one that no agent uses.
_MAY_CREATE_A_LEDGER = ("import", "init", "serve", "restore", "demo", "drill")


def call(
    use_case: Callable[Concatenate["Ledger", P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
) -> T:
    """Run a use case through a server if there is one, and otherwise in this process."""
    if remote := find_server():
        return cast(T, remote.call(use_case, *args, **kwargs))
    return run_here(lambda ledger: use_case(ledger, *args, **kwargs))


def call_on_gate(
    use_case: Callable[Concatenate["Gate", P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
) -> T:
    """Run a use case that needs only the log. A freeze has to work even if the database, the
    catalog or a server on this machine is broken."""
    from amends.app.wiring import open_gate
    from amends.domain.catalog.model import Catalog

    if remote := find_server(include_local=False):
        return cast(T, remote.call(use_case, *args, **kwargs))
    gate = open_gate(_require_ledger(_configure()), Catalog())
    return run_on(gate, lambda opened: use_case(opened, *args, **kwargs))


def call_with_database(use_case: Callable[..., Awaitable[T]], *args: object) -> T:
    """Run a use case of the gate with the `ledger` that it needs to correct spellings."""
    if remote := find_server():
        return cast(T, remote.call(use_case, *args))
    return run_here(lambda ledger: use_case(ledger.gate, *args, ledger=ledger))


def find_server(include_local: bool = True) -> "Remote | None":
    """Return the server at AMENDS_URL, or else a server that uses this data folder."""
    from amends.app import local_socket

    settings = _configure()
    if not (settings.url or (include_local and local_socket.is_server_running(settings))):
        return None
    from amends.cli.remote import Remote

    return Remote(settings)


def run_here(
    use_case: Callable[["Ledger"], Awaitable[T]],
    settings: "Settings | None" = None,
    own_roles: Collection[Role] | None = None,
    log_level: str = "warning",
) -> T:
    """Run a use case in this process, even if there is a server."""
    from amends.app.wiring import open_ledger

    opening = open_ledger(_require_ledger(_configure(settings, log_level)), own_roles)
    return run_on(opening, use_case)


def log_settings() -> "Settings":
    """Return the settings for a command that opens the log directly, and never uses a server."""
    from amends.app import local_socket

    settings = _configure()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that temporary data is removed.
    if settings.url and not (settings.kafka or local_socket.is_server_running(settings)):
        raise Misuse(
            "This command needs the log itself, and cannot go through AMENDS_URL. Run it with the "
            "server's AMENDS_KAFKA or AMENDS_DATA, and without AMENDS_URL."
        )
    return _require_ledger(settings)


def _require_ledger(settings: "Settings") -> "Settings":
    """Raise Misuse if no ledger exists, and no setting or catalog says where to create one."""
    context = click.get_current_context(silent=True)
    may_create = context and context.find_root().invoked_subcommand in _MAY_CREATE_A_LEDGER
    is_named = settings.kafka or os.environ.get("AMENDS_DATA")
    if may_create or is_named or locations.is_existing_project(settings.log_path, settings.catalog):
        return settings
    settings.load_catalog()  # If AMENDS_CATALOG is wrong, raise that error instead.
    raise Misuse(
        "There is no ledger in this folder or above it. Nothing was changed. Go to your project's "
        "folder, or set AMENDS_DATA, AMENDS_KAFKA or AMENDS_URL. To create one here, run "
        "`amends init` or `amends import`."
    )


def _configure(settings: "Settings | None" = None, log_level: str = "warning") -> "Settings":
    from amends.app.logs import configure_logs
    from amends.app.settings import Settings

    effective = settings or Settings.from_environment(os.environ)
    configure_logs(effective.log_format, effective.log_level or log_level)
    return effective


def run_on(
    opening: AbstractAsyncContextManager[Resource], use_case: Callable[[Resource], Awaitable[T]]
) -> T:
    import asyncio

    async def open_and_run() -> T:
        async with opening as resource:
            return await use_case(resource)

    with redirect_stdout(sys.stderr):  # Keep what compensators print out of the answer.
        return asyncio.run(open_and_run())
