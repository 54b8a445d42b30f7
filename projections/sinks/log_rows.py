"""Turns the records in one batch of the log into rows."""

from base64 import b64encode
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import json

from amends.domain.actions.reports import Report
from amends.domain.events.rejects import Reject
from amends.domain.offsets import Span, source_number
from amends.domain.undo.decisions import Decision
from amends.domain.undo.entries import CallAnswer, Entry, PlanSeal, UndoControl, encode_entry
from amends.domain.undo.undo_messages import UndoMessage
from amends.domain.values.times import EPOCH, LATEST
from amends.projections.clickhouse.blocks import Block

REPORT_COLUMNS = [name.rstrip("_") for name in Report.__struct_fields__]
_COLUMNS = {
    "reports": " ".join(REPORT_COLUMNS),
    "claims": "standing source offset kind received tenant_id action_id call_id body",
    "decisions": "tenant_id action_id seq offset received state reason rested_on body",
    "plans": "offset plan_id is_seal body",
    "controls": "offset body",
    "rejects": "id at offset place reason raw",
}
_as_lines = json.Encoder().encode_lines
_LATEST_MS = (LATEST - EPOCH) // timedelta(milliseconds=1)


def clamp_ms(milliseconds: int) -> int:
    """Keep a record's time in range. On a topic that amends did not create, it can be anything."""
    return min(max(milliseconds, 0), _LATEST_MS)


def time_from_ms(milliseconds: int) -> datetime:
    return EPOCH + timedelta(milliseconds=clamp_ms(milliseconds))


class BatchRows:
    def __init__(self) -> None:
        self._blocks = {table: Block(table, columns.split()) for table, columns in _COLUMNS.items()}

    def blocks(self) -> list[Block]:
        return list(self._blocks.values())

    def add_reports(self, reports: Sequence[Report]) -> None:
        self._blocks["reports"].data += _as_lines(reports)

    def add_undo_message(self, message: UndoMessage, body: str) -> None:
        record = Span.of_place(message.place)
        source, offset = source_number(record.partition), record.start
        may_grow = message.kind == "undoer" or message.action_id is None
        about = [message.received, message.tenant_id, message.action_id, message.call_id]
        self._blocks["claims"].add([may_grow, source, offset, message.kind, *about, body])

    def add_entry(self, entry: Entry, raw: bytes, offset: int, received: datetime) -> None:
        is_parked = isinstance(entry, Decision) and entry.event == "parked"
        body = (encode_entry(entry) if is_parked else raw).decode()
        if isinstance(entry, Decision):
            state = [entry.state, entry.reason, entry.rested_on]
            self._blocks["decisions"].add([*entry.key, entry.seq, offset, received, *state, body])
        elif isinstance(entry, UndoControl):
            self._blocks["controls"].add([offset, body])
        elif not isinstance(entry, CallAnswer):
            self._blocks["plans"].add([offset, entry.plan_id, isinstance(entry, PlanSeal), body])

    def add_reject(self, reject: Reject, offset: int) -> None:
        raw = b64encode(reject.raw).decode()
        row = [reject.id, reject.at, offset, reject.place, reject.reason, raw]
        self._blocks["rejects"].add(row)
