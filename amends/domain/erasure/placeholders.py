"""Splits a record of the log into the part that stays and the part that may be personal.

A placeholder is the part that stays, with a hash of the rest. Checkpoints hash a record's
placeholder, so erasing a record changes no checkpoint, and changing either part does. For that
reason the way in which a record is split must never change.
"""

import hashlib
from collections.abc import Callable
from itertools import filterfalse
from typing import Any, NamedTuple

from msgspec import DecodeError, Raw, json

from amends.domain.offsets import Topic
from amends.domain.values import exact_json

ERASED = "amends_erased"  # The member of a placeholder that has the hash.
MARK = b'"%b"' % ERASED.encode()

Members = dict[str, Raw]

# Events may have unknown fields, so these list what stays, and everything else is personal.
_OF_ANY_EVENT = frozenset({"amends_version", "type", "tenant_id", "action_id", "call_id", "ts"})
_OF_AN_ACTION = _OF_ANY_EVENT | {
    *("tool", "status", "class", "reversibility", "pivot", "caller_confirmed"),
    *("agent_id", "model", "prompt_version", "tool_version", "amount", "currency"),
    *("idempotency_key", "external_ref", "caused_by", "supersedes", "undoes", "undoes_ref"),
    *("window_until", "window_seconds", "amends_attempt", "amends_took_key"),
}
_STAYS_BY_TYPE = {
    b'"undo.requested"': _OF_ANY_EVENT | {"request_id", "by", "amends_turn"},
    b'"undo.reported"': _OF_ANY_EVENT | {"outcome", "by", "ref"},
    b'"call.asked"': _OF_ANY_EVENT | {"last", "amends_turn", "is_step", "latest_write", "reply_id"},
}
_NESTED_PERSONAL = ("note", "params", "correction")
_PERSONAL_FILTERS = ("subject", "target", "where")
_MATCHES_NOTHING = {"subject": ["[erased]"]}  # Without its filters, a plan would match too much.

_HOLDS, _DECISIONS = Topic.HOLDS, Topic.DECISIONS  # Looking up an enum's member is slow.
_HASH_START = b'"%b":"' % ERASED.encode()
_decode, _encode = json.Decoder(Members).decode, json.Encoder().encode


class Parts(NamedTuple):
    placeholder: bytes
    personal: bytes  # If this is empty, the placeholder is the record itself.


def split(topic: Topic, record: bytes) -> Parts:
    """Splitting a placeholder leaves it as it is, and so does splitting the result of `join`."""
    if topic is _HOLDS:
        line, newline, payload = record.partition(b"\n")
        parts = _split(payload, _split_event if b'"type":"hold"' in line else _split_nothing)
        return Parts(line + newline + parts.placeholder, parts.personal)
    splitter = _SPLITTERS.get(topic)
    return _split(record, splitter) if splitter else Parts(record, b"")


def join(topic: Topic, placeholder: bytes, personal: bytes) -> bytes:
    """Return the record that was split, except that its members may be in another order."""
    line = newline = b""
    if topic is _HOLDS:
        line, newline, placeholder = placeholder.partition(b"\n")
    if not (staying := placeholder[1 : placeholder.rindex(_HASH_START)]):
        record = personal
    elif topic is _DECISIONS:  # Some members are in both parts.
        record = _encode(_members(b"{%b}" % staying[:-1]) | _members(personal))
    else:
        record = b"{%b%b" % (staying, personal[1:])
    return line + newline + record


def placeholder(topic: Topic, record: bytes) -> bytes:
    return split(topic, record).placeholder


def is_placeholder(topic: Topic, record: bytes) -> bool:
    """Whether something has been erased from the record, and nothing personal is left."""
    return _HASH_START in record and not split(topic, record).personal


def _split(record: bytes, splitter: Callable[[Members], tuple[Members, Members]]) -> Parts:
    members = _members(record)
    old_hash = members.pop(ERASED, None)
    staying, personal = splitter(members)
    if not record or (not personal and (members or old_hash is not None)):
        return Parts(record, b"")
    if old_hash is not None:  # A sender has used the name.
        personal[ERASED] = old_hash
    removed = _encode(personal) if staying else record
    start = _encode(staying)[:-1] + b"," if staying else b"{"
    digest = hashlib.sha256(removed).hexdigest().encode()
    return Parts(b'%b%b%b"}' % (start, _HASH_START, digest), removed)


def _members(record: bytes) -> Members:
    """Return no members for anything but a JSON object."""
    try:
        return _decode(record)
    except (DecodeError, ValueError, RecursionError):
        pass
    try:  # An event may have lone surrogates, which msgspec refuses.
        members = exact_json.loads(record.decode()).items()
        return {name.encode().decode(): Raw(exact_json.dumps(value)) for name, value in members}
    except (AttributeError, ValueError, RecursionError):
        return {}


def _split_event(members: Members) -> tuple[Members, Members]:
    stays = _STAYS_BY_TYPE.get(bytes(members.get("type", b"")), _OF_AN_ACTION)
    return members, {n: members.pop(n) for n in list(filterfalse(stays.__contains__, members))}


def _split_reject(members: Members) -> tuple[Members, Members]:
    return members, {name: members.pop(name) for name in ("reason", "raw") if name in members}


def _split_nothing(members: Members) -> tuple[Members, Members]:
    return {}, members


def _split_entry(members: Members) -> tuple[Members, Members]:
    personal: Members = {"detail": members.pop("detail")} if "detail" in members else {}
    if "params" in members and (amount := _only_amount(members["params"])) != members["params"]:
        personal["params"] = members.pop("params")
        members |= {"params": amount} if amount else {}
    for name in ("request", "attempt", "run", "members", "selection"):
        if name in members:
            value = json.decode(members[name])
            kept = _without_filters(value) if name == "selection" else _without_nested(value)
            if kept != value:
                personal[name], members[name] = members[name], Raw(_encode(kept))
    return members, personal


def _only_amount(params: Raw) -> Raw | None:
    """Keep the amount that a person asked to undo. `params` is a string of JSON."""
    try:
        amount = _decode(json.decode(params, type=str))["amount"]
        return Raw(_encode(_encode({"amount": amount}).decode()))
    except (DecodeError, ValueError, LookupError, RecursionError):
        return None


def _without_nested(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_nested(v) for k, v in value.items() if k not in _NESTED_PERSONAL}
    return list(map(_without_nested, value)) if isinstance(value, list) else value


def _without_filters(selection: Any) -> Any:
    if not isinstance(selection, dict) or selection.keys().isdisjoint(_PERSONAL_FILTERS):
        return selection
    return {k: v for k, v in selection.items() if k not in _PERSONAL_FILTERS} | _MATCHES_NOTHING


_SPLITTERS = {
    Topic.ACTIONS: _split_event,
    Topic.UNDOS: _split_event,
    Topic.DECISIONS: _split_entry,
    Topic.REJECTS: _split_reject,
    Topic.FACTS: _split_nothing,
}
