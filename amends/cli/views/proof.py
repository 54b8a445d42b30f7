"""Prints the result of `verify`."""

from amends.app.admin.verification import Verified
from amends.cli.views.cells import say
from amends.domain.proof.comparison import Problem
from amends.text.phrases import count


def print_verification(answer: Verified) -> None:
    compared = count(answer["records"], "record")
    if answer["complete"]:
        say(f"The log extends the checkpoint. Compared: {compared}.", style="green")
    elif answer["ok"]:
        say(f"What is left of the log extends the checkpoint. Compared: {compared}.")
    else:
        say("The log is not shown to extend the checkpoint.", style="red")
        say(*(f"  {_place(p)}: {p['change']}. {p['detail']}" for p in answer["problems"]))
        if more := answer["total"] - len(answer["problems"]):
            say(f"And {more:,} more.")
    for expired in answer["expired"]:
        place = f"{expired['partition']} before offset {expired['before']}"
        say(f"Not compared: {place}. Check that Kafka's retention deleted it.", style="yellow")
    if removed := answer["removed"]:
        say(f"Not compared: {count(removed, 'record')} that retention removed.", style="yellow")
    if erased := answer["placeholders"]:
        say(f"Personal data has been erased from {count(erased, 'record')}.", style="yellow")
    if answer["ok"] and not answer["pinned"]:
        say("To check who signed it, give --key. The checkpoint names this key:", answer["key"])


def _place(problem: Problem) -> str:
    place, start, end = problem["place"], problem["start"], problem["end"]
    if start is None or end is None:
        return place
    return f"{place}, " + (
        f"offsets {start} to {end - 1}" if end > start + 1 else f"offset {start}"
    )
