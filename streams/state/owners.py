"""The store's index by offset: the action or the call that each event of the log is about.

Retention names records only by their offsets. One entry lists many, so that ingest stays fast.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b

from msgspec import msgpack

from amends.domain.offsets import HOLDS, Span, source_number
from amends.domain.undo.undo_messages import UndoMessage
from amends.streams.state import index
from amends.streams.state.facts import Facts
from amends.streams.state.state import State, encode
from amends.streams.state.store import Changes

# An offset and a tenant, with an action's id or a call or both.
Owner = tuple[int, str, str | None, str | None]

_GROUP_OFFSETS = 1024  # The offsets in one entry lie within one such group.
_read_owners = msgpack.Decoder(list[Owner]).decode


def entries(facts: Facts, undo_messages: Iterable[UndoMessage]) -> Changes:
    groups: defaultdict[tuple[int, int], list[Owner]] = defaultdict(list)

    def add(source: int, owner: Owner) -> None:
        groups[source, owner[0] // _GROUP_OFFSETS].append(owner)

    for report in facts.reports:
        if not (report.other and report.is_removed):
            add(report.source, (report.offset, report.tenant_id, report.action_id, None))
    for offset, key in facts.reserved.items():
        add(source_number(HOLDS), (offset, *key, None))
    for message in undo_messages:
        at, ids = Span.of_place(message.place), (message.action_id, message.call_id)
        add(source_number(at.partition), (at.start, message.tenant_id, *ids))
    changes: Changes = {}
    for (source, group), owners in groups.items():
        # A group has several entries. With the hash, only an equal one can replace another.
        name = index.by_offset(group) + blake2b(value := encode(owners), digest_size=8).digest()
        changes[encode(("owners", source)) + name] = value
    return changes


def around(state: State, span: Span) -> Iterator[tuple[bytes, list[Owner]]]:
    """Yield the entries that may have offsets of the span, each with its key in the store."""
    label = encode(("owners", source_number(span.partition)))
    first, last = span.start // _GROUP_OFFSETS, (span.end - 1) // _GROUP_OFFSETS
    for name, value in state.store.scan(label, index.by_offset(first), index.by_offset(last + 1)):
        yield label + name, _read_owners(value)


def of_spans(state: State, spans: Iterable[Span]) -> Iterator[tuple[Span, Owner]]:
    """Yield each record of the spans that the store has, with its owner."""
    for span in spans:
        for _, owners in around(state, span):
            inside = (owner for owner in owners if span.start <= owner[0] < span.end)
            yield from ((Span.at(span.partition, owner[0]), owner) for owner in inside)
