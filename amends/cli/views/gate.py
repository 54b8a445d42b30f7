"""Prints freezes, limits and proposals."""

from collections.abc import Mapping
from typing import Any

from amends.app.gate.freezes import Freeze, Freezes
from amends.app.gate.limits import Limit, Limits
from amends.app.gate.proposals import Countdown, Proposals
from amends.cli.views.cells import say, table, timestamp
from amends.cli.views.next_steps import selection_args, suggest, suggest_show
from amends.domain.gate.controls import WriteFilter
from amends.text.phrases import count, duration


def print_freezes(answer: Freezes) -> None:
    for freeze in answer["freezes"]:
        style = "yellow" if "warnings" in freeze else "bold"
        say(f"Frozen: {describe_freeze(freeze)}", style=style)
    if answer["freezes"]:
        newest = max(answer["freezes"], key=lambda freeze: freeze["since"])
        args = [] if newest["what"] == "writes" else [f"--{newest['what']}"]
        args += selection_args(_filters(newest))
        suggest(None, "unfreeze", *(args or ["--all"]), label="To lift it")
    else:
        say("Nothing is frozen.", style="bold")
        suggest(None, "worker", "--until-idle")


def describe_freeze(freeze: Freeze) -> str:
    what = {"writes": "writes", "executor": "the executor", "undo": "all undos"}[freeze["what"]]
    scope = f" for {_scope(freeze)}" if _filters(freeze) else ""
    note = f" ({freeze['note']})" if freeze["note"] else ""
    text = f"{what}{scope}, by {freeze['by']} since {timestamp(freeze['since'])}{note}"
    return f"{text}. Warning: {' '.join(freeze['warnings'])}" if "warnings" in freeze else text


def print_limits(answer: Limits) -> None:
    if not answer["limits"]:
        say("There are no limits.", style="bold")
        suggest(answer["as_of"], "limit", "set", "NAME", "--tool", "TOOL", "--count", "N")
        return
    rows = (
        [e["name"], _scope(e), _cap(e), e["used"], e["left"], e["by"], e["note"]]
        for e in answer["limits"]
    )
    say(table(["name", "for", "allows", "used", "left", "by", "note"], rows))
    for limit in answer["limits"]:
        for warning in limit.get("warnings", ()):
            say(f"Warning about {limit['name']}: {warning}", style="yellow")
    suggest(answer["as_of"], "status")


def print_proposals(answer: Proposals) -> None:
    listed, total = answer["proposals"], answer["total"]
    say(f"{count(total, 'proposal')} {'has' if total == 1 else 'have'} yet to run.", style="bold")
    if listed:
        rows = ([p["action_id"], p["tenant_id"], p["tool"], describe_countdown(p)] for p in listed)
        say("", table(["action", "tenant", "tool", "runs"], rows))
    if len(listed) < total:
        say(f"These {len(listed):,} are due first. --limit lists more.")
    suggest_show(answer["as_of"], listed)


def describe_countdown(timer: Countdown) -> str:
    parts = [timer["waits_for"] and f"not yet: {timer['waits_for']}"]
    if timer["runs_at"] and timer["seconds_left"]:
        parts.insert(0, f"in {duration(timer['seconds_left'])}, at {timestamp(timer['runs_at'])}")
    return "; ".join(filter(None, parts)) or "now, unless it waits for a cause or a worker"


def _cap(limit: Limit) -> str:
    cap = limit["count"]
    maximum = f"{limit['amount']} {limit['currency']}" if cap is None else count(cap, "write")
    return f"{maximum} per {limit['per']}" if limit["per"] else f"{maximum} in all"


def _scope(rule: Mapping[str, Any]) -> str:
    return str(WriteFilter(**_filters(rule)))


def _filters(rule: Mapping[str, Any]) -> dict[str, str]:
    return {name: rule[name] for name in WriteFilter.model_fields if rule[name]}
