"""The store's record of each call, and what is inferred within a call.

A write is caused by the nearest earlier action of its call whose `external_ref` is in its args. An
action with no subject has its call's, unless the call has several.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct, msgpack

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.fold import FoldedFields
from amends.domain.actions.reports import Report
from amends.domain.erasure.pseudonyms import pseudonym
from amends.domain.values import exact_json
from amends.streams.state import index
from amends.streams.state.state import State, encode

_MAX_REFS = 32
_SURROGATE = re.compile("[\ud800-\udfff]")  # No ref has a surrogate, and no key can encode one.

CallKey = tuple[str, str]  # A tenant and a call.


class CallRecord(Struct, array_like=True, gc=False):
    """A summary of a call, which saves most events from any range read of the index."""

    refs: list[str] | None = []  # Every ref of the call's actions, or None if there are many.
    latest_write: bytes = b""  # The greatest sort key of any write in the call.
    is_watched: bool = False  # A request or an undoer may mean an action that has yet to arrive.
    subjects: tuple[str, ...] = ()  # At most two, which is enough to tell that there are several.

    @property
    def subject(self) -> str | None:
        return self.subjects[0] if len(self.subjects) == 1 else None

    def add_subject(self, subject: str) -> bool:
        """Return whether this changes the call's subjects. A pseudonym replaces its subject."""
        if self.subjects and (subject in self.subjects or pseudonym(subject) in self.subjects):
            return False
        others = [other for other in self.subjects if pseudonym(other) != subject]
        if is_new := len(others) < 2:
            self.subjects = (*others, subject)
        return is_new

    def add(self, action: FoldedFields) -> None:
        if (ref := action.external_ref) and self.refs is not None and ref not in self.refs:
            self.refs = [*self.refs, ref] if len(self.refs) < _MAX_REFS else None
        if action.class_ != 0:
            self.latest_write = max(self.latest_write, index.by_order(action.ts, action.place))
        if action.undoes_ref:
            self.is_watched = True


_read_call = msgpack.Decoder(CallRecord).decode


def call_key(call: CallKey) -> bytes:
    return encode(("call record", *call))


def load(state: State, calls: Sequence[CallKey]) -> dict[CallKey, CallRecord]:
    stored = state.store.get_many([call_key(call) for call in calls])
    pairs = zip(calls, stored, strict=True)
    return {call: _read_call(value) if value else CallRecord() for call, value in pairs}


def named_subjects(reports: Sequence[Report]) -> Iterator[tuple[CallKey, str]]:
    """Pair every call and subject that one action's reports name, so their order cannot matter."""
    for report in reports:
        if report.subject:
            named = (other.call_id for other in reports if other.call_id)
            yield from (((report.tenant_id, call), report.subject) for call in named)


def inferred_causes(state: State, action: FoldedFields, call: CallRecord) -> tuple[str, ...]:
    args, refs = action.args, call.refs
    if action.class_ == 0 or not args or refs == []:
        return ()
    if refs and "\\" not in args and not any(ref in args for ref in refs):
        return ()
    order, causes = index.by_order(action.ts, action.place), []
    for value in dict.fromkeys(_values_in(exact_json.loads(args))):
        if (value in refs) if refs else _can_be_a_ref(value):
            label = ("ref", action.tenant_id, action.call_id, value)
            if cause := next(state.ids(label, end=order, reverse=True), None):
                causes.append(cause)
    return tuple(dict.fromkeys(causes))


def _values_in(args: object) -> Iterator[str]:
    if isinstance(args, dict | list):
        for value in args.values() if isinstance(args, dict) else args:
            yield from _values_in(value)
    elif isinstance(args, str) or type(args) is int:
        yield str(args)


def _can_be_a_ref(value: str) -> bool:
    return len(value) <= bounds.ID_CHARS and not _SURROGATE.search(value)


def actions_from(state: State, call: CallKey, order: bytes) -> Iterator[Key]:
    """Yield the call's actions from `order` on, whose inferred fields may have to change."""
    for kind in ("call", "no effect in call"):
        yield from keys_of(call[0], state.ids((kind, *call), start=order))


def keys_of(tenant: str, ids: Iterable[str]) -> Iterator[Key]:
    return (Key(tenant, action_id) for action_id in ids)
