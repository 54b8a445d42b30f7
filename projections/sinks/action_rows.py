"""Builds the rows of the table `actions` from the state store's records. This is a hot path."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

from msgspec.json import Encoder
from msgspec.structs import astuple

from amends.domain.actions.action import AUTHOR_FIELDS
from amends.domain.actions.clocks import last_write_place
from amends.domain.actions.fold import FoldedFields
from amends.domain.actions.records import ActionRecord, UndoRecord
from amends.domain.actions.reports import Report
from amends.domain.undo.decisions import CLOSED, QUEUED, Decision
from amends.domain.values.times import EPOCH, LATEST
from amends.projections.clickhouse.blocks import Block

FOLDED_COLUMNS = [name.rstrip("_") for name in FoldedFields.__struct_fields__]
_UNDO_COLUMNS = [
    *("open", "undo_state", "seq", "reason", "cause", "asker", "asked_at", "decided_at"),
    *("verdict_at", "failed_at_ms", "runs_at", "decision"),
]
_COLUMNS = [
    *("has_decision", "minute", "version", "deleted"),
    *FOLDED_COLUMNS,
    *("last_write_place", "has_several_runs", "has_other_authors"),
    *("report_times", "other_causes"),
    *_UNDO_COLUMNS,
]

# ClickHouse reads null as the column's default.
_NULLS = (None,) * len(_COLUMNS)
_NO_DECISION = {is_open: (is_open, "none", *_NULLS[2 : len(_UNDO_COLUMNS)]) for is_open in (0, 1)}
TIE_BREAK_BITS = 40  # The low bits of a row's version, which has 64.
_MAX_RECORD_VERSION = 2 ** (64 - TIE_BREAK_BITS) - 1
_NOT_ARRIVED = 0  # The minute of an action that has a decision but no report.
_MINUTE = timedelta(minutes=1)
_AUTHORS = attrgetter(*AUTHOR_FIELDS)
_encode = Encoder().encode_lines


def blocks(records: Iterable[ActionRecord], events_read: int = 0) -> list[Block]:
    """Build rows that can safely be inserted twice, or after those of a newer version.

    Rows and tombstones share one block, so that no query sees an action twice while its row moves.

    `events_read` is how far the store had read the log. It decides between rows of one record
    version, which differ if another action's report has changed what is inferred.
    """
    rows: list[Sequence[Any]] = []
    for record in records:
        action, undo = record.fold(), record.undo
        if action and action.other and record.is_removed:
            action = None
        if not (action or undo):
            continue
        version = min(record.version, _MAX_RECORD_VERSION) << TIE_BREAK_BITS | events_read
        has_decision = undo is not None
        if action is None:
            minute, folded = _NOT_ARRIVED, _only_ids(record, len(FOLDED_COLUMNS) + 3)
        else:
            minute, folded = minute_of(action.ts), astuple(action) + _run_columns(action)
        if undo:
            undo_values = _undo_columns(undo, action)
        else:
            undo_values = _NO_DECISION[bool(action and action.has_effect)]
        is_plain = not undo and action and _has_never_moved(record.reports, action)
        report_values = (None, None) if is_plain else _report_extras(record, action)
        rows.append((has_decision, minute, version, 0, *folded, *report_values, *undo_values))
        if not is_plain:
            for sort_key in _possible_sort_keys(record) - {(has_decision, minute)}:
                rows.append((*sort_key, version, 1, *_only_ids(record, len(_COLUMNS) - 4)))
    return [Block("actions", _COLUMNS, bytearray(_encode(rows)))] if rows else []


def minute_of(moment: datetime) -> int:
    return (moment - EPOCH) // _MINUTE


def _has_never_moved(reports: Sequence[Report], action: FoldedFields) -> bool:
    """Whether every report gives the action's final time, and no other cause."""
    for report in reports:
        if report.ts != action.ts or (report.caused_by and report.caused_by != action.caused_by):
            return False
    return True


def _possible_sort_keys(record: ActionRecord) -> set[tuple[bool, int]]:
    """Return every `has_decision` and `minute` that some subset of the events gives the action.

    After a crash it is unknown which versions were stored, so each of these needs a tombstone.
    """
    minutes = {minute_of(report.ts) for report in record.reports if not report.is_update}
    sort_keys = {(False, minute) for minute in minutes}
    if record.undo:
        sort_keys.update((True, minute) for minute in (*minutes, _NOT_ARRIVED))
    return sort_keys


def _only_ids(record: ActionRecord, columns: int) -> tuple[Any, ...]:
    return record.tenant_id, record.action_id, *_NULLS[2:columns]


def _run_columns(action: FoldedFields) -> tuple[Any, ...]:
    last_write = last_write_place(action) if action.runs else action.place
    if len(action.runs) < 2:
        return last_write, False, False
    return last_write, True, any(_AUTHORS(run) != _AUTHORS(action) for run in action.runs)


def _report_extras(
    record: ActionRecord, action: FoldedFields | None
) -> tuple[list[datetime], list[str]]:
    times = {report.ts for report in record.reports}
    causes = {cause for report in record.reports for cause in report.caused_by}
    if action:
        times.discard(action.ts)
        causes.difference_update(action.caused_by)
    return sorted(times), sorted(causes)


def _undo_columns(record: UndoRecord, action: FoldedFields | None) -> tuple[Any, ...]:
    undo = record.decision
    request, has_effect = undo.request, action is None or action.has_effect
    return (
        undo.state in QUEUED or (undo.state not in CLOSED and has_effect),
        undo.state,
        undo.seq,
        undo.reason,
        undo.cause,
        request.by if request and request.person else None,
        _clamp_time(undo.first_asked or undo.at),
        _clamp_time(undo.at),
        _clamp_time(request.at) if request and request.verdict else None,
        record.failed_at_ms,
        _runs_at(undo) if action and action.status == "held" else None,
        record.body.decode(),
    )


def _runs_at(undo: Decision) -> datetime | None:
    if not (run := undo.run):
        return None
    is_waiting = run.phase in ("waiting", "pausing", "permitted") and undo.state not in CLOSED
    return _clamp_time(run.due) if is_waiting or run.phase in ("calling", "accepted") else None


def _clamp_time(moment: datetime) -> datetime:
    """Anyone who may write to the decisions topic can state a time that no query could return."""
    return min(max(moment, EPOCH), LATEST)
