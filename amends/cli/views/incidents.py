"""Incidents and freezes, as a person reads them."""

import shlex

from amends.app.incidents.lifecycle import Incident, Incidents
from amends.cli.views import undo as undo_views
from amends.cli.views.cells import flags, last_line, say, table, when
from amends.domain.undo.decisions import QUEUED
from amends.text.phrases import count, new_ones, tally


def listed(answer: Incidents) -> None:
    found = answer["incidents"]
    say(f"{count(answer['total'], 'incident')}.", style="bold")
    if not found:
        last_line(answer["as_of"], "blast-radius", "--by", "prompt_version")
        return
    rows = (
        [
            i["name"],
            i["status"],
            when(first["at"]),
            first["by"],
            i["actions"],
            i["open"],
            tally(i["states"]),
        ]
        for i in found
        for first in i["confirmations"][:1]
    )
    say("", table(["incident", "status", "began", "by", "actions", "open", "states"], rows))
    last_line(answer["as_of"], "incident", "show", found[0]["name"])


def shown(answer: Incident) -> None:
    say(
        f"Incident {answer['name']} is {answer['status']}: {count(answer['actions'], 'action')}, "
        f"{answer['open']:,} open, {new_ones(answer['new'])}.",
        style="bold",
    )
    for c in answer["confirmations"]:
        chosen = shlex.join(flags(c["selection"]))
        say(f"{when(c['at'])} {c['by']} confirmed {c['count']:,} to {c['what']}: {chosen}")
    undo_views.states(answer["states"])
    notes = {
        f"It is paused: {answer['paused_because']}.": answer["paused"] and answer["open"],
        answer["warning"] or "": answer["warning"],
        "All undos are frozen.": answer["frozen"],
        "The new ones match its selection, and came after the count.": answer["new"],
        f"Its undos have left {count(answer['orphans'], 'orphan')} for review.": answer["orphans"],
    }
    for note in filter(notes.get, notes):
        say(note, style="yellow")
    why, command = _next(answer)
    last_line(answer["as_of"], *command, why=why)


def _next(answer: Incident) -> tuple[str, list[str]]:
    """The runbook's next step."""
    name, states = answer["name"], answer["states"]
    waiting = states.keys() & {"requested", "running"}
    if waiting and answer["frozen"]:
        return "Next", ["unfreeze", "--undo"]
    if waiting and answer["paused"]:
        return "Once the cause is mended (see `amends review list`)", ["incident", "resume", name]
    if states.keys() & QUEUED:
        return "Next", ["review", "list", "--incident", name]
    if answer["open"]:
        return "Next", ["worker", "--until-idle"]
    if answer["new_in"]:
        return "Next, a dry run (or keep them)", ["undo", *flags(answer["new_in"]), "--name", name]
    if answer["orphans"]:
        return "Next", ["orphans", "--incident", name]
    if not answer["closed"]:
        return "Next", ["incident", "close", name, "--cause", "TEXT", "--test", "TEXT"]
    return "Next", ["incident", "report", name]
