"""Prints the plan and the result of an undo."""

from collections.abc import Mapping, Sequence

from amends.app.queries.freshness import AsOf
from amends.app.undo.bulk_undo import UndoResult
from amends.app.undo.confirmation import RequestStatus
from amends.cli.views.cells import at_stake, bar, say, state_cell, table, time_range
from amends.cli.views.next_steps import suggest
from amends.domain.undo.decisions import QUEUED
from amends.text.phrases import STEPS, count, money, tally


def print_plan(answer: UndoResult) -> None:
    actions = count(answer["open"], "open action")
    say(f"{actions}{time_range(answer['selection'])}{at_stake(answer['amounts'])}.", style="bold")
    print_steps(answer["steps"], answer["reasons"])
    if answer["orphans"]:
        say(f"{count(answer['orphans'], 'dependant')} would be orphaned: flagged, not undone.")
    if "ids_from" in answer["selection"]:
        say(f"Number of actions with each param: {tally(answer['params'])}.")
        if 0 < (partial := answer["params"].get("amount", 0)) < answer["open"]:
            say(f"The other {answer['open'] - partial:,} would be undone in full.", style="yellow")
    print_partial_amounts(answer["partial_amounts"])
    if unused := answer["unused_params"]:
        busy = f"{count(unused, 'action')} with params already being undone or in review"
        say(f"This undo will be refused, because it includes {busy}.", style="yellow")
    _print_overlap(answer)
    print_pauses(answer, "will wait")


def print_dry_run(answer: UndoResult, command: Sequence[str]) -> None:
    print_plan(answer)
    if answer["adds_nothing"]:
        suggest(answer["as_of"], "incident", "show", next(iter(answer["already_in"])))
    elif answer["open"]:
        suggest_real_run(answer["as_of"], command, answer["open"])
    else:
        suggest(answer["as_of"], "review", "list", label="There is nothing to undo. Next")


def suggest_real_run(as_of: AsOf, command: Sequence[str], number: int) -> None:
    end = command.index("--") if "--" in command else len(command)
    has_expect = any(arg.startswith("--expect") for arg in command[:end])
    args = [*command[:end], *([] if has_expect else ["--expect", str(number)]), *command[end:]]
    suggest(as_of, *args, label="Nothing was changed. To do it")


def print_result(answer: UndoResult) -> None:
    _print_overlap(answer)
    print_outcome(answer, answer["open"])
    suggest_follow_up(answer, answer["as_of"], answer["incident"], "orphans")


def print_steps(numbers: Mapping[str, int], reasons: Mapping[str, Mapping[str, int]]) -> None:
    rows = []
    for step, n in numbers.items():
        why = f" ({tally(reasons[step])})" if reasons.get(step) else ""
        rows.append([step, n, bar(n, max(numbers.values())), STEPS[step] + why])
    if rows:
        say("", table(["step", "actions", "", ""], rows))


def print_partial_amounts(amounts: Mapping[str, str]) -> None:
    if amounts:
        say(f"The amounts in the params come to {money(amounts)}.")


def print_states(numbers: Mapping[str, int]) -> None:
    if numbers:
        rows = ([state_cell(name), n, bar(n, max(numbers.values()))] for name, n in numbers.items())
        say("", table(["state", "actions", ""], rows))


def print_outcome(ended: RequestStatus, total: int) -> None:
    still_open = ended["still_open"]
    approved = ended["states"].get("none", 0)
    if approved:
        say(f"{count(approved, 'proposal')} approved to run. See `amends proposals`.", style="bold")
    if (rest := total - approved) or not approved:
        closed = f"{rest - still_open:,} of {count(rest, 'action')} closed"
        say(f"{closed}, {still_open:,} still open.", style="bold")
    print_states({name: number for name, number in ended["states"].items() if name != "none"})
    if "warning" in ended:
        say(ended["warning"], style="yellow")
    print_pauses(ended, "are waiting")


def _print_overlap(answer: UndoResult) -> None:
    for name, number in answer["already_in"].items():
        say(f"Incident {name} already has {number:,} of these actions.", style="yellow")
    if answer["adds_nothing"]:
        say("This undo adds nothing, and begins no new incident.", style="yellow")


def print_pauses(status: RequestStatus, wait: str) -> None:
    if status.get("frozen"):
        say(f"Undos are frozen, so the requested undos {wait}.", style="yellow")
    for name in status.get("paused", ()):
        say(f"Incident {name} is paused, so the requested undos {wait}.", style="yellow")


def suggest_follow_up(
    ended: RequestStatus, as_of: AsOf, incident: str | None, *otherwise: str
) -> None:
    if ended.get("frozen"):
        suggest(as_of, "unfreeze", "--undo")
    elif incident := next(iter(ended.get("paused", ())), incident):
        suggest(as_of, "incident", "show", incident)
    elif ended["states"].keys() & QUEUED:
        suggest(as_of, "review", "list")
    elif ended["still_open"]:
        suggest(as_of, "worker", "--until-idle")
    else:
        suggest(as_of, *otherwise)
