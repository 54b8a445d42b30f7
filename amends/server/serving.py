"""Runs the API on uvicorn, beside the workers."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from amends.app import working
from amends.app.receiving import Reception
from amends.app.tokens import new_secret
from amends.app.wiring import Ledger
from amends.ledger import limits
from amends.ledger.errors import AmendsError, Misuse
from amends.ledger.roles import Role
from amends.server.api import build

_BACKLOG = 2048
_KEEP_ALIVE_SECONDS = 75  # Longer than load balancers and the SDK keep an idle connection.


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls_cert: Path | None = None
    tls_key: Path | None = None


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """The workers have the signals, and stop the server with themselves."""
        return nullcontext()


async def serve(
    ledger: Ledger,
    address: Address,
    roles: Collection[Role],
    announce: Callable[[str, str | None], None],
) -> None:
    """Until SIGTERM or SIGINT. `announce` is told the URL, and the admin's token if it is new."""
    given = ledger.settings.token
    if given and len(given) < limits.TOKEN_CHARS:
        raise Misuse(f"AMENDS_TOKEN should have {limits.TOKEN_CHARS} characters or more.")
    token = given or new_secret()
    callers = working.callers_for(ledger, roles)

    with _listen(address) as listener, closing(Reception(ledger)) as reception:
        server = _Server(_configured(build(ledger, reception, token), address))

        async def answer_requests() -> None:
            announce(_url(listener, address), None if given else token)
            serving = asyncio.ensure_future(server.serve([listener]))
            try:
                await asyncio.shield(serving)
            finally:
                server.should_exit = True  # It finishes the requests that it has.
                await serving

        await working.until_stopped(ledger, roles, callers, answer_requests)


def _configured(api: FastAPI, address: Address) -> uvicorn.Config:
    config = uvicorn.Config(
        api,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=limits.SHUTDOWN_SECONDS,
        ssl_certfile=address.tls_cert,
        ssl_keyfile=address.tls_key,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise Misuse(
            f"--tls-cert and --tls-key are not a certificate and its key: {error}"
        ) from None
    return config


def _listen(address: Address) -> socket.socket:
    where = (address.host, address.port)
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(where, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError, TypeError) as error:
        why = getattr(error, "strerror", None) or str(error)
        raise AmendsError(
            f"Cannot listen on {address.host}:{address.port}: {why.partition(' (while')[0]}."
        ) from None
    # Connections inherit it. Without it each answer waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _url(listener: socket.socket, address: Address) -> str:
    host = f"[{address.host}]" if ":" in address.host else address.host
    return f"{'https' if address.tls_cert else 'http'}://{host}:{listener.getsockname()[1]}"
