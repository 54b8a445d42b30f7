"""Events that wait on disk for their destination, as files of JSON Lines.

A file appears atomically and is removed once it has been sent, so any number of processes may share
the folder. If two of them send the same file, the ledger counts its events once.

The hashes between the dots of a file's name say where it must go. They hash the destination's id
or, if the agent did not know that, its address and its token. A file with no hash may go anywhere.
"""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from amends.domain import bounds
from amends.domain.gate.write_checks import GateSummary
from amends.sdk.delivery import disk

_BLOCK_BYTES = 4096  # The disk space that even the smallest file uses.
_MEASURE_SECONDS = 10
_DRAFT_SECONDS = 3600  # An older draft was left by a process that died while it was writing.

log = logging.getLogger(__name__)


class Spool:
    """Any method but `is_empty` may raise OSError."""

    def __init__(self, folder: Path, address: Sequence[str]) -> None:
        self.folder, self._address = folder, address
        self._bytes, self._measured_at, self._last_ns = 0, float("-inf"), 0
        self._skipped: set[Path] = set()

    def add(self, events: Sequence[bytes], destination_id: str | None) -> None:
        """Write the events to a new file, and return once they would survive a power cut."""
        data = b"\n".join(events) + b"\n"
        disk.make_private_folder(self.folder)
        self._reserve_space(len(data))
        hashes = map(name_hash, [destination_id] if destination_id else self._address)
        # Names set the order of sending, and a clock may repeat a value: on Windows, for 15 ms.
        self._last_ns = max(time.time_ns(), self._last_ns + 1)
        name = ".".join([f"{self._last_ns:020}-{os.urandom(6).hex()}", *hashes])
        disk.write_atomically(self.folder / f"{name}.jsonl", data)
        disk.sync_folder(self.folder)

    def is_empty(self) -> bool:
        with suppress(OSError):
            return self._skipped.issuperset(self.folder.glob("*.jsonl"))
        return True

    def drain(self, summary: GateSummary, send: Callable[[list[bytes]], None]) -> None:
        """Send the events for the ledger that gave this summary, oldest first, and delete them."""
        for events, files in self._batches(summary):
            send(events)
            for file in files:
                disk.retry_while_in_use(partial(file.unlink, missing_ok=True))

    def _batches(self, summary: GateSummary) -> Iterator[tuple[list[bytes], list[Path]]]:
        events, files, size = list[bytes](), list[Path](), 0
        for file in self._files_for(summary):
            try:
                data = disk.retry_while_in_use(file.read_bytes)
            except FileNotFoundError:  # Another process has sent it.
                continue
            except (PermissionError, IsADirectoryError) as error:  # Other errors may be temporary.
                log.error("amends: %s cannot be read, and is skipped: %s.", file, error.strerror)
                self._skipped.add(file)
                continue
            events += filter(None, data.split(b"\n"))
            files.append(file)
            size += len(data)
            if size >= bounds.SDK_BATCH_BYTES or len(events) >= bounds.SDK_BATCH_EVENTS:
                yield events, files
                events, files, size = [], [], 0
        if files:
            yield events, files

    def _files_for(self, summary: GateSummary) -> list[Path]:
        # A tenant's token must match, or it would move another token's events into that tenant.
        address = self._address if summary.default_tenant == "default" else self._address[-1:]
        accepted = set(map(name_hash, filter(None, [summary.destination_id, *address])))
        files = set(self.folder.glob("*.jsonl")) - self._skipped
        hashes = {file: file.name.split(".")[1:-1] for file in files}
        foreign = {file for file in files if hashes[file] and accepted.isdisjoint(hashes[file])}
        if foreign:
            log.warning(
                "amends: %d files in %s were written for another ledger or tenant, and are not "
                "sent. If that ledger has moved here, load them with `amends import`. "
                "The oldest is %s.",
                *(len(foreign), self.folder, min(foreign).name),
            )
            self._skipped |= foreign
        return sorted(files - foreign)

    def _reserve_space(self, size: int) -> None:
        if time.monotonic() > self._measured_at + _MEASURE_SECONDS:
            self._bytes, self._measured_at = sum(self._sizes()), time.monotonic()
        if self._bytes + size > bounds.SPOOL_BYTES:
            raise OSError(f"it has reached its maximum of {bounds.SPOOL_BYTES // bounds.MB} MB")
        self._bytes += max(size, _BLOCK_BYTES)

    def _sizes(self) -> Iterator[int]:
        for file in self.folder.iterdir():
            with suppress(FileNotFoundError):
                stat = file.stat()
                if file.suffix == ".draft" and time.time() > stat.st_mtime + _DRAFT_SECONDS:
                    file.unlink()
                yield max(stat.st_size, _BLOCK_BYTES)


def name_hash(text: str) -> str:
    """Hash a text for use in a file's name, because the text may be a token."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
