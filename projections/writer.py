"""Collects what one batch of the log holds, and inserts it by columns."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from operator import itemgetter
from typing import Any

from amends.ledger.claims import Claim
from amends.ledger.decisions import Decision, Entry, PlanSeal, encode_entry
from amends.ledger.events import ActionNews, ActionRecorded
from amends.ledger.exact_json import dumps
from amends.ledger.places import Partition
from amends.ledger.rejects import Reject
from amends.ledger.times import EPOCH
from amends.projections import statements
from amends.projections.database import Database

_FIELDS = [name for name in ActionRecorded.model_fields if name != "amends_version"]
_BLANK = dict.fromkeys(_FIELDS) | {"caused_by": ()}
_values = itemgetter(*_FIELDS)


def moment(milliseconds: int) -> datetime:
    return EPOCH + timedelta(milliseconds=milliseconds)


class Rows:
    def __init__(self, partition: Partition) -> None:
        self._source = statements.source(partition)
        self._reports: list[tuple[Any, ...]] = []
        self._tables: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)

    def add_report(self, event: ActionNews, offset: int, received: int) -> None:
        fields = vars(event) if type(event) is ActionRecorded else _BLANK | vars(event)
        self._reports.append((*_values(fields), event.model_extra or None, offset, received))

    def add_claim(self, claim: Claim, offset: int) -> None:
        self._tables["claims"].append(
            {
                "standing": claim.kind == "undoer" or claim.action_id is None,
                "source": self._source,
                "offset": offset,
                "kind": claim.kind,
                "received": claim.received,
                "tenant_id": claim.tenant_id,
                "action_id": claim.action_id or "",
                "call_id": claim.call_id or "",
                "body": claim.model_dump_json(exclude_none=True),
            }
        )

    def add_entry(self, entry: Entry, offset: int, received: int) -> None:
        row = {"offset": offset, "body": encode_entry(entry)}
        if isinstance(entry, Decision):
            said = entry.model_dump(include={"tenant_id", "action_id", "seq", "state", "reason"})
            self._tables["decisions"].append(row | said | {"received": moment(received)})
        else:
            plan = {"plan_id": entry.plan_id, "is_seal": isinstance(entry, PlanSeal)}
            self._tables["plans"].append(row | plan)

    def add_reject(self, reject: Reject, offset: int) -> None:
        row = reject.model_dump(exclude={"amends_version"})
        self._tables["rejects"].append(row | {"offset": offset})

    async def insert(self, database: Database) -> None:
        if self._reports:
            await database.insert("reports", self._report_columns())
        for table, rows in self._tables.items():
            await database.insert(table, {name: [row[name] for row in rows] for name in rows[0]})

    def _report_columns(self) -> dict[str, Sequence[Any]]:
        names = [*_FIELDS, "other", "offset", "received"]
        columns: dict[str, Sequence[Any]] = dict(
            zip(names, zip(*self._reports, strict=True), strict=True)
        )
        columns["class"] = columns.pop("class_")
        columns["stated_ts"] = columns.pop("ts")
        columns["is_update"] = [kind == "action.updated" for kind in columns.pop("type")]
        columns["source"] = [self._source] * len(self._reports)
        columns["amount"] = [a if a is None else format(a, "f") for a in columns["amount"]]
        columns["undo"] = [undo and dict(undo) for undo in columns["undo"]]
        # Sorted, so that equal arguments are equal text.
        columns["args"] = [a if a is None else dumps(a, sort_keys=True) for a in columns["args"]]
        for name in ("result", "prior_state", "new_state", "inverse", "undo", "other"):
            columns[name] = [value if value is None else dumps(value) for value in columns[name]]
        return columns
