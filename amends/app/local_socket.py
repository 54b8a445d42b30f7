"""The Unix socket through which a command reaches a server that uses the same data folder.

Only the server's user can open it. It needs no token, because that user could write the log anyway.
"""

import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from amends.app.settings import Settings

# A command that depends on the catalog sends the digest of its own catalog in this header.
CATALOG_HEADER = "Amends-Catalog"


def connect(settings: Settings) -> socket.socket | None:
    if not hasattr(socket, "AF_UNIX"):  # The SDK asks this on Windows too.
        return None
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(_address(settings))
    except OSError:
        connection.close()
        return None
    return connection


def is_server_running(settings: Settings) -> bool:
    if connection := connect(settings):
        connection.close()
    return connection is not None


@contextmanager
def listening(settings: Settings) -> Iterator[socket.socket | None]:
    """Yield None if the socket is not needed, is another server's, or cannot be created."""
    if settings.clickhouse or is_server_running(settings):
        yield None
        return
    path = Path(_address(settings)).absolute()
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            path.unlink(missing_ok=True)  # A server that was killed may have left it.
            listener.bind(_address(settings))
            path.chmod(0o600)
            listener.listen()
        except OSError:
            yield None
            return
        try:
            yield listener
        finally:
            with suppress(OSError):
                path.unlink()


def _address(settings: Settings) -> str:
    """Return the socket's shorter path, since an address may have only about 100 bytes."""
    ledger = repr((settings.prefix, settings.kafka, settings.clickhouse)).encode()
    path = settings.data / f"server-{hashlib.sha256(ledger).hexdigest()[:8]}"
    return min(str(path), os.path.relpath(path.resolve()), key=len)
