"""Applies an agent's undo request, which names one action or covers a call's earlier actions."""

from amends.domain.actions.action import Action
from amends.domain.actions.clocks import relative_to_request
from amends.domain.undo.decisions import Decision
from amends.domain.undo.triage import request_undo
from amends.domain.undo.undo_messages import UndoMessage

_REASON = "after_request"
# Stored decisions are recognised by this text, so it must not change.
_DETAIL = "its call's undo was asked for, but it may have been made after that request"


def request_for_call(undo: Decision, message: UndoMessage, action: Action) -> Decision | None:
    """Request the undo if the action preceded the request. If that is unclear, ask a person."""
    request = message.as_request()
    when = relative_to_request(action, request.ts or request.at, request.at, message.place)
    if when == "before":
        return request_undo(_reset_if_new(undo, message), request)
    if when == "in doubt" and action.has_effect and (asked := request_undo(undo, request)):
        return asked.replace(state="review", reason=_REASON, detail=_DETAIL)
    return None


def request_by_id(undo: Decision, message: UndoMessage) -> Decision | None:
    """Request the undo. Naming the action resolves unclear timing, even in a repeated request."""
    if _has_unclear_timing(undo) and (undo.detail or "").startswith(_DETAIL):
        undo = undo.replace(state="none")
    return request_undo(_reset_if_new(undo, message), message.as_request())


def _reset_if_new(undo: Decision, message: UndoMessage) -> Decision:
    """Drop the review of an earlier request's unclear timing, if a new request replaces it."""
    earlier = undo.request
    # A resent request is received later too, so compare the ids as well as the times.
    is_new = earlier is None or (earlier.id != message.id and earlier.at <= message.received)
    return undo.replace(state="none") if is_new and _has_unclear_timing(undo) else undo


def _has_unclear_timing(undo: Decision) -> bool:
    return (undo.state, undo.reason) == ("review", _REASON)
