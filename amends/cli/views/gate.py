"""Freezes, limits and proposals, as a person reads them."""

from collections.abc import Mapping
from typing import Any

from amends.app.gate.freezes import Freeze, Freezes
from amends.app.gate.limits import Limit, Limits
from amends.app.gate.proposals import Countdown, Proposals
from amends.cli.views.cells import flags, last_line, say, table, then_show, when
from amends.domain.gate.controls import Match
from amends.text.phrases import count, duration


def freezes(answer: Freezes) -> None:
    for each in answer["freezes"]:
        say(f"Frozen: {freeze(each)}", style="yellow" if "warnings" in each else "bold")
    if answer["freezes"]:
        newest = max(answer["freezes"], key=lambda each: each["since"])
        what = [] if newest["what"] == "writes" else [f"--{newest['what']}"]
        what = what or ([] if _filters(newest) else ["--all"])
        last_line(None, "unfreeze", *what, *flags(_filters(newest)), why="To lift it")
    else:
        say("Nothing is frozen.", style="bold")
        last_line(None, "worker", "--until-idle")


def freeze(frozen: Freeze) -> str:
    what = {"writes": "writes", "executor": "the executor", "undo": "all undos"}[frozen["what"]]
    of = f" for {Match(**given)}" if (given := _filters(frozen)) else ""
    why = f" ({frozen['note']})" if frozen["note"] else ""
    said = f"{what}{of}, by {frozen['by']} since {when(frozen['since'])}{why}"
    return (
        ". Warning: ".join([said, " ".join(frozen["warnings"])]) if "warnings" in frozen else said
    )


def limits(answer: Limits) -> None:
    if not answer["limits"]:
        say("There are no limits.", style="bold")
        last_line(answer["as_of"], "limit", "set", "NAME", "--tool", "TOOL", "--count", "N")
        return
    rows = [
        [e["name"], str(Match(**_filters(e))), _cap(e), e["used"], e["left"], e["by"], e["note"]]
        for e in answer["limits"]
    ]
    say(table(["name", "for", "allows", "used", "left", "by", "note"], rows))
    for each in answer["limits"]:
        for warning in each.get("warnings", ()):
            say(f"Warning about {each['name']}: {warning}", style="yellow")
    last_line(answer["as_of"], "status")


def proposals(answer: Proposals) -> None:
    found, total = answer["proposals"], answer["total"]
    say(f"{count(total, 'proposal')} {'has' if total == 1 else 'have'} yet to run.", style="bold")
    if found:
        rows = ([p["action_id"], p["tenant_id"], p["tool"], countdown(p)] for p in found)
        say("", table(["action", "tenant", "tool", "runs"], rows))
    if len(found) < total:
        say(f"These {len(found):,} are due first. --limit lists more.")
    then_show(answer["as_of"], found)


def countdown(timer: Countdown) -> str:
    parts = [timer["waits_for"] and f"not yet: {timer['waits_for']}"]
    if timer["runs_at"] and timer["seconds_left"]:
        parts.insert(0, f"in {duration(timer['seconds_left'])}, at {when(timer['runs_at'])}")
    return "; ".join(filter(None, parts)) or "now, if a worker runs and no cause holds it up"


def _cap(limit: Limit) -> str:
    cap = limit["count"]
    whole = f"{limit['amount']} {limit['currency']}" if cap is None else count(cap, "write")
    return f"{whole} per {limit['per']}" if limit["per"] else f"{whole} in all"


def _filters(rule: Mapping[str, Any]) -> dict[str, str]:
    return {name: rule[name] for name in Match.model_fields if rule[name]}
