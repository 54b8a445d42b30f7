"""Runs the API on uvicorn, beside the workers."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from amends.app import local_socket
from amends.app.admin.checkpoints import keep_checkpointing
from amends.app.admin.signing_keys import signing_key
from amends.app.admin.tokens import new_secret
from amends.app.catalog.catalog_watch import wait_until_in_use
from amends.app.ingest.receiver import EventReceiver
from amends.app.runtime import workers
from amends.app.versions.watch import keep_watching
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.errors import AmendsError, Misuse
from amends.domain.roles import Role
from amends.server.answers import json_error
from amends.server.api import build

_BACKLOG = 2048
_KEEP_ALIVE_SECONDS = 75  # Longer than load balancers and the SDK keep an idle connection.


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls_cert: Path | None = None
    tls_key: Path | None = None

    def url(self, bound_port: int) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{bound_port}"


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Leave signals to the workers, which stop the server when they stop."""
        return nullcontext()


class _LocalSocketMiddleware:
    """Marks requests from the data folder's socket as local, and checks their catalog."""

    def __init__(self, app: ASGIApp, ledger: Ledger) -> None:
        self._app, self._ledger = app, ledger

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler, digest = self._app, Headers(scope=scope).get(local_socket.CATALOG_HEADER)
        if digest and not await wait_until_in_use(self._ledger, digest):
            reason = self._ledger.catalog_problem or "Restart it with your catalog, or stop it."
            handler = json_error(
                400,
                "The server that uses this data folder has another catalog, or an older one. "
                f"Nothing was changed. {reason}",
            )
        await handler({**scope, "is_local": True}, receive, send)


async def serve(
    ledger: Ledger,
    address: Address,
    roles: Collection[Role],
    announce: Callable[[str, str | None], None],
) -> None:
    """Serve until SIGTERM or SIGINT. Give `announce` the URL, and the admin token if generated."""
    configured_token = ledger.settings.token
    if configured_token and len(configured_token) < bounds.TOKEN_CHARS:
        raise Misuse(f"AMENDS_TOKEN should have {bounds.TOKEN_CHARS} characters or more.")
    token = configured_token or new_secret()
    if ledger.settings.checkpoint_key_file:
        signing_key(ledger.settings)  # Refuse a wrong key now, and not each minute in the log.
    callers = workers.callers_for(ledger, roles)

    # A request never runs a compensator. It waits for a worker, in this process or another.
    pipeline = ledger.pipeline
    pipeline.own_roles = [role for role in pipeline.own_roles if role is not Role.COMPENSATOR]

    with (
        _listen(address) as listener,
        local_socket.listening(ledger.settings) as local,
        closing(EventReceiver(ledger)) as receiver,
    ):
        api = build(ledger, receiver, token)
        servers = {listener: _Server(_load_config(api, address.tls_cert, address.tls_key))}
        if local:
            servers[local] = _Server(_load_config(_LocalSocketMiddleware(api, ledger)))

        async def answer_requests() -> None:
            announce(address.url(listener.getsockname()[1]), None if configured_token else token)
            serving = asyncio.gather(*(servers[sock].serve([sock]) for sock in servers))
            try:
                await asyncio.shield(serving)
            finally:
                for server in servers.values():
                    server.should_exit = True  # Requests in progress still finish.
                await serving

        jobs = partial(keep_watching, ledger), partial(keep_checkpointing, ledger)
        await workers.run_until_stopped(ledger, roles, callers, answer_requests, *jobs)


def _load_config(api: ASGIApp, cert: Path | None = None, key: Path | None = None) -> uvicorn.Config:
    config = uvicorn.Config(
        api,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=bounds.SHUTDOWN_SECONDS,
        ssl_certfile=cert,
        ssl_keyfile=key,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise Misuse(
            f"--tls-cert and --tls-key are not a certificate and its key: {error}"
        ) from None
    return config


def _listen(address: Address) -> socket.socket:
    host_and_port = (address.host, address.port)
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(host_and_port, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError, TypeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise AmendsError(
            f"Cannot listen on {address.host}:{address.port}: {reason.partition(' (while')[0]}."
        ) from None
    # Connections inherit this option. Without it, a response's body comes 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
