"""How a command finds a server that runs on its data.

It is a Unix socket in the data folder, for the server's own user. Whoever can open it could write
the log too, so it takes no token.
"""

import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from amends.app.settings import Settings

# With a command that depends on the catalog: the digest of the one that its own settings name.
CATALOG_HEADER = "Amends-Catalog"


def connect(settings: Settings) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(_address(settings))
    except OSError:
        connection.close()
        return None
    return connection


def is_served(settings: Settings) -> bool:
    if connection := connect(settings):
        connection.close()
    return connection is not None


@contextmanager
def listening(settings: Settings) -> Iterator[socket.socket | None]:
    """None if another server has it, or none can be made. Commands then take turns at the data."""
    if settings.clickhouse or is_served(settings):
        yield None
        return
    path = Path(_address(settings)).absolute()
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            path.unlink(missing_ok=True)  # A server that was killed left it.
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
    """The shorter way to name it, since an address may have only about 100 bytes."""
    ledger = repr((settings.prefix, settings.kafka, settings.clickhouse)).encode()
    path = settings.data / f"server-{hashlib.sha256(ledger).hexdigest()[:8]}"
    return min(str(path), os.path.relpath(path.resolve()), key=len)
