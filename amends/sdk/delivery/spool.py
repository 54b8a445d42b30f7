"""Events that wait on disk for their destination, as files of JSON Lines.

A file appears whole and is removed once it has been sent, so any number of processes may share the
folder. Two of them may send the same file, and the ledger counts its events once.

A file's name says where it must go, with hashes between its dots: of the destination's id, or if
the agent had never heard that, of its address and its token. A file with no hash may go anywhere.
"""

import hashlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from amends.domain import bounds
from amends.domain.gate.write_checks import Notice

_BLOCK_BYTES = 4096  # What the smallest file takes.
_MEASURE_SECONDS = 10
_DRAFT_SECONDS = 3600  # An older one was left by a process that died, before it let its tool run.

log = logging.getLogger(__name__)


class Parcel(NamedTuple):
    events: list[bytes]
    files: list[Path]

    def discard(self) -> None:
        for file in self.files:
            file.unlink(missing_ok=True)


class Spool:
    """Any method but `is_empty` may raise OSError."""

    def __init__(self, folder: Path, address: Sequence[str]) -> None:
        self.folder, self._address = folder, address
        self._bytes, self._measured = 0, float("-inf")
        self._passed_over: set[Path] = set()

    def add(self, events: Sequence[bytes], destination_id: str | None) -> None:
        """Returns once they would survive a power cut."""
        data = b"\n".join(events) + b"\n"
        self._make_room(len(data))
        marks = map(mark_of, [destination_id] if destination_id else self._address)
        name = ".".join([f"{time.time_ns():020}-{os.urandom(6).hex()}", *marks])
        draft = self.folder / f"{name}.draft"
        try:
            with open(draft, "xb", opener=_private) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(self.folder / f"{name}.jsonl")
        finally:
            draft.unlink(missing_ok=True)
        _sync(self.folder)

    def is_empty(self) -> bool:
        with suppress(OSError):
            return self._passed_over.issuperset(self.folder.glob("*.jsonl"))
        return True

    def parcels(self, notice: Notice) -> Iterator[Parcel]:
        """All that waits now for the ledger that gave this notice, oldest first."""
        parcel, size = Parcel([], []), 0
        for file in self._files_for(notice):
            try:
                data = file.read_bytes()
            except FileNotFoundError:  # Another process has sent it.
                continue
            except (PermissionError, IsADirectoryError) as error:  # Any other may pass.
                log.error("amends: %s is passed over: %s.", file, error.strerror)
                self._passed_over.add(file)
                continue
            parcel.events.extend(filter(None, data.split(b"\n")))
            parcel.files.append(file)
            size += len(data)
            if size >= bounds.SDK_BATCH_BYTES or len(parcel.events) >= bounds.SDK_BATCH_EVENTS:
                yield parcel
                parcel, size = Parcel([], []), 0
        if parcel.files:
            yield parcel

    def _files_for(self, notice: Notice) -> list[Path]:
        # A token that supplies a tenant would put another token's events into that tenant.
        address = self._address if notice.default_tenant == "default" else self._address[-1:]
        own = set(map(mark_of, filter(None, [notice.destination_id, *address])))
        files = set(self.folder.glob("*.jsonl")) - self._passed_over
        marks = {file: file.name.split(".")[1:-1] for file in files}
        if foreign := {file for file in files if marks[file] and own.isdisjoint(marks[file])}:
            log.warning(
                "amends: %d files in %s were written for another ledger or tenant, and wait. "
                "If that one has moved here, load them with `amends import`. The oldest is %s.",
                *(len(foreign), self.folder, min(foreign).name),
            )
            self._passed_over |= foreign
        return sorted(files - foreign)

    def _make_room(self, size: int) -> None:
        if not self.folder.is_dir():
            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            _sync(self.folder.parent)
        if time.monotonic() > self._measured + _MEASURE_SECONDS:
            self._bytes, self._measured = sum(self._sizes()), time.monotonic()
        if self._bytes + size > bounds.SPOOL_BYTES:
            raise OSError(f"it holds its limit of {bounds.SPOOL_BYTES // bounds.MB} MB")
        self._bytes += max(size, _BLOCK_BYTES)

    def _sizes(self) -> Iterator[int]:
        for file in self.folder.iterdir():
            with suppress(FileNotFoundError):
                found = file.stat()
                if file.suffix == ".draft" and time.time() > found.st_mtime + _DRAFT_SECONDS:
                    file.unlink()
                yield max(found.st_size, _BLOCK_BYTES)


def mark_of(text: str) -> str:
    """Stands for a text in a file's name. The text may be a token."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
