"""Prints incidents."""

import shlex

from amends.app.incidents.lifecycle import Incident, Incidents, headline
from amends.cli.views import undo
from amends.cli.views.cells import say, table, timestamp
from amends.cli.views.next_steps import selection_args, suggest
from amends.domain.undo.decisions import QUEUED
from amends.text.phrases import count, tally

_SHOWN = 10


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
        counts = [i["actions"], i["open"], i["new"], i["orphans"]]
        rows.append([i["name"], i["status"], began, first["by"], *counts, states])
    columns = ["incident", "status", "began", "by", "actions", "open", "new", "orphans", "states"]
    say("", table(columns, rows))
    suggest(answer["as_of"], "incident", "show", incidents[0]["name"])


def print_incident(answer: Incident) -> None:
    say(f"Incident {answer['name']} is {answer['status']}: {headline(answer)}.", style="bold")
    for c in answer["confirmations"]:
        selection = shlex.join(selection_args(c["selection"]))
        say(f"{timestamp(c['at'])} {c['by']} confirmed {c['count']:,} to {c['what']}: {selection}")
    for closing in answer["closings"]:
        say(f"{timestamp(closing['at'])} {closing['by']} closed it: {closing['cause']}")
    undo.print_states(answer["states"])
    new = ", ".join(each["action_id"] for each in answer["new_actions"][:_SHOWN])
    notes = {
        f"It is paused: {answer['paused_because']}.": answer["paused"] and answer["open"],
        answer["warning"] or "": answer["warning"],
        "All undos are frozen.": answer["frozen"],
        **{f"Undos wait for {wait['detail']}.": True for wait in answer["waits"]},
        f"New actions match its selection, but arrived after it was confirmed, such as {new}.": new,
        f"Its undos have left {count(answer['orphans'], 'orphan')} for review.": answer["orphans"],
    }
    for note in filter(notes.get, notes):
        say(note, style="yellow")
    if turned_away := answer["turned_away"][:_SHOWN]:
        say("", "These writes failed while its actions were in their way:", style="yellow")
        rows = (
            [
                timestamp(t["ts"]),
                *(t["action_id"], t["tenant_id"], t["tool"]),
                *(t["subject"], t["target"], t["blocked_by"]),
            ]
            for t in turned_away
        )
        say(table(["time", "action", "tenant", "tool", "subject", "target", "in the way"], rows))
        command = shlex.join(["amends", "incident", "customers", answer["name"]])
        say(f"No undo makes them again. `{command}` lists every customer for support.")
    label, command_args = _next_step(answer)
    suggest(answer["as_of"], *command_args, label=label)


def _next_step(answer: Incident) -> tuple[str, list[str]]:
    """Return the label and the command of the runbook's next step."""
    name, states = answer["name"], answer["states"]
    waiting = states.keys() & {"requested", "running"}
    if waiting and answer["frozen"]:
        return "Next", ["unfreeze", "--undo"]
    if waiting and answer["paused"]:
        return "After fixing the cause (see `amends review list`)", ["incident", "resume", name]
    if other := next(filter(None, (wait["incident"] for wait in answer["waits"])), None):
        return "Next", ["incident", "show", other]
    if states.keys() & QUEUED:
        return "Next", ["review", "list", "--incident", name]
    if answer["open"]:
        return "Next", ["worker", "--until-idle"]
    if answer["new_in"]:
        label = "Next, preview an undo of the new actions (or `amends keep` them)"
        return label, ["undo", *selection_args(answer["new_in"]), "--name", name]
    if answer["orphans"]:
        return "Next", ["orphans", "--incident", name]
    if answer["orphans_being_undone"]:
        return "Next", ["review", "list"]
    if answer["status"] != "closed":
        return "Next", ["incident", "close", name, "--cause", "TEXT", "--test", "TEXT"]
    return "Next", ["incident", "report", name]
