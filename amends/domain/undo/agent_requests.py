"""What an agent's request takes: one action, or those of its call that came before it."""

from amends.domain.actions.action import Action
from amends.domain.actions.clocks import relative_to_request
from amends.domain.undo.decisions import Decision
from amends.domain.undo.triage import request_undo
from amends.domain.undo.undo_messages import UndoMessage

_REASON = "after_request"
_DETAIL = "its call's undo was asked for, but it may have been made after that request"


def ask_with_call(undo: Decision, claim: UndoMessage, action: Action) -> Decision | None:
    """Take an action that was made before the request, and leave one in doubt to a person."""
    when = relative_to_request(action, claim.ts or claim.received, claim.received, claim.place)
    if when == "before":
        return request_undo(_reconsidered(undo, claim), claim.request())
    if when == "in doubt" and action.has_effect and (asked := request_undo(undo, claim.request())):
        return asked.replace(state="review", reason=_REASON, detail=_DETAIL)
    return None


def ask_by_id(undo: Decision, claim: UndoMessage) -> Decision | None:
    """Naming an action settles whether its call's undo covers it, under the same request id too."""
    if _is_in_doubt(undo) and (undo.detail or "").startswith(_DETAIL):
        undo = undo.replace(state="none")
    return request_undo(_reconsidered(undo, claim), claim.request())


def _reconsidered(undo: Decision, claim: UndoMessage) -> Decision:
    """The undo as a new request finds it: nobody need decide now what an earlier one meant."""
    earlier = undo.request
    # A request that is delivered again has a later place in the log, and is still the same.
    is_news = earlier is None or (earlier.id != claim.id and earlier.at <= claim.received)
    return undo.replace(state="none") if is_news and _is_in_doubt(undo) else undo


def _is_in_doubt(undo: Decision) -> bool:
    return (undo.state, undo.reason) == ("review", _REASON)
