"""Saves the latest freezes and limits on disk, for processes that start during an outage."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from amends.domain.gate.write_checks import GateSummary
from amends.sdk.delivery import disk

log = logging.getLogger(__name__)


class SavedSummary(NamedTuple):
    summary: GateSummary
    is_refused: bool = False  # The token or login was refused after the gate summary was fetched.


class SummaryFile:
    """One file for each destination and token. Its modification time is that of the last poll."""

    def __init__(self, path: Path) -> None:
        self._path, self._format = path, TypeAdapter(SavedSummary)
        self._has_warned = False

    def save(self, saved: SavedSummary) -> None:
        data = self._format.dump_json(saved)
        try:
            with suppress(FileNotFoundError):
                if disk.retry_while_in_use(self._path.read_bytes) == data:
                    return self._path.touch()
            disk.make_private_folder(self._path.parent)
            disk.write_atomically(self._path, data)
        except OSError as error:
            with suppress(OSError):  # Its content is out of date.
                self._path.unlink()
            if not self._has_warned:
                log.warning("amends: cannot save freezes in %s: %s.", self._path, error.strerror)
            self._has_warned = True

    def load(self) -> tuple[SavedSummary, float] | None:
        """Return what any process saved last, and when, in epoch seconds."""
        try:
            with disk.retry_while_in_use(lambda: self._path.open("rb")) as file:
                return self._format.validate_json(file.read()), os.fstat(file.fileno()).st_mtime
        except (OSError, ValueError):
            return None
