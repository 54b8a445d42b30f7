"""The projector: from a batch of the log to rows. It keeps no state and looks nothing up."""

from pydantic import ValidationError

from amends.ledger.catalog import Catalog
from amends.ledger.claims import claims_in
from amends.ledger.decisions import read_entry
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
    rows, topic = Rows(batch.partition), batch.partition.topic
    for record in batch.records:
        raw, offset, received = record.value or b"", record.offset, max(record.timestamp, 0)
        try:
            if topic is Topic.DECISIONS:
                rows.add_entry(read_entry(raw, moment(received)), offset, received)
                continue
            if topic is Topic.REJECTS:
                rows.add_reject(_read_reject(raw), offset)
                continue
            event = read_event(raw, catalog)
        except Unreadable as error:
            kept, place = without_secrets(raw, catalog), f"{batch.partition}@{offset}"
            rows.add_reject(Reject.of(kept, place, str(error), moment(received)), offset)
            continue

        # By type, since isinstance is slow on pydantic's classes.
        if type(event) is ActionRecorded or type(event) is ActionUpdated:
            rows.add_report(event, offset, received)
            undoes = type(event) is ActionRecorded and (event.undoes or event.undoes_ref)
            if not (undoes or event.undo):
                continue
        for claim in claims_in(event, f"{batch.partition}@{offset}", moment(received)):
            rows.add_claim(claim, offset)
    return rows.blocks()


def _read_reject(raw: bytes) -> Reject:
    try:
        return Reject.model_validate_json(raw)
    except ValidationError as error:
        raise Unreadable(f"a reject cannot be read: {explain(error)}") from None
