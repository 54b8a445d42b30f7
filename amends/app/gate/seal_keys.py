"""The key for the hash that ties an approval to redacted arguments without revealing them."""

import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path

from amends.app.admin import key_files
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
            key_files.create_once(path, key)
        return path.read_bytes()
    return key
