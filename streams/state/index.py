"""The store's secondary index. Each entry is a label and a sort key, and names one action.

A label starts with its kind and then its tenant, except for the few lists that span tenants.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import msgpack

from amends.domain.actions import related
from amends.domain.actions.action import Action
from amends.domain.actions.clocks import last_write_place
from amends.domain.actions.fold import FoldedFields, to_action
from amends.domain.actions.records import ActionRecord
from amends.domain.actions.related import Label, target_label
from amends.domain.catalog.model import Catalog
from amends.domain.proposals import executions, runs
from amends.domain.review import corrections
from amends.domain.undo import status_polls
from amends.domain.undo.decisions import IN_EFFECT, PENDING, UNDONE, Decision
from amends.domain.values.times import EPOCH

# A write is indexed as late if the log received it at least this long after its `ts`.
LATE_MS = 1000

DECIDED: Label = ("decided",)  # Every action with a decision, by its latest decision's offset.
UNFINISHED: Label = ("unfinished",)  # The decided actions on which a worker may have to act.
UNNAMED_CORRECTIONS: Label = ("unnamed corrections",)  # Stored before attempts had `correction`.

_MICROSECOND = timedelta(microseconds=1)
_EXPONENT = re.compile(rb"[eE](?<=\d.)[-+]?\d+")

prefix = msgpack.Encoder().encode
PAUSES = prefix(("brakes",))  # The entries that pauses are worked out from, by offset.


def by_offset(offset: int) -> bytes:
    return struct.pack(">Q", offset)


def by_time(moment: datetime) -> bytes:
    return struct.pack(">Q", (moment - EPOCH) // _MICROSECOND)


def by_place(place: int) -> bytes:
    return place.to_bytes(14)


def by_order(ts: datetime, place: int) -> bytes:
    """Return a key that sorts as `Action.order` does. `place` is the rank in the whole log."""
    return (((ts - EPOCH) // _MICROSECOND) << 112 | place).to_bytes(22)


def entries(
    record: ActionRecord, action: FoldedFields | None, catalog: Catalog
) -> dict[bytes, bytes]:
    """Return all index entries for one record. `action` is the record's fold."""
    result, undo = {}, record.decision
    if record.undo and undo:
        at, key = by_offset(record.undo.offset), prefix(record.key)
        result = {prefix(label) + at: key for label in _decision_labels(undo)}
    if action:
        order, name = by_order(action.ts, action.place), action.action_id.encode()
        labels = _action_labels(action, undo, catalog)
        for cause in record.causes:
            labels.append(("caused by", action.tenant_id, cause))
        for label in labels:
            result[prefix(label) + order] = name
        if last := _place_if_late(action):
            for target in action.targets:
                label = target_label("late on target", action.tenant_id, target)
                result[prefix(label) + by_place(last) + order] = name
        if action.status == "held" and (not undo or runs.may_lapse(undo)):
            since = min(action.ts, *(r.received for r in record.reports if r.status == "held"))
            result[prefix(("held", action.tool)) + by_time(since) + order] = prefix(record.key)
    return result


def effect_labels(action: Action | FoldedFields) -> list[Label]:
    """Return labels of which duplicates share at least one. Other actions may share one too."""
    if not (action.has_effect and (action.idempotency_key or action.external_ref)):
        return []
    digest = _digest((action.args if isinstance(action, FoldedFields) else action.args_text) or "")
    return [(*label, digest) for label in related.effect_labels(action)]


def watch_keys(action: FoldedFields) -> list[bytes]:
    """Return the keys that are set if a duplicate was undone, or an undo of the effect failed."""
    return [prefix(("watched", *label)) for label in related.effect_labels(action)]


def opt_out_label(tenant: str, address: str) -> Label:
    return "opted out", tenant, address.encode(errors="surrogatepass")  # JSON allows surrogates.


def _action_labels(action: FoldedFields, undo: Decision | None, catalog: Catalog) -> list[Label]:
    tenant, call, targets = action.tenant_id, action.call_id, action.targets
    labels = related.labels(action)
    if action.has_effect:
        labels += effect_labels(action)
        for target in targets:
            is_gone = undo and undo.state not in IN_EFFECT
            labels.append(target_label("gone from target" if is_gone else "target", tenant, target))
        if undo and (undo.state in PENDING or undo.is_stuck):
            labels += [("unsettled in call", tenant, call)] * bool(call)
            labels += [target_label("unsettled on target", tenant, target) for target in targets]
    elif call:
        labels.append(("no effect in call", tenant, call))
    # An opt-out whose tool failed still shows the recipient's wish. An undone one does not.
    opts_out = None if undo and undo.state in UNDONE else catalog.tool(action.tool).opts_out
    if opts_out and (address := opts_out.fill(to_action(action).as_dict())):
        labels.append(opt_out_label(tenant, corrections.normalise_address(address)))
    return labels


def _decision_labels(undo: Decision) -> Iterator[Label]:
    yield DECIDED
    is_followed = undo.check_at or status_polls.is_accepted(undo)
    if undo.state in PENDING or is_followed or executions.due_at(undo):
        yield UNFINISHED
    if (attempt := undo.attempt) and attempt.correction:
        yield "correction", attempt.correction.recipient, attempt.correction.text
    elif attempt and attempt.has_unnamed_correction:
        yield UNNAMED_CORRECTIONS


def _place_if_late(action: FoldedFields) -> int | None:
    """Return the place of the action's last write to its target, if the log received it late."""
    if not (action.target and action.has_effect):
        return None
    last = last_write_place(action)
    return last if (last >> 64) - 1000 * action.ts.timestamp() >= LATE_MS else None


def _digest(args: str) -> int:
    """Hash JSON so that equal values match. Only digits 1 to 9 count, since 1.50 is 15e-1."""
    return zlib.crc32(_EXPONENT.sub(b"", args.encode()).translate(None, b"0.-"))
