"""Takes the records that retention has removed out of the store."""

from collections.abc import Iterable

from amends.domain.actions.action import Key
from amends.domain.actions.records import ActionRecord
from amends.domain.erasure.placeholders import placeholder
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.offsets import AGENT_TOPICS, DECISIONS, Span, Topic
from amends.domain.undo.undo_messages import UndoMessage
from amends.streams.state import calls, index, owners
from amends.streams.state.state import State, encode, record_key
from amends.streams.state.store import Changes


def apply_removal(state: State, removed: SpanSet) -> None:
    """Write once, so that no rule sees only some of the actions that belong together."""
    changes: Changes = {}
    keys, in_calls = set[Key](), set[calls.CallKey]()
    for span in removed:
        if span.partition == DECISIONS:
            start, end = index.by_offset(span.start), index.by_offset(span.end)
            keys.update(key for _, key in state.keys(index.DECIDED, start=start, end=end))
            for at, raw in state.store.scan(index.PAUSES, start, end):
                changes[index.PAUSES + at] = placeholder(Topic.DECISIONS, raw)
        elif span.partition.topic in AGENT_TOPICS:
            for name, listed in owners.around(state, span):
                if name not in changes:
                    gone = {o for o in listed if removed.has(Span.at(span.partition, o[0]))}
                    left = [owner for owner in listed if owner not in gone]
                    changes[name] = encode(left) if left else None
                    keys.update(Key(tenant, action) for _, tenant, action, _ in gone if action)
                    in_calls.update((tenant, call) for _, tenant, _, call in gone if call)

    for record in state.records(list(keys)):
        in_calls.update((r.tenant_id, r.call_id) for r in record.reports if r.call_id)
        _trim_record(state, record, removed, changes)
    for call in in_calls:
        _trim_call(state, call, removed, changes)
    state.write(changes)
    state.forget(keys)


def _trim_record(state: State, record: ActionRecord, removed: SpanSet, changes: Changes) -> None:
    """The decision stays, and so does what an earlier removal has left of the reports."""
    before = index.entries(record, action := record.fold(), state.catalog)
    record.reports = [
        r for r in record.reports if r.is_removed or not removed.has(Span.of_place(r.place))
    ]
    record.undo_messages = tuple(m for m in record.undo_messages if not _is_in(removed, m))
    if record.undo and removed.has(Span.at(DECISIONS, record.undo.offset)):
        record.undo = record.undo.erased()
    if record.is_removed:
        record.inferred_causes, record.call_subject, record.is_reserved = (), None, False
        changes |= dict.fromkeys(index.watch_keys(action) if action else ())
    after = index.entries(record, record.fold(), state.catalog)
    changes |= dict.fromkeys(before.keys() - after.keys())
    changes |= after
    is_empty = not (record.reports or record.undo or record.undo_messages)
    changes[record_key(record.key)] = None if is_empty else encode(record)


def _trim_call(state: State, call: calls.CallKey, removed: SpanSet, changes: Changes) -> None:
    def entries(*kinds: str) -> Iterable[tuple[bytes, bytes]]:
        for label in (encode((kind, *call)) for kind in kinds):
            yield from ((label + rest, value) for rest, value in state.store.scan(label))

    for name, text in entries("call requests", "call history"):
        if _is_in(removed, text):
            changes[name] = None
    left = entries("call requests", "call", "no effect in call")
    if not any(changes.get(name, value) for name, value in left):
        changes[calls.call_key(call)] = None


def _is_in(removed: SpanSet, message: str | bytes) -> bool:
    return removed.has(Span.of_place(UndoMessage.model_validate_json(message).place))
