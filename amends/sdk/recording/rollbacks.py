"""The writes of one `undo_on_error` block, which are undone if an exception leaves the block."""

import json
import os
import tempfile
from contextlib import suppress
from typing import BinaryIO


class Rollback:
    """Collects action ids from any thread, and from children that are forked inside the block."""

    def __init__(self) -> None:
        self._ids: dict[str, None] = {}
        self._pid = os.getpid()
        self._shared_file: BinaryIO | None = None  # It has one id a line, as JSON.

    def add(self, action_id: str) -> None:
        if self._shared_file and self._pid != os.getpid():
            with suppress(OSError):
                self._shared_file.write(json.dumps(action_id).encode() + b"\n")
        self._ids[action_id] = None

    def share_with_children(self) -> None:
        if self._shared_file is None:
            with suppress(OSError):
                self._shared_file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    def close(self) -> list[str]:
        """Return the ids of the block's writes, newest first."""
        ids = self._ids.copy()
        if file := self._shared_file:
            with file:
                file.seek(0)
                ids |= dict.fromkeys(map(json.loads, file.read().splitlines()))
        return list(reversed(ids))
