"""The body of an alert about failures, as amends's own JSON or as a Slack message.

It leaves out a failure's `detail`: those are a provider's words, and may repeat the arguments.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal
from urllib.parse import urlencode

from typing_extensions import TypedDict

from amends.domain.errors import storable
from amends.domain.undo.decisions import Decision, owner
from amends.text.escapes import UNPRINTABLE

SLACK_LISTED = 10
SLACK_NAME_CHARS = 80
# Slack refuses a text of over 3,000 characters, and a refused message holds up all after it.
SLACK_LINK_CHARS = 1400

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Failure(TypedDict):
    action_id: str
    tenant_id: str
    tool: str | None
    of: Literal["undo", "run"]
    undo_state: str
    reason: str | None
    at: datetime
    owner: str | None
    incident: str | None
    url: str | None
    incident_url: str | None


class Alert(TypedDict):
    amends_version: Literal[1]
    type: Literal["alert.failures"]
    total: int
    states: Mapping[str, int]
    url: str | None
    failures: list[Failure]  # The first of the total.


def failure(
    undo: Decision, tool: str | None, tools_owner: str | None, console: str | None
) -> Failure:
    incident = undo.incidents[-1] if undo.incidents else None
    return {
        "action_id": undo.action_id,
        "tenant_id": undo.tenant_id,
        "tool": tool,
        "of": "run" if undo.awaits_verdict_on_run else "undo",
        "undo_state": undo.state,
        "reason": undo.reason,
        "at": undo.at,
        "owner": owner(undo, tools_owner),
        "incident": incident,
        "url": _page(console, "action", action_id=undo.action_id, tenant_id=undo.tenant_id),
        "incident_url": _page(console, "incident", name=incident) if incident else None,
    }


def alert(states: Mapping[str, int], first: list[Failure], console: str | None) -> Alert:
    return {
        "amends_version": 1,
        "type": "alert.failures",
        "total": sum(states.values()),
        "states": states,
        "url": _page(console, "queue"),
        "failures": first,
    }


def for_slack(alert: Alert) -> dict[str, Any]:
    """Only amends's own words are markup. All that an agent or a person named is plain text."""
    total, listed = alert["total"], alert["failures"][:SLACK_LISTED]
    counts = ", ".join(f"{n:,} {state}" for state, n in alert["states"].items() if n)
    who = "1 action needs" if total == 1 else f"{total:,} actions need"
    summary = f"amends: {who} a person ({counts})."
    queue = _link(alert["url"], "Open the queue") or "See `amends review list`."
    blocks = [{"type": "section", "text": _markup(f"{summary} {queue}")}]
    blocks += [block for each in listed for block in _blocks(each)]
    if more := total - len(listed):
        blocks.append({"type": "section", "text": _markup(f"And {more:,} more.")})
    return {"amends_version": alert["amends_version"], "text": summary, "blocks": blocks}


def _blocks(failure: Failure) -> list[dict[str, Any]]:
    what = f"The {failure['of']} of {_name(failure['tool'])} {_name(failure['action_id'])}"
    how = "failed" if failure["undo_state"] == "failed" else "is in doubt"
    facts = {
        "reason": failure["reason"],
        "tenant": failure["tenant_id"],
        "owner": failure["owner"],
        "incident": failure["incident"],
    }
    said = ", ".join(f"{label}: {_name(fact)}" for label, fact in facts.items() if fact)
    text = {"type": "plain_text", "text": f"{what} {how}.\n{said}", "emoji": False}
    blocks: list[dict[str, Any]] = [{"type": "section", "text": text}]
    links = _link(failure["url"], "Action"), _link(failure["incident_url"], "Incident")
    if any(links):
        blocks.append({"type": "context", "elements": [_markup(" · ".join(filter(None, links)))]})
    return blocks


def _name(text: str | None) -> str:
    return storable(UNPRINTABLE.sub(" ", text or "?"), SLACK_NAME_CHARS).translate(_ENTITIES)


def _markup(text: str) -> dict[str, Any]:
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _link(url: str | None, label: str) -> str | None:
    target = (url or "").translate(_ENTITIES)
    return f"<{target}|{label}>" if 0 < len(target) <= SLACK_LINK_CHARS else None


def _page(console: str | None, path: str, **query: str) -> str | None:
    return console and f"{console.rstrip('/')}/{path}?{urlencode(query)}".removesuffix("?")
