"""Who and what has been erased, and the rule for what arrives about them afterwards."""

from datetime import datetime

from amends.domain.actions.action import Key
from amends.domain.actions.reports import Report
from amends.domain.erasure.entries import ErasureEntry, Receipt, Removal
from amends.domain.erasure.pseudonyms import pseudonym
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.offsets import Span
from amends.domain.undo.decisions import Decision
from amends.domain.undo.entries import Entry, PlanChunk, PlanSeal
from amends.domain.undo.undo_messages import UndoMessage


class Erased:
    """The sum of some entries of the erasures topic. Every key starts with a tenant."""

    def __init__(self) -> None:
        self.actions: set[Key] = set()
        self.people: dict[tuple[str, str], datetime] = {}
        self.unfinished: set[tuple[str, str]] = set()  # The people whose erasure has no receipt.
        self.records_of: dict[tuple[str, str], SpanSet] = {}  # By person, without the late ones.
        self.receipts: dict[int, Receipt] = {}  # By offset.
        self._calls: dict[tuple[str, str | None], datetime] = {}
        self.records = SpanSet()  # Those of people's erasures.
        self.removed = SpanSet()  # The records that retention has listed.
        self.last_removal = -1  # The offset of its latest entry.

    def add(self, entry: ErasureEntry, offset: int = 0) -> None:
        if isinstance(entry, Removal):
            self.removed.update(entry.spans)
            self.last_removal = offset
            return
        if isinstance(entry, Receipt):
            self.unfinished.discard(entry.person.key)
            self.receipts[offset] = entry
            return
        if person := entry.person:
            self.people[person.key] = max(person.at, self.people.get(person.key, person.at))
            self.unfinished.add(person.key)
            self.records_of.setdefault(person.key, SpanSet()).update(entry.spans)
            self._calls |= {(person.tenant_id, call): person.at for call in entry.calls}
        self.actions |= entry.actions
        self.records.update(entry.spans)

    def lists(self, record: Span) -> bool:
        """Whether a person's erasure or retention has listed the record."""
        return self.records.has(record) or self.removed.has(record)

    def covers_report(self, report: Report) -> bool:
        """A person may come back: what agents do for them after their erasure is recorded."""
        tenant = report.tenant_id
        if (tenant, report.action_id) in self.actions:
            return True
        if report.subject:
            at = self.people.get((tenant, pseudonym(report.subject)))
        else:
            at = self._calls.get((tenant, report.call_id))
        is_undated_in_call = not (report.dated or report.subject)
        return at is not None and (report.ts <= at or is_undated_in_call)

    def covers_entry(self, entry: Entry) -> bool:
        """Whether all that is personal in an entry of the decisions topic is about the erased."""
        if isinstance(entry, Decision):
            return entry.key in self.actions
        if isinstance(entry, PlanChunk):
            return all(m.key in self.actions for m in entry.members if m.terms and m.terms.params)
        if not isinstance(entry, PlanSeal):
            return False
        # A plan may leave out the tenant only if a single tenant has the id.
        tenants = entry.selection.get("tenant_id") or {tenant for tenant, _ in self.people}
        ids, subjects = (entry.selection.get(name, ()) for name in ("action_ids", "subject"))
        if 0 < entry.expected <= len(ids):
            return all(any((tenant, name) in self.actions for tenant in tenants) for name in ids)
        return bool(subjects) and all(any((t, s) in self.people for t in tenants) for s in subjects)

    def covers_message(self, message: UndoMessage) -> bool:
        if message.action_id:
            return (message.tenant_id, message.action_id) in self.actions
        return message.note is not None and (message.tenant_id, message.call_id) in self._calls
