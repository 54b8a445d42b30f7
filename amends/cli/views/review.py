"""Prints the review queue, and the plan and result of a verdict."""

from collections.abc import Sequence

from amends.app.review.review_queue import Reviews
from amends.app.review.verdicts import VerdictResult
from amends.cli.views import cells, undo
from amends.cli.views.cells import describe_fix, multiline, say, table, timestamp
from amends.cli.views.next_steps import action_args, suggest, suggest_show
from amends.text.phrases import count, tally

MOST_ROWS = 200
_ABOUT = ("action", "tool", "tenant", "customer", "ref")


def print_queue(answer: Reviews) -> None:
    items, total = answer["items"], answer["total"]
    say(f"{count(total, 'action')} {'waits' if total == 1 else 'wait'} for a person.", style="bold")
    rows = [
        [
            i["action_id"],
            i["tool"],
            i["tenant_id"],
            i["subject"],
            i["external_ref"],
            cells.state_cell(i["undo_state"], i["reason"]),
            i["owner"],
            timestamp(i["deadline"]) + " overdue" * i["overdue"],
            multiline(
                i["detail"] or (None if i["fix"]["step"] else i["fix"]["detail"]),
                i["fix"]["step"] and f"fix: {describe_fix(i['fix'])}",
                i["url"],
            ),
        ]
        for i in items
    ]
    if rows:
        say("", table([*_ABOUT, "state", "owner", "due", "why"], rows))
    if len(rows) < total:
        say(f"These {len(rows):,} are due first. --json lists more.")
    suggest_show(answer["as_of"], items)


def print_plan(answer: VerdictResult) -> None:
    actions, at_stake = count(answer["open"], "action"), cells.at_stake(answer["amounts"])
    say(f"{answer['verdict'].capitalize()}: {actions}{at_stake}.", style="bold")
    undo.print_steps(answer["steps"], answer["reasons"])
    if answer["despite"]:
        say(f"This overrules these reasons for review: {tally(answer['despite'])}.")
    undo.print_partial_amounts(answer["partial_amounts"])
    if texts := answer["texts"]:
        say("", f"{count(answer['text_count'], 'text')} would be sent:")
        rows = ([t["action_id"], t["to"], t["message"]] for t in texts)
        say(table(["action", "to", "text"], rows))
        if more := answer["text_count"] - len(texts):
            say(f"{more:,} more are not shown. Narrow the selection to read those.")
    if unaddressed := sum(text["to"] is None for text in texts):
        say(f"{unaddressed:,} have no known recipient, so someone may get several.", style="yellow")
    _print_waiting(answer)
    undo.print_pauses(answer, "will wait")
    _print_obstacles(answer, "This verdict is not possible for")


def print_dry_run(answer: VerdictResult, command: Sequence[str]) -> None:
    print_plan(answer)
    if answer["obstacles"]:
        label = "Nothing was changed. Settle those first, or narrow the selection. Next"
        suggest(answer["as_of"], "show", *action_args(answer["obstacles"][0]), label=label)
    else:
        undo.suggest_real_run(answer["as_of"], command, answer["open"])


def print_result(answer: VerdictResult) -> None:
    undo.print_outcome(answer, answer["open"])
    _print_waiting(answer)
    _print_obstacles(answer, "Your verdict came too late for")
    undo.suggest_follow_up(answer, answer["as_of"], None, "review", "list")


def _print_waiting(answer: VerdictResult) -> None:
    if answer["executed"]:
        fates = {False: "sets going {}", True: "has sent {} to review"}
    else:
        fates = {
            False: "would set going {} (--waiting hold prevents that)",
            True: "would send {} to review (--waiting release prevents that)",
        }
    for held, total in ((False, answer["released_count"]), (True, answer["held_count"])):
        if not total:
            continue
        say("", f"This verdict {fates[held].format(count(total, 'waiting undo'))}:", style="yellow")
        rows = [
            [
                w["action_id"],
                w["tool"],
                w["tenant_id"],
                w["subject"],
                w["external_ref"],
                w["waits_for"],
            ]
            for w in answer["waiting"]
            if w["held"] == held
        ][:MOST_ROWS]
        say(table([*_ABOUT, "behind"], rows))
        if more := total - len(rows):
            say(f"{more:,} more are not shown.")


def _print_obstacles(answer: VerdictResult, heading: str) -> None:
    if obstacles := answer["obstacles"]:
        say("", f"{heading} {count(answer['obstacle_count'], 'action')}:", style="yellow")
        say(table(["action", "why"], ([o["action_id"], o["why"]] for o in obstacles[:MOST_ROWS])))
