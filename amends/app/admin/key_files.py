"""Files with a key that the processes of one machine make on first use, and then share."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def create_once(path: Path, key: bytes) -> None:
    """Only its owner may read the file, and no process sees it half written."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
        draft.write(key)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # Another process created the key first.
            path.hardlink_to(draft.name)
