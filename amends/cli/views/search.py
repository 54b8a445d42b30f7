"""Prints the answer of `find`."""

from amends.app.queries.search import Found
from amends.cli.views.cells import multiline, say, state_cell, table, timestamp
from amends.cli.views.next_steps import suggest_show
from amends.text.phrases import count

_VALUE_CHARS = 60


def print_found(answer: Found) -> None:
    found, total = answer["actions"], answer["total"]
    if not total:
        say("No action has that as a whole value. Part of an id or a name is not enough.")
    else:
        heading = (
            f"More than {total:,} actions" if answer["is_cut_short"] else count(total, "action")
        )
        say(f"{heading}.", style="bold")
    rows = [
        [
            timestamp(a["ts"]),
            *(a["action_id"], a["tenant_id"], a["subject"], a["tool"], a["status"]),
            state_cell(a["undo_state"], a["reason"]),
            multiline(*(f"{m['field']}: {_shortened(m['value'])}" for m in a["matched"])),
        ]
        for a in found
    ]
    if rows:
        columns = ["time", "action", "tenant", "subject", "tool", "status", "undo", "matched"]
        say("", table(columns, rows))
    if answer["next"]:
        say(f"These are the newest {len(rows):,}. --limit lists up to {total:,}.")
    suggest_show(answer["as_of"], found)


def _shortened(text: str) -> str:
    return text if len(text) <= _VALUE_CHARS else f"{text[:_VALUE_CHARS]}…"
