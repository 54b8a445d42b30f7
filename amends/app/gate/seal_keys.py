"""The key that ties an approval to redacted arguments, so that they cannot be guessed from it."""

import os
import secrets
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from amends.app.settings import Settings


def seal_key(settings: Settings) -> bytes:
    """The fleet's AMENDS_ID_SECRET, or else a random key that this machine's processes share."""
    return settings.id_key or _random_key(settings.data / "seal.key")


@cache
def _random_key(path: Path) -> bytes:
    """If it cannot be stored, an approval holds only for the process that asked for it."""
    key = secrets.token_bytes(32)
    with suppress(OSError):
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
                draft.write(key)
                os.fsync(draft.fileno())
                with suppress(FileExistsError):  # Another process was quicker.
                    path.hardlink_to(draft.name)
        return path.read_bytes()
    return key
