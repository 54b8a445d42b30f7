"""The format of `amends export`: JSON Lines with a header, a line for each record, and a seal.

The seal hashes the records and not the file's bytes, so a re-encoded or gzipped file still reads.
"""

import hashlib
import io
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import IO, Annotated, Literal

import orjson
from pydantic import BaseModel, Field, PlainSerializer, PlainValidator, ValidationError

from amends.domain.errors import explain_validation
from amends.domain.format_versions import refuse_if_newer
from amends.domain.offsets import Offsets, Partition
from amends.formats.gzip_streams import READ_ERRORS, ReadCounts
from amends.formats.items import UnreadableFile, cause_of
from amends.formats.text import TextSource, open_text
from amends.streams.log.protocol import PlainRecord

HEADER_START = '{"type":"amends.export"'


_Partition = Annotated[
    Partition, PlainValidator(lambda name: Partition.named(str(name))), PlainSerializer(str)
]
_Natural = Annotated[int, Field(ge=0, lt=2**48)]


class Header(BaseModel):
    type: Literal["amends.export"]
    amends_version: Literal[1, 2]  # Version 1 has no erasures or checkpoints.
    at: datetime
    ends: dict[_Partition, _Natural]


class _Line(BaseModel):
    at: str  # The partition.
    offset: _Natural
    received: _Natural
    text: str | None = None
    base64: str = ""  # Used instead of `text` for a value that is not UTF-8.


class _Seal:
    def __init__(self, ends: Offsets) -> None:
        self.events = 0
        self.hash = hashlib.sha256(repr(sorted((str(p), n) for p, n in ends.items())).encode())

    def add(self, partition: str, record: PlainRecord) -> None:
        self.events += 1
        offset, received, value = record
        self.hash.update(b"%b %d %d %d " % (partition.encode(), offset, received, len(value)))
        self.hash.update(value)

    def line(self) -> dict[str, object]:
        return {"type": "amends.seal", "events": self.events, "sha256": self.hash.hexdigest()}


class ExportWriter:
    def __init__(self, file: IO[bytes], ends: Offsets, at: datetime) -> None:
        self._file, self._seal = file, _Seal(ends)
        self.header = Header(type="amends.export", amends_version=2, at=at, ends=dict(ends))
        file.write(self.header.model_dump_json().encode() + b"\n")

    def add(self, partition: Partition, records: Iterable[PlainRecord]) -> None:
        name, lines = str(partition), bytearray()
        for record in records:
            self._seal.add(name, record)
            line = {"at": name, "offset": record.offset, "received": record.timestamp}
            try:
                line["text"] = record.value.decode()
            except UnicodeDecodeError:
                line["base64"] = b64encode(record.value).decode()
            lines += orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)
        self._file.write(lines)

    def seal(self) -> int:
        """Write the last line, and return the number of records."""
        self._file.write(orjson.dumps(self._seal.line(), option=orjson.OPT_APPEND_NEWLINE))
        return self._seal.events


class ExportReader:
    """Raises UnreadableFile for a damaged file, which may not show until `records` ends."""

    digest: str  # The seal's hash. It is set when `records` ends.

    def __init__(self, file: io.BufferedReader) -> None:
        self._counts, self._line_number = ReadCounts(), 0
        self._lines = self._read_lines(file)
        first = next(self._lines, "")
        if '"amends.export"' not in first:
            raise UnreadableFile("it was not written by `amends export`")
        refuse_if_newer(first, "The export", known=2)
        try:
            self.header = Header.model_validate_json(first)
        except ValidationError as error:
            raise self._damaged(explain_validation(error)) from None

    def records(self) -> Iterator[tuple[Partition, PlainRecord]]:
        seal, partitions = _Seal(self.header.ends), {str(p): p for p in self.header.ends}
        for text in self._lines:
            try:
                line = _Line.model_validate_json(text)
                value = b64decode(line.base64) if line.text is None else line.text.encode()
                partition = partitions[line.at]
            except (ValueError, KeyError):
                return self._check_seal(text, seal)
            seal.add(line.at, record := PlainRecord(line.offset, line.received, value))
            self._counts.accepted += 1
            self._counts.accepted_bytes += len(text)
            yield partition, record
        raise UnreadableFile("it was cut short, and has no seal at its end")

    def _check_seal(self, text: str, seal: _Seal) -> None:
        try:
            is_sealed = orjson.loads(text) == seal.line()
        except ValueError:
            raise self._damaged("it is not JSON, or was cut short") from None
        if not is_sealed and '"amends.seal"' in text:
            raise UnreadableFile("lines were changed, added or removed since it was written")
        if not is_sealed:
            raise self._damaged("it is not a record")
        if next(self._lines, None):
            raise self._damaged("it comes after the seal")
        self.digest = seal.hash.hexdigest()

    def _read_lines(self, file: io.BufferedReader) -> Iterator[str]:
        try:
            for line in TextSource(open_text(file, self._counts)).lines():
                self._line_number += 1
                if not line.isspace():
                    yield line
        except READ_ERRORS as error:
            raise UnreadableFile(cause_of(error)) from None

    def _damaged(self, cause: str) -> UnreadableFile:
        return UnreadableFile(f"line {self._line_number} is damaged: {cause}")
