"""Reads ledger rows from Parquet. pyarrow is slow to load, so import this only to read a file."""

import io
import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import IO, Any

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable, quoted
from amends.domain.events.models import TIME_FIELDS, ActionRecorded
from amends.domain.events.truncation import parse_if_json
from amends.domain.values.exact_json import Number
from amends.domain.values.times import EPOCH
from amends.formats.columns import Column, Columns, field_name, path_of
from amends.formats.items import ID_NAMES, Item, UnreadableFile
from amends.text.spreadsheets import ABSENT, is_json_column, read_cell

# So few, because one stored value may be megabytes long and be repeated in every row.
_ROWS_AT_ONCE = 32
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EXACT_FLOATS = 2**53  # Beyond this, a float does not have every whole number.
_EXACT_FIELDS = {*ActionRecorded.model_fields, "params"}.difference(TIME_FIELDS)


@contextmanager
def open_parquet(
    file: io.BufferedReader, catalog: Catalog, default_tool: str | None
) -> Iterator[Iterator[Item]]:
    """Give the rows as items, or raise UnreadableFile first if any part of the file is damaged."""
    with ExitStack() as stack:
        source: IO[bytes] = file
        if not file.seekable():  # Parquet's index is at its end.
            source = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, source)
        with _explain_damage():
            table = ParquetFile(
                source,
                buffer_size=bounds.PIECE_CHARS,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # In nanoseconds, Spark's 9999-12-31 overflows.
                page_checksum_verification=True,
            )
            headings = table.schema_arrow.names
        columns = Columns(_column_names(headings), _read_cell, catalog, default_tool)
        with _explain_damage():
            _check_pages(table)
        yield _items(table, columns)


@contextmanager
def _explain_damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = " ".join(re.findall(r"[!-~]+", str(error))).rstrip(".")  # It may quote raw bytes.
        raise UnreadableFile(
            f"it starts as Parquet, and is damaged, encrypted or cut short ({cause})"
        ) from None


def _column_names(headings: list[str]) -> list[str]:
    names = ["" if _PANDAS_INDEX.fullmatch(name) else field_name(name) for name in headings]
    if ID_NAMES.isdisjoint(names):
        raise UnreadableFile(
            "it is Parquet, and has no action_id column, which ledger rows need. "
            f"Its columns are {quoted(headings)}"
        )
    return names


def _check_pages(table: ParquetFile) -> None:
    rows = 0
    for batch in table.iter_batches(_ROWS_AT_ONCE, use_threads=False):
        rows += batch.num_rows
    if rows != table.metadata.num_rows:
        raise OSError(f"{rows:,} of its {table.metadata.num_rows:,} rows can be read")


def _items(table: ParquetFile, columns: Columns) -> Iterator[Item]:
    number = 0
    for batch in table.iter_batches(_ROWS_AT_ONCE, use_threads=False):
        may_be_too_large = batch.get_total_buffer_size() > bounds.RECORD_CHARS
        for index, row in enumerate(zip(*batch.columns, strict=True)):
            place = f"row {(number := number + 1)}"
            try:
                if may_be_too_large and batch.take([index]).nbytes > bounds.RECORD_CHARS:
                    raise Unreadable(f"the row has more than {bounds.RECORD_CHARS:,} bytes")
                yield Item(place, data=columns.to_event(list(map(_cell, columns.names, row))))
            except Unreadable as error:
                yield Item(place, "", problem=str(error))


def _cell(name: str, scalar: pa.Scalar) -> Any:
    try:
        # A null amount in `params` is a mistake, and without it the refund would be a full one.
        value = _as_json(scalar, keeps_nulls=name == "params") if name else None
    except UnicodeError:
        raise Unreadable(f"{name}: is not UTF-8 text. Convert the column, or drop it") from None
    except (ValueError, OverflowError, pa.ArrowException) as error:
        raise Unreadable(f"{name}: cannot be read: {error}") from None
    is_large = type(value) is Number and abs(value) >= _EXACT_FLOATS
    if is_large and pa.types.is_floating(scalar.type) and path_of(name)[0] in _EXACT_FIELDS:
        raise Unreadable(f"{name}: is a float too large to be exact. Write the column as text")
    return value


def _as_json(scalar: pa.Scalar, keeps_nulls: bool = False) -> Any:
    if not scalar.is_valid:
        return None
    match scalar:
        case pa.StringScalar() | pa.BooleanScalar() | pa.Int64Scalar():
            return scalar.as_py()
        case pa.TimestampScalar():  # `as_py` would need pandas, and the zone's rules.
            moment = (EPOCH + _span(scalar)).replace(tzinfo=None)
            return moment.isoformat() + ("Z" if scalar.type.tz else "")
        case pa.DoubleScalar():
            return _number(repr(scalar.as_py()))
        case pa.FloatScalar() | pa.HalfFloatScalar():  # As a double, 84.1 would be 84.09999847.
            return _number(scalar.cast(pa.string()).as_py())
        case pa.FixedSizeBinaryScalar():  # A padded FixedString, or an interval or a wide integer.
            if not (text := scalar.as_py().decode().rstrip("\0")).isprintable():
                raise UnicodeError
            return text
        case pa.BinaryScalar():
            return scalar.as_py().decode()
        case pa.UuidScalar():
            return str(scalar.as_py())
        case pa.JsonScalar():
            return parse_if_json(scalar.as_py())
        case pa.DictionaryScalar() | pa.ExtensionScalar():
            return _as_json(scalar.value)
        case pa.StructScalar():
            return _struct(scalar, keeps_nulls)
        case pa.MapScalar():
            pairs = zip(scalar.values.field(0), scalar.values.field(1), strict=True)
            return {str(_as_json(key)): _as_json(value) for key, value in pairs}
        case pa.ListScalar():
            return [_as_json(item) for item in scalar.values]
        case pa.DurationScalar():
            return Number(repr(_span(scalar).total_seconds()))
    if pa.types.is_decimal(scalar.type):
        number = scalar.as_py()
        return Number(format(number, "f")) if scalar.type.scale > 0 else int(number)
    if pa.types.is_integer(scalar.type):
        return scalar.as_py()
    return scalar.cast(pa.string()).as_py()


def _struct(scalar: pa.StructScalar, keeps_nulls: bool) -> dict[str, Any]:
    """Leave out null members: a struct has the keys of all rows, and each row only its own."""
    if type(scalar.get("metadata")) is type(scalar.get("value")) is pa.BinaryScalar:
        raise ValueError("it is a VARIANT. Write it as JSON")
    members = {key: _as_json(value) for key, value in scalar.items()}
    return {key: value for key, value in members.items() if keeps_nulls or value is not None}


def _span(scalar: pa.TimestampScalar | pa.DurationScalar) -> timedelta:
    return timedelta(microseconds=scalar.value * 10**6 // _TICKS_A_SECOND[scalar.type.unit])


def _number(text: str) -> object:
    """pandas writes a column of integers with gaps as floats, with NaN in the gaps."""
    if not math.isfinite(number := Number(text)):
        return None if math.isnan(number) else text.replace("inf", "Infinity")
    return int(number) if number.is_integer() and abs(number) < _EXACT_FLOATS else number


def _read_cell(column: Column, value: Any) -> Any:
    """Parse JSON as in CSV. Other text stays as it is, since a number would have its own type."""
    if value is None or value == "":
        return ABSENT
    name = column.name
    if type(value) is not str:
        return value
    if "." in name:
        return parse_if_json(value) if value[0] in "[{" else value
    return read_cell(name, value) if value[0] in "[{" or is_json_column(name) else value
