"""The review queue and verdicts, as a person reads them."""

from collections.abc import Sequence

from amends.app.review.review_queue import Reviews
from amends.app.review.verdicts import Judged
from amends.cli.views import undo as undo_views
from amends.cli.views.cells import (
    fix,
    last_line,
    lines,
    naming,
    say,
    stake,
    state,
    table,
    then_show,
    when,
)
from amends.text.phrases import count, tally

MOST_ROWS = 200


def queue(answer: Reviews) -> None:
    items, total = answer["items"], answer["total"]
    say(f"{count(total, 'action')} {'waits' if total == 1 else 'wait'} for a person.", style="bold")
    rows = [
        [
            i["action_id"],
            i["tool"],
            state(i["undo_state"], i["reason"]),
            i["owner"],
            when(i["deadline"]) + " overdue" * i["overdue"],
            lines(i["detail"], i["fix"]["step"] and f"fix: {fix(i['fix'])}", i["url"]),
        ]
        for i in items
    ]
    if rows:
        say("", table(["action", "tool", "state", "owner", "due", "why"], rows))
    if len(rows) < total:
        say(f"These {len(rows):,} are due first. --json lists more.")
    then_show(answer["as_of"], items)


def proposal(answer: Judged) -> None:
    actions = count(answer["open"], "action")
    say(f"{answer['verdict'].capitalize()}: {actions}{stake(answer['amounts'])}.", style="bold")
    undo_views.steps(answer["steps"], answer["reasons"])
    if answer["despite"]:
        say(f"It overrules: {tally(answer['despite'])}.")
    undo_views.partial_amounts(answer["partial_amounts"])
    if texts := answer["texts"]:
        say("", f"{count(answer['text_count'], 'text')} would be sent:")
        say(
            table(
                ["action", "to", "text"], ([t["action_id"], t["to"], t["message"]] for t in texts)
            )
        )
        if more := answer["text_count"] - len(texts):
            say(f"{more:,} more are not shown. Narrow the selection to read those.")
    if unnamed := sum(text["to"] is None for text in texts):
        say(f"{unnamed:,} have no known recipient, so someone may get several.", style="yellow")
    _obstacles(answer, "It cannot be given for")


def dry_run(answer: Judged, command: Sequence[str]) -> None:
    proposal(answer)
    if answer["obstacles"]:
        why = "Nothing was changed. Settle those first, or narrow the selection. Next"
        last_line(answer["as_of"], "show", *naming(answer["obstacles"][0]), why=why)
    else:
        undo_views.to_do_it(answer["as_of"], command, answer["open"])


def judged(answer: Judged) -> None:
    undo_views.outcome(answer, answer["open"])
    _obstacles(answer, "Your verdict came too late for")
    undo_views.what_is_next(answer, answer["as_of"], None, "review", "list")


def _obstacles(answer: Judged, lead: str) -> None:
    if obstacles := answer["obstacles"]:
        say("", f"{lead} {count(answer['obstacle_count'], 'action')}:", style="yellow")
        say(table(["action", "why"], ([o["action_id"], o["why"]] for o in obstacles[:MOST_ROWS])))
