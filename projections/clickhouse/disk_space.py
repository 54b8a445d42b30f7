"""Detects a full disk. The SDK imports this module, so it must stay cheap to import."""

import shutil
from contextlib import suppress
from pathlib import Path

from amends.domain import bounds

_MIN_FREE_MB = 4


def low_space_message(folder: Path) -> str | None:
    """Return a message for the user if the folder's disk is almost full."""
    with suppress(OSError):
        if shutil.disk_usage(folder).free < _MIN_FREE_MB * bounds.MB:
            return f"Its disk has less than {_MIN_FREE_MB} MB free. Make room, and try again."
    return None
