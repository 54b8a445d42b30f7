"""Shows that the log, or an export of it, extends a checkpoint."""

from contextlib import suppress
from pathlib import Path

from typing_extensions import TypedDict

from amends.app.admin.backups import Records, open_export
from amends.app.undo.completion import Progress
from amends.domain import bounds
from amends.domain.erasure.entries import read_erasure
from amends.domain.errors import Misuse, Unreadable
from amends.domain.offsets import CHECKPOINTS, ERASURES, Span
from amends.domain.proof.checkpoints import Checkpoint
from amends.domain.proof.comparison import Change, Comparison, Expired, Problem
from amends.domain.proof.notes import Note, VerifierKey
from amends.formats.exports import ExportReader
from amends.formats.gzip_streams import READ_ERRORS
from amends.formats.items import UnreadableFile, cause_of
from amends.formats.text import open_text
from amends.streams.erasure.erasure_log import ErasureLog
from amends.streams.leaf_log import expired_by_broker, read_present
from amends.streams.log.protocol import FILLER, Log

_CHECKPOINT_CHARS = bounds.MB


class Verified(TypedDict):
    ok: bool
    complete: bool  # True if it is ok, and no record had expired or been removed.
    problems: list[Problem]
    total: int  # The number of problems. Only the first ones are listed.
    records: int  # Those that were compared.
    placeholders: int  # Records whose personal part was erased. The rest of each was compared.
    removed: int  # Records that retention has listed and deleted, which cannot be compared.
    expired: list[Expired]
    key: str
    pinned: bool  # If false, the key is the one that the checkpoint itself names.


class Verifier:
    """Verifies one log or one export, and writes nothing. Raises Misuse for an unreadable input."""

    def __init__(self, path: Path, pinned_key: str | None, allow_expired: bool = False) -> None:
        note, checkpoint = _read_checkpoint(path)
        try:
            key = checkpoint.key if pinned_key is None else VerifierKey.parse(pinned_key.strip())
        except ValueError as error:
            raise Misuse(f"--key is wrong: {error}. `amends checkpoint` prints it.") from None
        self._key, self._is_pinned = key, pinned_key is not None
        self._comparison, self._problems = Comparison(checkpoint), list[Problem]()
        self._allow_expired = allow_expired
        self._is_signed = note.is_signed_by(key)
        if not self._is_signed:
            self._report(path, "unsigned", f"It was changed, or {key.name} did not sign it.")

    async def verify_log(self, log: Log, progress: Progress) -> Verified:
        if not self._is_signed:
            return self._answer()
        comparison, erasures, done = self._comparison, ErasureLog(log), 0
        comparison.erased = await erasures.follow()
        async for records in read_present(log, Span(CHECKPOINTS, 0, await log.end(CHECKPOINTS))):
            for record in records:
                comparison.add_entry(record.value)
        ends = comparison.begin(await log.ends(), expired_by_broker(log, await log.starts()))
        for partition, end in ends.items():
            async for records in read_present(log, Span(partition, 0, end)):
                for record in records:
                    comparison.add_record(partition, *record)
                progress(done := done + len(records), sum(ends.values()))
        await erasures.follow()
        comparison.finish()
        return self._answer()

    def verify_export(self, path: Path, progress: Progress) -> Verified:
        if not self._is_signed:
            return self._answer()
        comparison = self._comparison
        with open_export(path, "verify") as reader:
            for partition, record in self._until_damage(path, reader):
                if partition == CHECKPOINTS:
                    comparison.add_entry(record.value)
                elif partition == ERASURES:
                    with suppress(Unreadable):
                        comparison.erased.add(read_erasure(record.value))
        with open_export(path, "verify") as reader:
            total = sum(comparison.begin(reader.header.ends, {}).values())
            for done, (partition, record) in enumerate(self._until_damage(path, reader)):
                if record.value != FILLER:
                    comparison.add_record(partition, *record)
                if not done % bounds.BATCH_EVENTS:
                    progress(done, total)
        comparison.finish()
        return self._answer()

    def _until_damage(self, path: Path, reader: ExportReader) -> Records:
        """An edit breaks the export's seal. The records still show where the edit is."""
        try:
            yield from reader.records()
        except UnreadableFile as error:
            self._report(path, "damaged", f"It cannot be restored: {error}.")

    def _report(self, path: Path, change: Change, detail: str) -> None:
        """A file has one problem at most, although an export is read twice."""
        self._problems = [
            Problem(place=str(path), start=None, end=None, change=change, detail=detail)
        ]

    def _answer(self) -> Verified:
        comparison = self._comparison
        problems = [*comparison.problems, *self._problems]
        for partition, end in () if self._allow_expired else sorted(comparison.expired.items()):
            detail = "If Kafka's own retention has deleted records here, give --allow-expired."
            problems.append(
                Problem(place=str(partition), start=0, end=end, change="dropped", detail=detail)
            )
        return Verified(
            ok=not problems,
            complete=not (problems or comparison.expired or comparison.removed),
            problems=problems[: bounds.AUDIT_LISTED],
            total=len(problems),
            records=comparison.records,
            placeholders=comparison.placeholders,
            removed=comparison.removed,
            expired=[
                Expired(partition=str(partition), before=before)
                for partition, before in sorted(comparison.expired.items())
            ],
            key=str(self._key),
            pinned=self._is_pinned,
        )


def _read_checkpoint(path: Path) -> tuple[Note, Checkpoint]:
    try:
        with path.open("rb") as file, open_text(file) as text:
            note = Note.parse(text.read(_CHECKPOINT_CHARS).encode(errors="replace").decode())
        return note, Checkpoint.parse(note.text)
    except READ_ERRORS as error:
        raise Misuse(f"Cannot read the checkpoint {path}: {cause_of(error)}.") from None
    except ValueError as error:
        raise Misuse(f"{path} is not what `amends checkpoint` prints: {error}.") from None
