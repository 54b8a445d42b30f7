"""Applies a slice of the log to the store, and queues the tasks that the slice leaves.

Applying a slice again after a crash leaves the same state.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from amends.domain.actions.action import Key
from amends.domain.actions.fold import FoldedFields, merge
from amends.domain.actions.records import ActionRecord, after_decision
from amends.domain.actions.reports import Report
from amends.domain.erasure.placeholders import placeholder
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.errors import Unreadable
from amends.domain.incidents import pauses
from amends.domain.offsets import ERASURES, Offsets, Topic
from amends.domain.undo import call_writes, entries
from amends.domain.undo.decisions import CLOSED, UNDONE, Decision
from amends.domain.undo.late_effects import REOPENED_REASONS
from amends.domain.undo.undo_messages import UndoMessage
from amends.projections.sinks.log_rows import clamp_ms, time_from_ms
from amends.streams.log.protocol import Batch, Record
from amends.streams.state import calls, index, owners
from amends.streams.state.facts import Facts
from amends.streams.state.index import PAUSES
from amends.streams.state.removals import apply_removal
from amends.streams.state.state import Queue, State, Task, encode
from amends.streams.state.store import Changes

_REASONS_FOR_RULES = (*REOPENED_REASONS, "did_not_hold", "not_confirmed", "wrong_amount")


class _Update(NamedTuple):
    record: ActionRecord
    action: FoldedFields | None


def apply_facts(state: State, facts: Facts, covers: Offsets, offsets: Offsets) -> None:
    """Write twice, because inferring causes reads the index that the first write updates."""
    undo_messages = [UndoMessage.model_validate_json(text) for text in facts.undo_messages]
    arrived: defaultdict[Key, list[Report]] = defaultdict(list)
    for report in facts.reports:
        arrived[Key(report.tenant_id, report.action_id)].append(report)
    if facts.partition == ERASURES:
        apply_removal(state, SpanSet(facts.removed))
        if facts.retention:
            state.progress.retention = facts.retention.with_earlier(state.progress.retention)
        _prepare_erasure(state, [key for key in arrived if not arrived[key][0].is_removed])
    updates = _merge(state, arrived, facts, undo_messages)

    changes: Changes = {}
    in_calls = {(a.tenant_id, a.call_id): None for _, a in updates.values() if a and a.call_id}
    asked = [(c.tenant_id, c.call_id) for c in undo_messages if c.call_id and _is_for_whole_call(c)]
    subjects = [
        pair for record, _ in updates.values() for pair in calls.named_subjects(record.reports)
    ]
    call_records = calls.load(state, list(in_calls | dict.fromkeys(asked) | dict(subjects)))
    for call in asked:
        call_records[call].is_watched = True
    renamed = [call for call, subject in subjects if call_records[call].add_subject(subject)]
    inferred = _infer(state, updates, arrived, call_records, renamed, changes)
    changes |= {calls.call_key(call): encode(record) for call, record in call_records.items()}

    rules = Task(_keys_for_rules(state, updates, call_records), undo_messages=facts.undo_messages)
    rows = Task(list(dict.fromkeys((*arrived, *(record.key for record in inferred)))))
    state.commit(changes, inferred, [(Queue.RULES, rules), (Queue.ROWS, rows)], covers, offsets)


def _prepare_erasure(state: State, keys: list[Key]) -> None:
    """Erase the failures that pauses count, and note that the store's files need a purge."""
    records = state.records(keys)
    if all(report.is_erased for record in records for report in record.reports):
        return  # The reports arrived after the erasure, and so were never stored whole.
    changes: Changes = {}
    failed = {record.key for record in records if record.undo and record.undo.failed_at_ms}
    for at, raw in state.store.scan(PAUSES) if failed else ():
        if isinstance(entry := entries.read_entry(raw), Decision) and entry.key in failed:
            changes[PAUSES + at] = placeholder(Topic.DECISIONS, raw)
    state.progress.purge_after = dict(state.progress.tails)
    state.save(changes)


def _is_for_whole_call(message: UndoMessage) -> bool:
    return message.kind == "request" and not message.action_id


def _merge(
    state: State,
    arrived: dict[Key, list[Report]],
    facts: Facts,
    undo_messages: Sequence[UndoMessage],
) -> dict[Key, _Update]:
    changes = owners.entries(facts, undo_messages)
    to_keep: defaultdict[Key, list[str]] = defaultdict(list)
    for message, text in zip(undo_messages, facts.undo_messages, strict=True):
        if _is_for_whole_call(message) or call_writes.affects_choice(message):
            kind = "call requests" if _is_for_whole_call(message) else "call history"
            label = (kind, message.tenant_id, message.call_id)
            changes[encode(label) + index.by_place(message.place)] = text.encode()
        elif message.action_id and (message.kind == "undoer" or message.outcome == "failed"):
            to_keep[Key(message.tenant_id, message.action_id)].append(text)

    updates, reserved = {}, set(facts.reserved.values())
    keys = list(dict.fromkeys((*arrived, *to_keep, *facts.reserved.values())))
    for key, record in zip(keys, state.records(keys), strict=True):
        is_known = record.reports or record.undo
        before = index.entries(record, record.fold(), state.catalog) if is_known else {}
        if reports := arrived.get(key):
            is_first = not (record.reports or reports[1:])
            record.reports = reports if is_first else merge(record.reports, reports)
            if record.undo and record.is_erased:
                record.undo = record.undo.erased()
        if key in to_keep:
            record.undo_messages = tuple(dict.fromkeys((*record.undo_messages, *to_keep[key])))
        if key in reserved:
            record.is_reserved = True
        updates[key] = _Update(record, action := record.fold())
        _index(state, record, action, before, changes)
    state.write(changes, (record for record, _ in updates.values()))
    return updates


def _index(
    state: State,
    record: ActionRecord,
    action: FoldedFields | None,
    before: dict[bytes, bytes],
    changes: Changes,
) -> None:
    after = index.entries(record, action, state.catalog)
    if before:
        changes |= dict.fromkeys(before.keys() - after.keys())
        after = {key: value for key, value in after.items() if key not in before}
    changes |= after
    undo = record.decision
    if action and (record.undo_messages or (undo and (undo.state in UNDONE or undo.bounced_at))):
        changes |= dict.fromkeys(index.watch_keys(action), b"1")


def _infer(
    state: State,
    updates: dict[Key, _Update],
    arrived: dict[Key, list[Report]],
    call_records: dict[calls.CallKey, calls.CallRecord],
    with_new_subject: Iterable[calls.CallKey],
    changes: Changes,
) -> list[ActionRecord]:
    """Return the records whose inferred causes or subject have changed, and update `updates`."""
    in_calls = {key: a for key, (_, a) in updates.items() if a and a.call_id and key in arrived}
    overtaken: dict[calls.CallKey, bytes] = {}  # Calls where a ref arrived after a later write.
    for key, action in in_calls.items():
        call = (action.tenant_id, action.call_id or "")
        if action.external_ref and (latest := call_records[call].latest_write):
            order = index.by_order(action.ts, action.place)
            if order < latest and _may_change_its_ref(arrived[key], updates[key].record):
                overtaken[call] = min(order, overtaken.get(call, order))
    overtaken |= dict.fromkeys(with_new_subject, b"")
    for action in in_calls.values():
        call_records[action.tenant_id, action.call_id or ""].add(action)

    candidates = {key: updates[key] for key in in_calls}
    for call, order in overtaken.items():
        later = [key for key in calls.actions_from(state, call, order) if key not in candidates]
        candidates |= {r.key: _Update(r, r.fold()) for r in state.records(later)}

    changed = []
    for key, (record, folded) in candidates.items():
        if folded and (call_record := call_records.get((folded.tenant_id, folded.call_id or ""))):
            causes = calls.inferred_causes(state, folded, call_record)
            has_own = any(report.subject for report in record.reports)
            subject = None if has_own else call_record.subject
            if causes != record.inferred_causes or subject != record.call_subject:
                before = index.entries(record, folded, state.catalog)
                updated = replace(record, inferred_causes=causes, call_subject=subject)
                updates[key] = _Update(updated, folded := updated.fold())
                _index(state, updated, folded, before, changes)
                changed.append(updated)
    return changed


def _may_change_its_ref(arrived: Iterable[Report], record: ActionRecord) -> bool:
    """Whether the reports may change the action's ref, time or failure. Most updates do not."""
    may_set_ref = any(report.external_ref or not report.is_update for report in arrived)
    return may_set_ref or any(report.status == "failed" for report in record.reports)


def _keys_for_rules(
    state: State, updates: dict[Key, _Update], call_records: dict[calls.CallKey, calls.CallRecord]
) -> list[Key]:
    """Select the few updated actions for which the rules may yield a decision."""

    def is_clear(cause: Key) -> bool:
        record, action = updates.get(cause) or (state.record(cause), None)
        return record.is_clear_of_undos(action or record.fold())

    def may_be_an_orphan(record: ActionRecord) -> bool:
        causes = record.causes
        return bool(causes) and not all(map(is_clear, calls.keys_of(record.tenant_id, causes)))

    selected, watch_keys, watchers = [], list[bytes](), list[Key]()
    for key, (record, action) in updates.items():
        if record.undo or record.undo_messages or record.is_reserved:
            selected.append(key)
        elif action:
            call = call_records.get((action.tenant_id, action.call_id or ""))
            if (call and call.is_watched) or action.status == "lapsed" or may_be_an_orphan(record):
                selected.append(key)
            elif action.external_ref or action.idempotency_key:
                watch_keys += (of_action := index.watch_keys(action))
                watchers += [key] * len(of_action)
    marks = state.store.get_many(watch_keys)
    return selected + list({key: None for key, mark in zip(watchers, marks, strict=True) if mark})


def apply_decisions(state: State, batch: Batch) -> list[Decision]:
    """Return the decisions that count: for one action and one `seq`, the first in the log."""
    parsed = list(_entries(batch.records))
    keys = list({entry.key: None for _, entry in parsed if isinstance(entry, Decision)})
    records = dict(zip(keys, state.records(keys), strict=True))
    actions = {key: record.fold() for key, record in records.items()}
    before = {key: index.entries(records[key], actions[key], state.catalog) for key in keys}

    changes: Changes = {}
    counted, tasks = [], []
    for message, entry in parsed:
        raw, at = message.value or b"", index.by_offset(message.offset)
        if isinstance(entry, entries.PlanChunk):
            changes[encode(("chunk", entry.plan_id)) + at] = raw
        elif isinstance(entry, entries.PlanSeal):
            tasks.append((Queue.PLANS, Task(seal=(message.offset, entry.plan_id, raw))))
        elif isinstance(entry, entries.UndoControl):
            changes[PAUSES + at] = raw
        elif isinstance(entry, entries.CallAnswer):
            continue
        elif entry.seq > (undo.decision.seq if (undo := records[entry.key].undo) else 0):
            raw = entries.encode_entry(entry) if entry.event == "parked" else raw
            raw = placeholder(Topic.DECISIONS, raw) if records[entry.key].is_erased else raw
            received = clamp_ms(message.timestamp)
            records[entry.key].undo = after_decision(undo, entry, raw, message.offset, received)
            counted.append(entry)
            if pauses.is_breaker_failure(entry):
                changes[PAUSES + at] = raw

    changed = list({decision.key: None for decision in counted})
    for key in changed:
        _index(state, records[key], actions[key], before[key], changes)
    for_rules = {d.key: None for d in counted if _needs_rules(d, records[d.key])}
    tasks += [(Queue.RULES, Task(decided=list(for_rules))), (Queue.ROWS, Task(decided=changed))]
    ends = {batch.partition: batch.end}
    state.commit(changes, (records[key] for key in changed), tasks, ends, ends)
    return counted


def _needs_rules(decision: Decision, record: ActionRecord) -> bool:
    # A dependant that arrived before its cause's first decision was not checked for being orphaned.
    may_hide_orphans = decision.seq == 1 and bool(record.causes)
    is_ended = decision.state in CLOSED or decision.reason in _REASONS_FOR_RULES
    return is_ended or record.is_reserved or may_hide_orphans


def _entries(records: Iterable[Record]) -> Iterator[tuple[Record, entries.Entry]]:
    for record in records:
        with suppress(Unreadable):  # The projector stores the record as a reject.
            yield record, entries.read_entry(record.value or b"", time_from_ms(record.timestamp))
