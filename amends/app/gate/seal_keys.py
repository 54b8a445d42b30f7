"""The key for the hash that ties an approval to redacted arguments without revealing them."""

import os
import secrets
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from amends.app.settings import Settings


def seal_key(settings: Settings) -> bytes:
    """Return the key from AMENDS_ID_SECRET, or else a random one shared by local processes."""
    return settings.id_key or _load_or_create_key(settings.data / "seal.key")


@cache
def _load_or_create_key(path: Path) -> bytes:
    """If the key cannot be stored, an approval is valid only in the process that requested it."""
    key = secrets.token_bytes(32)
    with suppress(OSError):
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
                draft.write(key)
                os.fsync(draft.fileno())
                with suppress(FileExistsError):  # Another process created the key first.
                    path.hardlink_to(draft.name)
        return path.read_bytes()
    return key
