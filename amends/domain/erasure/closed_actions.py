"""Which actions retention may remove, if no action that stays needs them."""

from collections.abc import Container
from datetime import datetime
from typing import NamedTuple

from amends.domain.actions.fold import FoldedFields
from amends.domain.actions.records import ActionRecord
from amends.domain.catalog.model import Catalog
from amends.domain.offsets import DECISIONS, Offsets
from amends.domain.proposals import executions
from amends.domain.undo.decisions import CLOSED, UNDONE, Decision


class Cutoff(NamedTuple):
    now: datetime
    before: datetime  # Now, less the retention.
    ends: Offsets  # The log received the records up to these before then.
    open_incidents: Container[str]


def is_removable(
    record: ActionRecord, action: FoldedFields | None, cutoff: Cutoff, catalog: Catalog
) -> bool:
    """`action` is the record's fold. History counts from its import, so it does not go at once."""
    if any(report.received >= cutoff.before for report in record.reports):
        return False
    if record.undo and (
        record.undo.offset >= cutoff.ends.get(DECISIONS, 0)
        or _is_unfinished(record.undo.decision, cutoff)
    ):
        return False
    if action is None:
        return True
    if action.ts >= cutoff.before or (action.window_until and action.window_until >= cutoff.now):
        return False
    if (window := catalog.tool(action.tool).window) and action.ts + window >= cutoff.now:
        return False  # The catalog may have gained the window after the action was recorded.
    # An opt-out has no end: without it, its recipient would be sent corrections again.
    is_lasting = action.status == "held" or catalog.tool(action.tool).opts_out
    return not is_lasting or bool(record.undo and record.undo.decision.state in UNDONE)


def _is_unfinished(undo: Decision, cutoff: Cutoff) -> bool:
    return (
        undo.state not in ("none", *CLOSED)
        or undo.in_doubt
        or bool(undo.check_at or executions.due_at(undo))
        or bool(undo.run and undo.run.phase == "permitted")
        or any(name in cutoff.open_incidents for name in undo.incidents)
    )
