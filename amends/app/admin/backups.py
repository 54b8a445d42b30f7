"""Export and restore, for backups and for moving a ledger from one log to another.

Each record keeps its partition, offset and time, because decisions, holds and limits refer to
offsets, and an action with no time of its own uses the log's.
"""

import gzip
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, cast

from pydantic import ValidationError
from typing_extensions import TypedDict

from amends.app.admin.restore_checklist import Checklist, checklist
from amends.app.undo.completion import Progress
from amends.app.wiring import Ledger
from amends.domain import offsets
from amends.domain.errors import AmendsError
from amends.domain.gate.controls import CatalogRecorded, Freeze, WriteFilter
from amends.domain.offsets import CHECKPOINTS, CHECKSUMS, CONTROLS, DECISIONS, ERASURES, Partition
from amends.domain.roles import Role
from amends.domain.undo.entries import UndoControl, encode_entry
from amends.formats.exports import ExportReader, ExportWriter, Header
from amends.formats.items import UnreadableFile, cause_of
from amends.projections.sinks.log_rows import clamp_ms
from amends.streams.erasure.erasure_log import ErasureLog
from amends.streams.gate.controls_log import ControlsLog
from amends.streams.leaf_log import update_leaves
from amends.streams.log import protocol
from amends.streams.log.protocol import FILLER, Batch, Log, PlainRecord, batched, message_bytes

Records = Iterator[tuple[Partition, PlainRecord]]


class Transfer(TypedDict):
    file: str
    log: str
    events: int
    taken_at: datetime


class Exported(Transfer):
    expired: int  # Events that Kafka's own retention had deleted.


class Restored(Transfer):
    to_check: Checklist


async def export(log: Log, path: Path, progress: Progress) -> Exported:
    """Write the log to a file. This needs no database, and workers may keep running."""
    erasures = ErasureLog(log)
    if lost := sum((await erasures.lost_starts()).values()):
        await update_leaves(log)  # This records the cut, which `verify` needs.
    await ControlsLog(log, lenient=True).record_loss()
    _refuse_to_replace(path, await log.ends())
    with _replacing(path) as draft:
        header, events = await _write(log, erasures, draft, None, progress)
        if await log.end(ERASURES) > header.ends[ERASURES]:
            # The draft may have records that were erased meanwhile, and lacks the entries for them.
            first = draft.replace(draft.with_name(f"first-{draft.name}"))
            with open_export(first, "export") as reader:
                header, events = await _write(log, erasures, draft, reader, progress)
    return Exported(file=str(path), log=str(log), events=events, taken_at=header.at, expired=lost)


async def _write(
    log: Log, erasures: ErasureLog, path: Path, earlier: ExportReader | None, progress: Progress
) -> tuple[Header, int]:
    """Copy what an `earlier` export has, and read only the rest from the log."""
    starts, controls = dict(await protocol.expired_starts(log)), ControlsLog(log, lenient=True)
    await controls.current()
    # Take these ends first, so that none of their records refers to one past the export.
    at = datetime.now(UTC)
    early_ends = {p: await log.end(p) for p in (CHECKPOINTS, ERASURES, DECISIONS, CHECKSUMS)}
    ends = {**await log.ends(), **early_ends}
    starts |= {CONTROLS: controls.start, CHECKSUMS: (await log.starts())[CHECKSUMS]}
    await erasures.follow()
    copied = earlier.header.ends if earlier else {}
    copies = groupby(earlier.records() if earlier else (), itemgetter(0))
    next_copy, done = next(copies, None), sum(starts.values())

    def add(batch: Batch) -> None:
        nonlocal done
        records = (
            PlainRecord(r.offset, clamp_ms(r.timestamp), message_bytes(r, batch.partition))
            for r in erasures.without_erased(batch).records
        )
        writer.add(batch.partition, (record for record in records if record.value != FILLER))
        progress(done := done + batch.end - batch.start, sum(ends.values()))

    with _open_draft(path) as file:
        writer = ExportWriter(file, ends, at)
        # Write the decisions first: a worker that saw actions without them would undo those again.
        first = offsets.CRITICAL_TOPICS
        for partition in sorted(ends, key=lambda p: ([*first, p.topic].index(p.topic), p)):
            if next_copy and next_copy[0] == partition:
                for part in batched(map(itemgetter(1), next_copy[1]), lambda r: len(r.value)):
                    add(Batch(partition, part[0].offset, part[-1].offset + 1, part))
                next_copy = next(copies, None)
            start = max(starts.get(partition, 0), copied.get(partition, 0))
            async for batch in erasures.read(offsets.Span(partition, start, ends[partition])):
                add(batch)
        return writer.header, writer.seal()


async def restore(ledger: Ledger, path: Path, progress: Progress) -> Restored:
    """Check the whole export, and then load it with undos and the executor frozen.

    The freezes are loaded along with the records, so the restored ledger is never without them.
    """
    await ledger.pipeline.positions.refresh()
    if any(ledger.pipeline.positions.known(Role.PROJECTOR).values()):
        raise protocol.NotEmpty(ledger.database)
    with open_export(path) as reader:
        header, events, seal = reader.header, sum(1 for _ in reader.records()), reader.digest
    freezes, ends, done = _freezes(header), dict(header.ends), 0
    ends |= {partition: freeze.offset + 1 for partition, freeze in freezes.items()}
    with open_export(path) as reader:
        async with ledger.log.restoring(ends, seal, await _disposable_ends(ledger.log)) as put:
            loaded = _fill_gaps(_with_freezes(reader.records(), freezes), ends)
            for partition, records in groupby(loaded, itemgetter(0)):
                for batch in batched(map(itemgetter(1), records), lambda record: len(record.value)):
                    await put(partition, batch)
                    progress(done := done + len(batch), sum(ends.values()))
    ledger.gate.controls_log = ControlsLog(ledger.log)  # The old reader has read discarded records.
    try:
        to_check = await checklist(ledger)
    except AmendsError as error:
        raise AmendsError(
            f"{path} is restored, and undos and the executor are frozen. But what to check could "
            f"not be listed. See `amends status` once this is fixed: {error}"
        ) from None
    return {
        "file": str(path),
        "log": str(ledger.log),
        "events": events,
        "taken_at": header.at,
        "to_check": to_check,
    }


async def _disposable_ends(log: Log) -> offsets.Offsets:
    """Return the log's ends if it has only what an idle server writes: catalogs and hashes."""
    ends = {partition: end for partition, end in (await log.ends()).items() if end}
    if ends.keys() - {CONTROLS, CHECKSUMS, CHECKPOINTS}:
        return {}
    try:
        async for batch in log.read(offsets.Span(CONTROLS, 0, ends.get(CONTROLS, 0))):
            for record in batch.records:
                CatalogRecorded.model_validate_json(record.value or b"")
    except (ValidationError, protocol.PositionLost):
        return {}
    return ends


def _freezes(header: Header) -> dict[Partition, PlainRecord]:
    """Make the two freezes, dated as the export is, so that a repeated restore writes the same."""
    at = header.at.replace(tzinfo=header.at.tzinfo or UTC)
    note = "restored from a backup: what is pending may have been carried out since"
    pause = UndoControl(act="pause", at=at, by="amends", note=note)
    freeze = Freeze(what="executor", match=WriteFilter(), at=at, by="amends", note=note)
    values = {DECISIONS: encode_entry(pause), CONTROLS: freeze.model_dump_json().encode()}
    return {
        partition: PlainRecord(header.ends.get(partition, 0), int(1000 * at.timestamp()), value)
        for partition, value in values.items()
    }


def _with_freezes(records: Records, freezes: dict[Partition, PlainRecord]) -> Records:
    """Insert the freezes after the decisions and controls, which an export begins with."""
    waiting = dict(freezes)
    for partition, record in records:
        if waiting and partition not in freezes:
            yield from waiting.items()
            waiting = {}
        yield partition, record
    yield from waiting.items()


def _fill_gaps(records: Records, ends: offsets.Offsets) -> Records:
    """Fill the offsets that transactions and retention left empty, since no log can skip any."""

    def fillers(partition: Partition, end: int, at: int) -> Iterable[tuple[Partition, PlainRecord]]:
        return ((partition, PlainRecord(n, at, FILLER)) for n in range(reached[partition], end))

    reached, latest = dict.fromkeys(ends, 0), dict.fromkeys(ends, 0)
    for partition, record in records:
        if record.offset > reached[partition]:
            yield from fillers(partition, record.offset, record.timestamp)
        yield partition, record
        reached[partition], latest[partition] = record.offset + 1, record.timestamp
    for partition, end in ends.items():
        yield from fillers(partition, end, latest[partition])


@contextmanager
def open_export(path: Path, verb: str = "restore") -> Iterator[ExportReader]:
    try:
        if path.exists() and not path.is_file():
            raise UnreadableFile("it is read twice, so it has to be a plain file")
        with path.open("rb") as file:
            yield ExportReader(file)
    except (UnreadableFile, OSError) as error:
        raise AmendsError(f"Cannot {verb} {path}: {cause_of(error)}.") from None


def _refuse_to_replace(path: Path, ends: offsets.Offsets) -> None:
    """Keep a wrong file name or AMENDS_DATA from overwriting another file or a fuller backup."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        with open_export(path) as reader:
            if sum(reader.header.ends.values()) <= sum(ends.values()):
                return
        cause = "an export of a longer log than this one"
    except AmendsError:
        cause = "not an export"
    raise AmendsError(f"{path} is {cause}, so it was not replaced. Give another name.")


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yield the name of a draft, which then takes the place of the file whole or not at all."""
    path = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
            yield (draft := Path(folder, path.name))
            draft.replace(path)
        os.fsync(parent := os.open(path.parent, os.O_RDONLY))
        os.close(parent)
    except OSError as error:
        raise AmendsError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def _open_draft(path: Path) -> Iterator[IO[bytes]]:
    """Only its owner may read the file, since it has every event."""
    path.touch(0o600)
    with path.open("wb") as file:
        with gzip.open(file, "wb", 3) if path.suffix == ".gz" else nullcontext(file) as outer:
            yield cast(IO[bytes], outer)
        file.flush()
        os.fsync(file.fileno())
