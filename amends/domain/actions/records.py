"""The record that the state store keeps for each action."""

from functools import lru_cache
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from amends.domain.actions.action import Key
from amends.domain.actions.fold import FoldedFields, fold
from amends.domain.actions.reports import Report
from amends.domain.erasure.placeholders import placeholder
from amends.domain.offsets import Topic
from amends.domain.undo.decisions import ANNOTATION_EVENTS, CLOSED, RUN_REASONS, Decision
from amends.domain.undo.entries import read_entry


class UndoRecord(Struct, array_like=True, frozen=True, gc=False):
    """The current decision, and what the rules and the counters need from earlier decisions."""

    body: bytes
    offset: int
    failed_at_ms: tuple[int, ...] = ()  # When the log received each failure of the undo.
    closed_at: int = -1  # The offset of the latest decision that closed it, or found two undos.
    reopening: tuple[bytes, ...] = ()  # The last closed decision, and the one that reopened it.

    @property
    def decision(self) -> Decision:
        return read_decision(self.body)

    def erased(self) -> "UndoRecord":
        body, *reopening = (placeholder(Topic.DECISIONS, b) for b in (self.body, *self.reopening))
        return replace(self, body=body, reopening=tuple(reopening))


class ActionRecord(Struct, array_like=True, gc=False):
    tenant_id: str
    action_id: str
    reports: list[Report] = []
    inferred_causes: tuple[str, ...] = ()
    undo: UndoRecord | None = None
    undo_messages: tuple[str, ...] = ()  # As JSON. Only those that a later report can affect.
    is_reserved: bool = False  # The holds topic has an entry for the action.
    call_subject: str | None = None  # Its call's, if it has none of its own.

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.action_id)

    @property
    def decision(self) -> Decision | None:
        return read_decision(self.undo.body) if self.undo else None

    @property
    def is_erased(self) -> bool:
        return any(report.is_erased for report in self.reports)

    @property
    def is_removed(self) -> bool:
        """Whether it has no report but those that retention has left for the rules."""
        return all(report.is_removed for report in self.reports)

    @property
    def version(self) -> int:
        """A number that grows with each report and decision, and is the same after a replay."""
        return len(self.reports) + (self.undo.decision.seq if self.undo else 0)

    @property
    def causes(self) -> tuple[str, ...]:
        """The causes from all reports, and inferred causes. `fold` keeps those of one report."""
        causes = self.inferred_causes
        for report in self.reports:
            causes += report.caused_by
        return causes

    def fold(self) -> FoldedFields | None:
        return fold(self.reports, self.inferred_causes, self.call_subject)

    def is_clear_of_undos(self, action: FoldedFields | None) -> bool:
        """Return whether a search for undone ancestors can stop here. `action` is `self.fold()`.

        A write with no decision either has no undone ancestor, or the task that orphans it has yet
        to run, and will find its dependants too.
        """
        if self.undo or action is None:
            return not self.undo
        can_be_orphaned = action.has_effect and not (action.undoes or action.undoes_ref)
        return action.status != "lapsed" and (can_be_orphaned or not self.causes)


def after_decision(
    before: UndoRecord | None, decision: Decision, body: bytes, offset: int, received_ms: int
) -> UndoRecord:
    """Return the record after a decision. Pass only a decision that won its `seq`."""
    past = before or UndoRecord(body, offset)
    failed_at, closed_at, reopening = past.failed_at_ms, past.closed_at, past.reopening
    if decision.state in CLOSED:
        reopening = ()
    elif before and before.decision.state in CLOSED:
        reopening = (before.body, body)
    if decision.event not in (*ANNOTATION_EVENTS, "closed"):
        if decision.state in ("failed", "unknown") and decision.reason not in RUN_REASONS:
            failed_at += (received_ms,)
        if decision.state in CLOSED or decision.reason == "undone_twice":
            closed_at = offset
    return UndoRecord(body, offset, failed_at, closed_at, reopening)


@lru_cache(maxsize=8192)
def read_decision(body: bytes) -> Decision:
    return cast(Decision, read_entry(body))
