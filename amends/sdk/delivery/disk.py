"""Durable file operations for the spool's folder, which work on Windows as well as on POSIX."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_IS_POSIX = hasattr(os, "O_DIRECTORY")
_TRIES_ON_WINDOWS, _PAUSE_SECONDS = 50, 0.02


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def write_atomically(path: Path, data: bytes) -> None:
    """Write a private draft and rename it. Windows can rename the draft only once it is closed."""
    descriptor, draft = tempfile.mkstemp(".draft", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        retry_while_in_use(lambda: Path(draft).replace(path))
    finally:
        Path(draft).unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make the folder's entries durable. Windows cannot open a folder, so there it is skipped."""
    if _IS_POSIX:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def retry_while_in_use(operation: Callable[[], T]) -> T:
    """Windows denies access to a file while another process reads, renames or deletes it."""
    for _ in range(0 if _IS_POSIX else _TRIES_ON_WINDOWS):
        with suppress(PermissionError):
            return operation()
        time.sleep(_PAUSE_SECONDS)
    return operation()
