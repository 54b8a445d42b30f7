"""The projector: turns a batch of the log into rows and facts. It keeps no state."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pydantic import ValidationError

from amends.domain.actions.action import Key
from amends.domain.actions.reports import Report, report_of
from amends.domain.catalog.model import Catalog
from amends.domain.erasure import mentions, placeholders, restatements
from amends.domain.erasure.entries import Erasure, Removal, read_erasure
from amends.domain.erasure.erased import Erased
from amends.domain.errors import Unreadable, explain_validation
from amends.domain.events.models import ActionRecorded, ActionUpdated
from amends.domain.events.parser import read_event
from amends.domain.events.rejects import Reject, without_secrets
from amends.domain.gate.holds import Grant, Hold, HoldsForgotten, read_hold
from amends.domain.offsets import DECISIONS, Partition, Span, Topic, place, source_number
from amends.domain.undo.entries import read_entry
from amends.domain.undo.undo_messages import UndoMessage, undo_messages_in
from amends.projections.clickhouse.blocks import Block
from amends.projections.sinks.log_rows import BatchRows, clamp_ms, time_from_ms
from amends.streams.log.protocol import FILLER, Batch, message_bytes
from amends.streams.state.facts import Facts, Retention

_NOTHING = Erased()
# For an audit: the catalog that a record's rows were made with, if it is not the current one.
CatalogAt = Callable[[Partition, int], Catalog | None]


@dataclass(frozen=True)
class ProjectedBatch(Span):
    """A batch's rows, which are not stored yet, and its facts."""

    blocks: list[Block]
    facts: Facts
    latest_ms: int  # The latest time at which the log received a record of the batch.
    late: Erasure | None  # Its records about people who were erased before those arrived.


def project(
    batch: Batch,
    catalog: Catalog,
    grants: Mapping[int, Grant] = {},
    erased: Erased = _NOTHING,
    earlier: CatalogAt | None = None,
) -> ProjectedBatch:
    """Turn each record into rows or a reject. A batch of holds needs its `grants`, by offset."""
    reading = _Reading(batch, catalog, grants, erased)
    adders = {
        Topic.DECISIONS: reading.add_entry,
        Topic.REJECTS: reading.add_reject,
        Topic.HOLDS: reading.add_hold,
        Topic.ERASURES: reading.add_erasure,
    }
    add = adders.get(batch.partition.topic, reading.add_event)
    removed = erased.removed.offsets_in(batch) if batch.records else set()
    for record in batch.records:
        if record.offset in removed and batch.partition != DECISIONS:
            continue
        if (raw := message_bytes(record, batch.partition)) == FILLER:
            continue
        if earlier:
            reading.catalog = earlier(batch.partition, record.offset) or catalog
        try:
            add(raw, record.offset, clamp_ms(record.timestamp))
        except Unreadable as error:
            redacted = without_secrets(raw, reading.catalog)
            where = f"{batch.partition}@{record.offset}"
            reject = Reject.of(redacted, where, str(error), time_from_ms(record.timestamp))
            reading.keep_reject(reject, raw, record.offset)
    return reading.result()


class _Reading:
    """An erased event yields nothing, because its erasure has restated it."""

    def __init__(
        self, batch: Batch, catalog: Catalog, grants: Mapping[int, Grant], erased: Erased
    ) -> None:
        self._batch, self.catalog, self._grants, self._erased = batch, catalog, grants, erased
        self._partition, self._source = batch.partition, source_number(batch.partition)
        self._skipped = erased.records.offsets_in(batch)
        if batch.partition == DECISIONS:
            self._skipped |= erased.removed.offsets_in(batch)
        self._rows, self._facts = BatchRows(), Facts(batch.partition, batch.start, batch.end)
        self._messages: list[UndoMessage] = []
        self._remains: list[Report] = []  # These are for the stores, and have no rows.
        self._late_reports: list[Report] = []
        self._late_messages: list[UndoMessage] = []
        self._late_records: list[Span] = []

    def add_event(self, raw: bytes, offset: int, received: int, grant: Grant | None = None) -> None:
        if offset in self._skipped:
            return
        event, is_late = read_event(raw, self.catalog), False
        if grant:
            event = grant.event_to_record(event)
        # Compare types, because isinstance is slow on pydantic's classes.
        if type(event) is ActionRecorded or type(event) is ActionUpdated:
            report = report_of(event, received, self._source, offset)
            if is_late := bool(self._erased.people) and self._erased.covers_report(report):
                self._late_reports.append(report := restatements.erased(report))
            elif report.other and placeholders.ERASED in (event.model_extra or ()):
                report = restatements.without_key(report)
            self._facts.reports.append(report)
            implies_message = type(event) is ActionRecorded and (
                event.undoes or event.undoes_ref or event.type == "action.proposed"
            )
            if not (implies_message or event.undo):
                return
        for message in undo_messages_in(
            event, f"{self._partition}@{offset}", time_from_ms(received)
        ):
            placed = message.replace(place=place(received, self._source, offset))
            if is_late or self._erased.covers_message(placed):
                self._late_messages.append(placed := placed.replace(note=None))
            self._messages.append(placed)

    def add_hold(self, raw: bytes, offset: int, received: int) -> None:
        entry, payload = read_hold(raw)
        if isinstance(entry, HoldsForgotten):
            return
        if not isinstance(entry, Hold):
            self._facts.reserved[offset] = entry.key
        elif (grant := self._grants.get(offset)) and grant.is_recorded:  # Retention drops grants.
            self._facts.reserved[offset] = Key(entry.tenant_id, grant.action_id)
            if payload:
                self.add_event(payload, offset, received, grant)
                return
        if entry.key in self._erased.actions:
            self._erase_late(raw, offset)

    def add_entry(self, raw: bytes, offset: int, received: int) -> None:
        entry = read_entry(raw, at := time_from_ms(received))
        if offset in self._skipped or (self._erased.people and self._erased.covers_entry(entry)):
            entry = read_entry(raw := self._erase_late(raw, offset), at)
        self._rows.add_entry(entry, raw, offset, at)

    def add_reject(self, raw: bytes, offset: int, received: int) -> None:
        try:
            reject = Reject.model_validate_json(raw)
        except ValidationError as error:
            raise Unreadable(f"a reject cannot be read: {explain_validation(error)}") from None
        self.keep_reject(reject, raw, offset)

    def add_erasure(self, raw: bytes, offset: int, received: int) -> None:
        def stays(restated: Report | UndoMessage) -> bool:
            return not self._erased.removed.has(Span.of_place(restated.place))

        if isinstance(entry := read_erasure(raw), Erasure):
            self._facts.reports += filter(stays, entry.reports)
            self._messages += filter(stays, entry.undo_messages)
        elif isinstance(entry, Removal):
            self._remains += entry.reports
            self._facts.removed += entry.spans
            retention = Retention(time_from_ms(received), entry.age)
            self._facts.retention = retention.with_earlier(self._facts.retention)

    def keep_reject(self, reject: Reject, raw: bytes, offset: int) -> None:
        if self._erased.actions and mentions.action_in(reject.raw) in self._erased.actions:
            self._erase_late(raw, offset)
        elif offset not in self._skipped:
            self._rows.add_reject(reject, offset)

    def result(self) -> ProjectedBatch:
        batch, facts, late = self._batch, self._facts, None
        self._rows.add_reports(facts.reports)
        facts.reports += self._remains
        for message in self._messages:
            facts.undo_messages.append(body := message.model_dump_json(exclude_none=True))
            self._rows.add_undo_message(message, body)
        if self._late_reports or self._late_messages or self._late_records:
            late = Erasure(
                reports=self._late_reports,
                undo_messages=self._late_messages,
                records=self._late_records,
            )
        latest_ms = max((record.timestamp for record in batch.records), default=0)
        blocks = self._rows.blocks()
        return ProjectedBatch(
            batch.partition, batch.start, batch.end, blocks, facts, latest_ms, late
        )

    def _erase_late(self, raw: bytes, offset: int) -> bytes:
        """Return the record's placeholder, and list the record unless that was done before."""
        parts = placeholders.split(self._partition.topic, raw)
        if parts.personal and offset not in self._skipped:
            self._late_records.append(Span.at(self._partition, offset))
        return parts.placeholder
