"""Corrections, which are follow-up messages: their text and recipient, and when not to send one."""

import re
from collections.abc import Container
from typing import Any

from amends.domain import bounds
from amends.domain.actions.action import Action
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Tool
from amends.domain.catalog.templates import Template
from amends.domain.errors import Misuse
from amends.domain.undo.compensation import Verb
from amends.domain.undo.decisions import Correction, Decision, Undos
from amends.domain.values import exact_json
from amends.domain.values.digests import short_digest

Recipient = tuple[str, str]  # A tenant and a normalised address.

_USUAL_RECIPIENTS = [Template(f"{{args.{name}}}") for name in ("to", "recipient", "phone", "email")]
_PLACEHOLDER = re.compile(r"\{\s*\w+\.\w")
_PHONE_NUMBER = re.compile(r"(?:[a-z]+:)?\+?([\d\s().-]{7,})")
_NAMED_ADDRESS = re.compile(r".*<([^<>\s]+@[^<>\s]+)>")


def is_message(action: Action, tool: Tool) -> bool:
    """Whether compensating the action only sends a message to its recipient."""
    return sends_messages(tool, action.class_ or 0)


def sends_messages(tool: Tool, reported_class: int = 0) -> bool:
    return max(reported_class, tool.class_) == 4 or tool.undo == "twilio"


def address(action: Action, tool: Tool) -> str | None:
    fields, templates = action.as_dict(), [tool.recipient] if tool.recipient else _USUAL_RECIPIENTS
    return next(filter(None, (template.fill(fields) for template in templates)), None)


def recipient(action: Action, tool: Tool) -> Recipient | None:
    return (action.tenant_id, normalise_address(text)) if (text := address(action, tool)) else None


def normalise_address(address: str) -> str:
    """Turn `+1 (555) 010-0100` into `15550100100`, and `Ana <Ana@x.com>` into `ana@x.com`."""
    address = address.strip().casefold()
    if number := _PHONE_NUMBER.fullmatch(address):
        return re.sub(r"\D", "", number[1])
    return named[1] if (named := _NAMED_ADDRESS.fullmatch(address)) else address


def merged_params(action: Action, tool: Tool, undo: Decision) -> dict[str, Any]:
    """Merge the params of the action's `inverse`, the correction, and a person. The last wins."""
    given = dict((action.inverse or {}).get("params") or {})
    if tool.correction:
        given.pop("message", None)
        if message := tool.correction.fill(action.as_dict()):
            given["message"] = message
    return given | person_params(undo)


def params_to_send(
    action: Action, tool: Tool, undo: Decision, verb: Verb, opted_out: Container[Recipient]
) -> dict[str, Any]:
    """Return the params, without a correction that is incomplete, unwanted or unnecessary."""
    sent = merged_params(action, tool, undo)
    was_never_sent = verb == "cancel" and is_message(action, tool)
    if "message" in sent and (
        not sent["message"] or was_never_sent or recipient(action, tool) in opted_out
    ):
        del sent["message"]
    return sent


def correction_of(action: Action, tool: Tool, undo: Decision) -> Correction | None:
    """Identify the correction for a message, unless its recipient or text is unknown."""
    if not (is_message(action, tool) and (to := recipient(action, tool))):
        return None
    given = merged_params(action, tool, undo)
    if isinstance(text := given.get("message"), str):
        return Correction(recipient=short_digest(to), text=short_digest(text.casefold().split()))
    if tool.correction or "message" in given:
        return None
    # The compensator writes the text itself, and equal params give equal text.
    params = exact_json.as_text(given, sort_keys=True)
    return Correction(recipient=short_digest(to), text=short_digest(params))


def other_sender(
    correction: Correction | None, action: Action, related: RelatedActions, undos: Undos
) -> Decision | None:
    """Find another message's undo that sent this correction, may have, or is sending it."""
    if correction is None:
        return None
    same_effect = {each.key for each in related.with_duplicates(action)}
    others = [undo for undo in undos.senders_of(correction) if undo.key not in same_effect]
    sent = [undo for undo in others if was_sent(undo)]
    under_way = (undo for undo in others if undo.state == "running" or undo.unsettled_attempt)
    return max(sent, key=lambda undo: undo.at) if sent else next(under_way, None)


def was_sent(undo: Decision) -> bool:
    """Whether the correction was sent. A compensator may report a sent one as `reversed`."""
    sent_it = undo.current_attempt is not None and undo.current_attempt.correction is not None
    return undo.state == "compensated" or (undo.state == "reversed" and sent_it)


def person_params(undo: Decision) -> dict[str, Any]:
    """Return the params that a person gave or approved."""
    return exact_json.loads(undo.params) if undo.params else {}


def encode_params(params: dict[str, Any]) -> str | None:
    """Encode a person's params for storage. JSON text preserves the digits of numbers."""
    text = exact_json.as_text(params, sort_keys=True)
    if len(text) > bounds.PARAMS_CHARS:
        raise Misuse(f"An action's params may have {bounds.PARAMS_CHARS:,} characters at most.")
    return text if params else None


def fill_message(given: dict[str, Any], action: Action | None) -> dict[str, Any]:
    """Fill a person's `message` as a template. It becomes None if a value is missing."""
    if not (action and isinstance(message := given.get("message"), str)):
        return given
    try:
        return given | {"message": Template(message).fill(action.as_dict())}
    except ValueError:  # Not a template. Keep the braces, unless one looks like a placeholder.
        return given | {"message": None} if _PLACEHOLDER.search(message) else given
