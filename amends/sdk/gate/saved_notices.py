"""What an agent last heard of freezes and limits, on disk, so that it outlasts the process."""

import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from amends.domain.gate.write_checks import Notice

log = logging.getLogger(__name__)


class Heard(NamedTuple):
    notice: Notice
    is_refused: bool = False  # The token or login has been refused since.


class SavedNotice:
    """One file for each destination and token. Its modification time says when it was heard."""

    def __init__(self, path: Path) -> None:
        self._path, self._format = path, TypeAdapter(Heard)
        self._has_warned = False

    def save(self, heard: Heard) -> None:
        data = self._format.dump_json(heard)
        try:
            with suppress(FileNotFoundError):
                if self._path.read_bytes() == data:
                    return self._path.touch()
            self._replace(data)
        except OSError as error:
            with suppress(OSError):  # What it holds is out of date.
                self._path.unlink()
            if not self._has_warned:
                log.warning("amends: cannot keep freezes in %s: %s.", self._path, error.strerror)
            self._has_warned = True

    def load(self) -> tuple[Heard, float] | None:
        """What any process heard last, and when, in epoch seconds."""
        try:
            with self._path.open("rb") as file:
                return self._format.validate_json(file.read()), os.fstat(file.fileno()).st_mtime
        except (OSError, ValueError):
            return None

    def _replace(self, data: bytes) -> None:
        folder = self._path.parent
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(".draft", dir=folder)
        try:
            with open(descriptor, "wb") as file:  # noqa: PTH123
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(self._path)
        finally:
            Path(draft).unlink(missing_ok=True)
