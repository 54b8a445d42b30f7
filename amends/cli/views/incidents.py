"""Prints incidents."""

import shlex

from amends.app.incidents.lifecycle import Incident, Incidents
from amends.cli.views import undo
from amends.cli.views.cells import say, table, timestamp
from amends.cli.views.next_steps import selection_args, suggest
from amends.domain.undo.decisions import QUEUED
from amends.text.phrases import count, count_new, tally


def print_list(answer: Incidents) -> None:
    incidents = answer["incidents"]
    say(f"{count(answer['total'], 'incident')}.", style="bold")
    if not incidents:
        suggest(answer["as_of"], "blast-radius", "--by", "prompt_version")
        return
    rows = []
    for i in incidents:
        first = i["confirmations"][0]
        began, states = timestamp(first["at"]), tally(i["states"])
        rows.append([i["name"], i["status"], began, first["by"], i["actions"], i["open"], states])
    say("", table(["incident", "status", "began", "by", "actions", "open", "states"], rows))
    suggest(answer["as_of"], "incident", "show", incidents[0]["name"])


def print_incident(answer: Incident) -> None:
    say(
        f"Incident {answer['name']} is {answer['status']}: {count(answer['actions'], 'action')}, "
        f"{answer['open']:,} open, {count_new(answer['new'])}.",
        style="bold",
    )
    for c in answer["confirmations"]:
        selection = shlex.join(selection_args(c["selection"]))
        say(f"{timestamp(c['at'])} {c['by']} confirmed {c['count']:,} to {c['what']}: {selection}")
    undo.print_states(answer["states"])
    notes = {
        f"It is paused: {answer['paused_because']}.": answer["paused"] and answer["open"],
        answer["warning"] or "": answer["warning"],
        "All undos are frozen.": answer["frozen"],
        "The new actions match its selection, but arrived after it was confirmed.": answer["new"],
        f"Its undos have left {count(answer['orphans'], 'orphan')} for review.": answer["orphans"],
    }
    for note in filter(notes.get, notes):
        say(note, style="yellow")
    label, command = _next_step(answer)
    suggest(answer["as_of"], *command, label=label)


def _next_step(answer: Incident) -> tuple[str, list[str]]:
    """Return the label and the command of the runbook's next step."""
    name, states = answer["name"], answer["states"]
    waiting = states.keys() & {"requested", "running"}
    if waiting and answer["frozen"]:
        return "Next", ["unfreeze", "--undo"]
    if waiting and answer["paused"]:
        return "After fixing the cause (see `amends review list`)", ["incident", "resume", name]
    if states.keys() & QUEUED:
        return "Next", ["review", "list", "--incident", name]
    if answer["open"]:
        return "Next", ["worker", "--until-idle"]
    if answer["new_in"]:
        label = "Next, preview an undo of the new actions (or `amends keep` them)"
        return label, ["undo", *selection_args(answer["new_in"]), "--name", name]
    if answer["orphans"]:
        return "Next", ["orphans", "--incident", name]
    if not answer["closed"]:
        return "Next", ["incident", "close", name, "--cause", "TEXT", "--test", "TEXT"]
    return "Next", ["incident", "report", name]
