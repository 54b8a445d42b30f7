"""Reads back everything that agents have sent, to refill a lost state store."""

from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from functools import partial

from clickhouse_connect.driver import Client
from msgspec import json

from amends.domain import bounds
from amends.domain.actions.reports import Report
from amends.domain.offsets import place
from amends.domain.undo.undo_messages import UndoMessage
from amends.domain.values.times import EPOCH
from amends.projections.clickhouse.blocks import FORMAT
from amends.projections.clickhouse.database import Database
from amends.projections.sinks.log_rows import REPORT_COLUMNS

_RECEIVED_MS = "toUnixTimestamp64Milli(received)"
REPORT_FIELDS = ", ".join(
    _RECEIVED_MS if name == "received_ms" else name for name in REPORT_COLUMNS
)
AS_JSON = (
    "SETTINGS date_time_output_format = 'iso', output_format_json_quote_64bit_integers = 0, "
    "output_format_json_escape_forward_slashes = 0"
)
_TS = "{ts:DateTime64(6, 'UTC')}"
_read_reports = json.Decoder(Report).decode_lines


async def database_uuid(database: Database) -> str:
    """Return an id that changes when the database is dropped and created again."""
    [(uuid,)] = await database.rows(
        "SELECT uuid FROM system.tables WHERE database = currentDatabase() AND name = 'positions'"
    )
    return str(uuid)


async def pages(database: Database) -> AsyncIterator[tuple[list[Report], list[str]]]:
    """Yield all reports, and then all undo messages as JSON, a few thousand at a time."""
    after = (EPOCH - timedelta(seconds=1), 0, 0)
    while reports := await database.run_job(partial(_reports_after, after=after)):
        for start in range(0, len(reports), bounds.SLICE_EVENTS):
            yield reports[start : start + bounds.SLICE_EVENTS], []
        after = reports[-1].ts, reports[-1].source, reports[-1].offset

    last = (False, 0, 0, "")
    while rows := await database.rows(
        f"SELECT standing, source, offset, kind, {_RECEIVED_MS}, body FROM claims "
        "WHERE (standing, source, offset, kind) > {last:Tuple(Bool, UInt16, UInt64, String)} "
        f"ORDER BY standing, source, offset, kind LIMIT {bounds.SLICE_EVENTS}",
        last=last,
    ):
        bodies = [_with_place(body, place(at, source, n)) for _, source, n, _, at, body in rows]
        yield [], bodies
        last = tuple(rows[-1][:4])


def _reports_after(client: Client, after: tuple[datetime, int, int]) -> list[Report]:
    ts, source, offset = after
    sql = (
        f"SELECT {REPORT_FIELDS} FROM reports WHERE ts >= {_TS} "
        f"AND (ts, source, offset) > ({_TS}, {source}, {offset}) "
        f"ORDER BY ts, source, offset LIMIT {bounds.BATCH_EVENTS} {AS_JSON}"
    )
    return _read_reports(client.raw_query(sql, {"ts": ts}, fmt=FORMAT))


def _with_place(body: str, at: int) -> str:
    message = UndoMessage.model_validate_json(body).replace(place=at)
    return message.model_dump_json(exclude_none=True)
