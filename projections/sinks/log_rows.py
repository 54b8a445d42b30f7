"""Turns what one batch of the log holds into rows."""

from base64 import b64encode
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import json

from amends.domain.actions.reports import Report
from amends.domain.events.rejects import Reject
from amends.domain.offsets import Partition, source
from amends.domain.undo.decisions import Decision
from amends.domain.undo.entries import CallAnswer, Control, Entry, PlanSeal, encode_entry
from amends.domain.undo.undo_messages import UndoMessage
from amends.domain.values.times import EPOCH, LATEST
from amends.projections.clickhouse.blocks import Block

REPORT_COLUMNS = [name.rstrip("_") for name in Report.__struct_fields__]
_as_lines = json.Encoder().encode_lines
_LATEST_MS = (LATEST - EPOCH) // timedelta(milliseconds=1)


def clamped(milliseconds: int) -> int:
    """A record's time. On a topic that amends did not create, a producer may have set anything."""
    return min(max(milliseconds, 0), _LATEST_MS)


def moment(milliseconds: int) -> datetime:
    return EPOCH + timedelta(milliseconds=clamped(milliseconds))


class Rows:
    def __init__(self, partition: Partition) -> None:
        def block(table: str, columns: str) -> Block:
            return Block(table, columns.split())

        self._source = source(partition)
        self._reports = Block("reports", REPORT_COLUMNS)
        self._claims = block(
            "claims", "standing source offset kind received tenant_id action_id call_id body"
        )
        self._decisions = block(
            "decisions", "tenant_id action_id seq offset received state reason rested_on body"
        )
        self._plans = block("plans", "offset plan_id is_seal body")
        self._controls = block("controls", "offset body")
        self._rejects = block("rejects", "id at offset place reason raw")

    def blocks(self) -> list[Block]:
        return [
            self._reports,
            self._claims,
            self._decisions,
            self._plans,
            self._controls,
            self._rejects,
        ]

    def add_reports(self, reports: Sequence[Report]) -> None:
        self._reports.data += _as_lines(reports)

    def add_undo_message(self, claim: UndoMessage, body: str, offset: int) -> None:
        standing = claim.kind == "undoer" or claim.action_id is None
        about = [claim.tenant_id, claim.action_id, claim.call_id]
        self._claims.add([standing, self._source, offset, claim.kind, claim.received, *about, body])

    def add_entry(self, entry: Entry, raw: bytes, offset: int, received: datetime) -> None:
        is_parked = isinstance(entry, Decision) and entry.event == "parked"
        body = (encode_entry(entry) if is_parked else raw).decode()
        if isinstance(entry, Decision):
            place = [entry.seq, offset, received]
            self._decisions.add(
                [*entry.key, *place, entry.state, entry.reason, entry.rested_on, body]
            )
        elif isinstance(entry, Control):
            self._controls.add([offset, body])
        elif not isinstance(entry, CallAnswer):
            self._plans.add([offset, entry.plan_id, isinstance(entry, PlanSeal), body])

    def add_reject(self, reject: Reject, offset: int) -> None:
        raw = b64encode(reject.raw).decode()
        self._rejects.add([reject.id, reject.at, offset, reject.place, reject.reason, raw])
