"""Builds the body of an alert, as amends's own JSON or as a Slack message.

An item's `detail` is left out, because it may have a note or a provider's echo of the arguments.
So are a finding's summary and selection, which may quote an argument.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

from typing_extensions import TypedDict

from amends.app.queries.selection_params import to_query
from amends.app.versions.watch import NewVersion
from amends.domain import bounds
from amends.domain.errors import storable_text
from amends.domain.undo.decisions import Decision, review_owner
from amends.text.escapes import UNPRINTABLE

SLACK_MAX_ITEMS = 10
SLACK_MAX_OWNERS = 25  # Slack takes 50 blocks, and an item has two.
SLACK_MAX_FINDINGS = 5
SLACK_NAME_CHARS = 80
# Slack refuses a text of over 3,000 characters, and a refused alert blocks all later ones.
SLACK_LINK_CHARS = 1400

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_PREDICATES = {
    "failed": "failed",
    "unknown": "is in doubt",
    "refused": "was refused",
    "orphaned": "needs a verdict, because its cause is undone",
}


class Item(TypedDict):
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


class Owner(TypedDict):
    owner: str | None
    total: int
    url: str | None


class Summary(NamedTuple):
    states: Mapping[str, int]
    url: str | None
    owners: list[Owner]
    items: list[Item]  # Only the first few. `states` and `owners` count them all.


class Alert(TypedDict):
    amends_version: Literal[1]
    type: Literal["alert.failures"]
    total: int
    states: Mapping[str, int]
    url: str | None
    owners: list[Owner]
    failures: list[Item]


class NoFailures(TypedDict):
    """With these keys, a receiver that does not check `type` sees an alert of no failures."""

    total: Literal[0]
    states: Mapping[str, int]
    failures: list[Item]


_NO_FAILURES = NoFailures(total=0, states={"failed": 0, "unknown": 0}, failures=[])


class WaitingAlert(NoFailures):
    amends_version: Literal[1]
    type: Literal["alert.waiting"]
    waiting: Mapping[str, int]
    url: str | None
    owners: list[Owner]
    items: list[Item]


class FindingRates(TypedDict):
    signal: str
    verdict: str
    tool: str | None
    field: str | None
    new_rate: float
    old_rate: float


class VersionAlert(NoFailures):
    amends_version: Literal[1]
    type: Literal["alert.version"]
    agent_id: str | None
    version: str
    old_version: str
    verdict: str
    findings: list[FindingRates]
    url: str | None
    blast_radius_url: str | None


def describe_item(
    undo: Decision, tool: str | None, tool_owner: str | None, console: str | None
) -> Item:
    incident = undo.incidents[-1] if undo.incidents else None
    return {
        "action_id": undo.action_id,
        "tenant_id": undo.tenant_id,
        "tool": tool,
        "of": "run" if undo.awaits_verdict_on_run else "undo",
        "undo_state": undo.state,
        "reason": undo.reason,
        "at": undo.at,
        "owner": review_owner(undo, tool_owner),
        "incident": incident,
        "url": _console_url(console, "action", action_id=undo.action_id, tenant_id=undo.tenant_id),
        "incident_url": _console_url(console, "incident", name=incident) if incident else None,
    }


def summarise(
    states: Mapping[str, int],
    owners: Mapping[str | None, int],
    items: list[Item],
    console: str | None,
) -> Summary:
    shares = [
        Owner(owner=owner, total=total, url=_console_url(console, "queue", owner=owner or ()))
        for owner, total in owners.items()
    ]
    return Summary(states, _console_url(console, "queue"), shares, items)


def build_alert(summary: Summary) -> Alert:
    return {
        "amends_version": 1,
        "type": "alert.failures",
        "total": sum(summary.states.values()),
        "states": summary.states,
        "url": summary.url,
        "owners": summary.owners,
        "failures": summary.items,
    }


def build_waiting_alert(summary: Summary) -> WaitingAlert:
    return {
        "amends_version": 1,
        "type": "alert.waiting",
        "waiting": summary.states,
        "url": summary.url,
        "owners": summary.owners,
        "items": summary.items,
        **_NO_FAILURES,
    }


def build_version_alert(version: NewVersion, console: str | None) -> VersionAlert:
    comparison, filters = version["comparison"], version["selection"]
    new, old = version["version"], comparison["old"]["version"]
    return {
        "amends_version": 1,
        "type": "alert.version",
        "agent_id": version["agent_id"],
        "version": new,
        "old_version": old,
        "verdict": comparison["verdict"],
        "findings": [
            FindingRates(
                signal=finding["signal"],
                verdict=finding["verdict"],
                tool=finding["tool"],
                field=finding["field"],
                new_rate=finding["new_rate"],
                old_rate=finding["old_rate"],
            )
            for finding in comparison["findings"][: bounds.ALERT_LISTED]
        ],
        "url": _console_url(console, "versions", new=new, old=old, **filters),
        "blast_radius_url": _console_url(console, "", prompt_version=new, **filters),
        **_NO_FAILURES,
    }


def format_version_for_slack(alert: VersionAlert) -> dict[str, Any]:
    """The top-level text is markup, and so has no names."""
    relation = "worse than" if alert["verdict"] == "worse" else "different from"
    agent = f" of {_escape(alert['agent_id'])}" if alert["agent_id"] else ""
    lines = [f"{_escape(alert['version'])}{agent} is {relation} {_escape(alert['old_version'])}."]
    for finding in alert["findings"][:SLACK_MAX_FINDINGS]:
        names = filter(None, (finding["signal"], finding["tool"], finding["field"]))
        rates = f"{finding['new_rate']:.1%} of calls, against {finding['old_rate']:.1%}"
        lines.append(f"{', '.join(map(_escape, names))}: {rates}")
    summary = f"amends: a new version is {relation} the one before."
    links = _link(alert["url"], "Findings"), _link(alert["blast_radius_url"], "Blast radius")
    more = " · ".join(filter(None, links)) or "See `amends compare`."
    blocks = [{"type": "section", "text": text} for text in (_markup(summary), *map(_plain, lines))]
    blocks.append({"type": "section", "text": _markup(more)})
    return {"amends_version": alert["amends_version"], "text": summary, "blocks": blocks}


def format_for_slack(summary: Summary) -> dict[str, Any]:
    """Names from agents and people are sent as plain text, so that they cannot inject markup."""
    total, listed = sum(summary.states.values()), summary.items[:SLACK_MAX_ITEMS]
    counts = ", ".join(f"{n:,} {state}" for state, n in summary.states.items() if n)
    subject = "1 action needs" if total == 1 else f"{total:,} actions need"
    text = f"amends: {subject} a person ({counts})."
    queue = _link(summary.url, "Open the queue") or "See `amends review list`."
    blocks = [{"type": "section", "text": _markup(f"{text} {queue}")}]
    blocks += [block for item in listed for block in _item_blocks(item)]
    if more := total - len(listed):
        blocks.append({"type": "section", "text": _markup(f"And {more:,} more.")})
        blocks += map(_owner_block, summary.owners[:SLACK_MAX_OWNERS])
    return {"amends_version": 1, "text": text, "blocks": blocks}


def _item_blocks(item: Item) -> list[dict[str, Any]]:
    what = f"The {item['of']} of {_escape(item['tool'])} {_escape(item['action_id'])}"
    how = _PREDICATES.get(item["undo_state"], "needs a verdict")
    facts = {
        "reason": item["reason"],
        "tenant": item["tenant_id"],
        "owner": item["owner"],
        "incident": item["incident"],
    }
    details = ", ".join(f"{label}: {_escape(fact)}" for label, fact in facts.items() if fact)
    text = _plain(f"{what} {how}.\n{details}")
    blocks: list[dict[str, Any]] = [{"type": "section", "text": text}]
    links = _link(item["url"], "Action"), _link(item["incident_url"], "Incident")
    if any(links):
        blocks.append({"type": "context", "elements": [_markup(" · ".join(filter(None, links)))]})
    return blocks


def _owner_block(share: Owner) -> dict[str, Any]:
    elements = [_plain(f"{_escape(share['owner'] or 'No owner')}: {share['total']:,} in all")]
    if link := _link(share["url"], "Queue"):
        elements.append(_markup(link))
    return {"type": "context", "elements": elements}


def _escape(text: str | None) -> str:
    return storable_text(UNPRINTABLE.sub(" ", text or "?"), SLACK_NAME_CHARS).translate(_ENTITIES)


def _plain(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}


def _markup(text: str) -> dict[str, Any]:
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _link(url: str | None, label: str) -> str | None:
    target = (url or "").translate(_ENTITIES)
    return f"<{target}|{label}>" if 0 < len(target) <= SLACK_LINK_CHARS else None


def _console_url(console: str | None, path: str, **query: Any) -> str | None:
    parameters = urlencode(to_query(query))
    return console and f"{console.rstrip('/')}/{path}?{parameters}".removesuffix("?")
