"""The projector: turns a batch of the log into rows and facts. It keeps no state."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pydantic import ValidationError

from amends.domain.actions.action import Key
from amends.domain.actions.reports import report_of
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable, explain_validation
from amends.domain.events.models import ActionRecorded, ActionUpdated
from amends.domain.events.parser import read_event
from amends.domain.events.rejects import Reject, without_secrets
from amends.domain.gate.holds import Grant, Hold, read_hold
from amends.domain.offsets import Partition, Span, Topic, place, source_number
from amends.domain.undo.entries import read_entry
from amends.domain.undo.undo_messages import undo_messages_in
from amends.projections.clickhouse.blocks import Block
from amends.projections.sinks.log_rows import BatchRows, clamp_ms, time_from_ms
from amends.streams.log.protocol import FILLER, Batch, message_bytes
from amends.streams.state.facts import Facts


@dataclass(frozen=True)
class ProjectedBatch(Span):
    """A batch's rows, which are not stored yet, and its facts."""

    blocks: list[Block]
    facts: Facts
    latest_ms: int  # The latest time at which the log received a record of the batch.


# For an audit: the catalog that a record's rows were made with, if it is not the current one.
CatalogAt = Callable[[Partition, int], Catalog | None]


def project(
    batch: Batch,
    catalog: Catalog,
    grants: Mapping[int, Grant] = {},
    earlier: CatalogAt | None = None,
) -> ProjectedBatch:
    """Turn each record into rows or a reject. A batch of holds needs its `grants`, by offset."""
    partition, rows = batch.partition, BatchRows(batch.partition)
    facts, number = Facts(partition, batch.start, batch.end), source_number(partition)

    def add_event(raw: bytes, offset: int, received: int, grant: Grant | None = None) -> None:
        event = read_event(raw, catalog)
        if grant:
            event = grant.event_to_record(event)
        # Compare types, because isinstance is slow on pydantic's classes.
        if type(event) is ActionRecorded or type(event) is ActionUpdated:
            facts.reports.append(report_of(event, received, number, offset))
            implies_message = type(event) is ActionRecorded and (
                event.undoes or event.undoes_ref or event.type == "action.proposed"
            )
            if not (implies_message or event.undo):
                return
        for message in undo_messages_in(event, f"{partition}@{offset}", time_from_ms(received)):
            placed = message.replace(place=place(received, number, offset))
            facts.undo_messages.append(body := placed.model_dump_json(exclude_none=True))
            rows.add_undo_message(message, body, offset)

    def add_hold(raw: bytes, offset: int, received: int) -> None:
        entry, record = read_hold(raw)
        if not isinstance(entry, Hold):
            facts.reserved.append(entry.key)
        elif (grant := grants[offset]).is_recorded:
            facts.reserved.append(Key(entry.tenant_id, grant.action_id))
            if record:
                add_event(record, offset, received, grant)

    def add_entry(raw: bytes, offset: int, received: int) -> None:
        rows.add_entry(read_entry(raw, at := time_from_ms(received)), raw, offset, at)

    def add_reject(raw: bytes, offset: int, received: int) -> None:
        try:
            reject = Reject.model_validate_json(raw)
        except ValidationError as error:
            raise Unreadable(f"a reject cannot be read: {explain_validation(error)}") from None
        rows.add_reject(reject, offset)

    adders = {Topic.DECISIONS: add_entry, Topic.REJECTS: add_reject, Topic.HOLDS: add_hold}
    add = adders.get(partition.topic, add_event)
    current = catalog
    for record in batch.records:
        if earlier:
            catalog = earlier(partition, record.offset) or current
        if (raw := message_bytes(record, partition)) == FILLER:
            continue
        try:
            add(raw, record.offset, clamp_ms(record.timestamp))
        except Unreadable as error:
            redacted, where = without_secrets(raw, catalog), f"{partition}@{record.offset}"
            reject = Reject.of(redacted, where, str(error), time_from_ms(record.timestamp))
            rows.add_reject(reject, record.offset)
    rows.add_reports(facts.reports)
    latest_ms = max((record.timestamp for record in batch.records), default=0)
    return ProjectedBatch(partition, batch.start, batch.end, rows.blocks(), facts, latest_ms)
