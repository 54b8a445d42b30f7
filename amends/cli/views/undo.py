"""An undo's plan and outcome, as a person reads them."""

from collections.abc import Mapping, Sequence

from amends.app.queries.freshness import AsOf
from amends.app.undo.bulk_undo import Undone
from amends.app.undo.confirmation import Ended
from amends.cli.views.cells import bar, last_line, say, stake, state, table, window
from amends.domain.undo.decisions import QUEUED
from amends.text.phrases import STEPS, count, money, tally


def plan(answer: Undone) -> None:
    actions = count(answer["open"], "open action")
    say(f"{actions}{window(answer['selection'])}{stake(answer['amounts'])}.", style="bold")
    steps(answer["steps"], answer["reasons"])
    if answer["orphans"]:
        say(f"{count(answer['orphans'], 'dependant')} would be orphaned: flagged, not undone.")
    if "ids_from" in answer["selection"]:
        say(f"Params, and how many actions have each: {tally(answer['params'])}.")
        if 0 < (parts := answer["params"].get("amount", 0)) < answer["open"]:
            say(f"The other {answer['open'] - parts:,} would be undone in full.", style="yellow")
    partial_amounts(answer["partial_amounts"])
    if unused := answer["unused_params"]:
        say(
            f"It will be refused: {unused:,} with params are under way or with a person already.",
            style="yellow",
        )


def dry_run(answer: Undone, command: Sequence[str]) -> None:
    plan(answer)
    if answer["open"]:
        to_do_it(answer["as_of"], command, answer["open"])
    else:
        last_line(answer["as_of"], "review", "list", why="There is nothing to undo. Next")


def to_do_it(as_of: AsOf, command: Sequence[str], number: int) -> None:
    end = command.index("--") if "--" in command else len(command)
    counted = any(word.startswith("--expect") for word in command[:end])
    words = [*command[:end], *([] if counted else ["--expect", str(number)]), *command[end:]]
    last_line(as_of, *words, why="Nothing was changed. To do it")


def undone(answer: Undone) -> None:
    outcome(answer, answer["open"])
    what_is_next(answer, answer["as_of"], answer["incident"], "orphans")


def steps(numbers: Mapping[str, int], reasons: Mapping[str, Mapping[str, int]]) -> None:
    rows = [
        [step, n, bar(n, max(numbers.values())), STEPS[step] + _why(reasons.get(step))]
        for step, n in numbers.items()
    ]
    if rows:
        say("", table(["step", "actions", "", ""], rows))


def partial_amounts(amounts: Mapping[str, str]) -> None:
    if amounts:
        say(f"The amounts in the params come to {money(amounts)}.")


def states(numbers: Mapping[str, int]) -> None:
    if numbers:
        rows = ([state(name), n, bar(n, max(numbers.values()))] for name, n in numbers.items())
        say("", table(["state", "actions", ""], rows))


def outcome(ended: Ended, total: int) -> None:
    left = ended["still_open"]
    let_run = ended["states"].get("none", 0)
    if let_run:
        say(f"{count(let_run, 'proposal')} let run. See `amends proposals`.", style="bold")
    if (rest := total - let_run) or not let_run:
        closed = f"{rest - left:,} of {count(rest, 'action')} closed"
        say(f"{closed}, {left:,} still open.", style="bold")
    states({name: number for name, number in ended["states"].items() if name != "none"})
    if "warning" in ended:
        say(ended["warning"], style="yellow")
    if ended.get("frozen"):
        say("Undos are frozen, so the requested ones wait.", style="yellow")
    for name in ended.get("paused", ()):
        say(f"Incident {name} is paused, so the requested ones wait.", style="yellow")


def what_is_next(ended: Ended, as_of: AsOf, incident: str | None, *otherwise: str) -> None:
    if ended.get("frozen"):
        last_line(as_of, "unfreeze", "--undo")
    elif incident := next(iter(ended.get("paused", ())), incident):
        last_line(as_of, "incident", "show", incident)
    elif ended["states"].keys() & QUEUED:
        last_line(as_of, "review", "list")
    elif ended["still_open"]:
        last_line(as_of, "worker", "--until-idle")
    else:
        last_line(as_of, *otherwise)


def _why(reasons: Mapping[str, int] | None) -> str:
    return f" ({tally(reasons)})" if reasons else ""
