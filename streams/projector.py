"""The projector: from a batch of the log to rows. It keeps no state and looks nothing up."""

from pydantic import ValidationError

from amends.ledger.catalog import Catalog
from amends.ledger.claims import claims_in
from amends.ledger.entries import read_entry
from amends.ledger.errors import Unreadable, explain
from amends.ledger.events import ActionRecorded, ActionUpdated
from amends.ledger.normalise import read_event
from amends.ledger.places import Topic
from amends.ledger.rejects import Reject, without_secrets
from amends.projections.blocks import Block
from amends.projections.writer import Rows, moment
from amends.streams.log import Batch


def project(batch: Batch, catalog: Catalog) -> list[Block]:
    """Every record becomes rows, or else a reject."""
    partition, rows = batch.partition, Rows(batch.partition)

    def add_event(raw: bytes, offset: int, received: int) -> None:
        event = read_event(raw, catalog)
        # By type, since isinstance is slow on pydantic's classes.
        if type(event) is ActionRecorded or type(event) is ActionUpdated:
            rows.add_report(event, offset, received)
            undoes = type(event) is ActionRecorded and (event.undoes or event.undoes_ref)
            if not (undoes or event.undo):
                return
        for claim in claims_in(event, f"{partition}@{offset}", moment(received)):
            rows.add_claim(claim, offset)

    def add_entry(raw: bytes, offset: int, received: int) -> None:
        rows.add_entry(read_entry(raw, at := moment(received)), raw, offset, at)

    def add_reject(raw: bytes, offset: int, received: int) -> None:
        rows.add_reject(_read_reject(raw), offset)

    add = {Topic.DECISIONS: add_entry, Topic.REJECTS: add_reject}.get(partition.topic, add_event)
    for record in batch.records:
        try:
            add(record.value or b"", record.offset, record.timestamp)
        except Unreadable as error:
            kept, place = (
                without_secrets(record.value or b"", catalog),
                f"{partition}@{record.offset}",
            )
            rows.add_reject(
                Reject.of(kept, place, str(error), moment(record.timestamp)), record.offset
            )
    return rows.blocks()


def _read_reject(raw: bytes) -> Reject:
    try:
        return Reject.model_validate_json(raw)
    except ValidationError as error:
        raise Unreadable(f"a reject cannot be read: {explain(error)}") from None
