"""Prints what a drill will call, and how it went."""

from rich.text import Text

from amends.app.drill.execution import DrillResult
from amends.app.drill.preparation import DrillPlan, DrillRequest
from amends.cli.views.cells import at_stake, say, state_cell, table
from amends.cli.views.next_steps import suggest
from amends.domain import bounds
from amends.domain.undo.decisions import UNDONE
from amends.text.phrases import count


def print_plan(plan: DrillPlan) -> None:
    source = f"from {plan['file']}" if plan["file"] else f"made up from seed {plan['seed']}"
    say(f"A bad deploy of {count(plan['actions'], 'action')} {source}{at_stake(plan['amounts'])}.")
    if plan["file"] and len(plan["versions"]) > 1:
        versions = ", ".join(plan["versions"])
        say(f"Every version in the file is treated as bad: {versions}.", style="yellow")
    if not plan["calls"]:
        say("No compensator will be called: each action goes to a person or has nothing to undo.")
        return
    say(f"This drill REALLY CALLS these compensators of {plan['catalog']}:", style="bold yellow")
    rows = ([c["tool"], c["undos"], c["undo"], c["inspect"]] for c in plan["calls"])
    say("", table(["tool", "undos", "compensator", "inspect"], rows), "")
    say(
        f"Each undo makes one call, {bounds.ATTEMPTS} if the first fails, or more while the "
        "provider is busy.",
        "`inspect` is called before and after each. Make sure that all of these point to staging.",
    )


def print_not_run(request: DrillRequest, plan: DrillPlan) -> None:
    suggest(None, *_rerun_args(request, plan), "--yes", label="Nothing was called. Next")


def print_result(request: DrillRequest, answer: DrillResult) -> None:
    timings = [[row["step"], _seconds(row["seconds"])] for row in answer["steps"]]
    total = sum(row["seconds"] for row in answer["steps"])
    say("", table(["step", "seconds"], [*timings, ["in all", _seconds(total)]]))
    endings = (
        [row["tool"], state_cell(row["undo_state"], row["reason"]), row["actions"], row["detail"]]
        for row in answer["endings"]
    )
    say("", table(["tool", "ended", "actions", "why"], endings), "")
    _print_summary(answer)
    if answer["ok"]:
        suggest(None, "check")
        return
    if answer["failed"] and not answer["file"]:
        say("A provider may refuse made-up refs. If so, give a FILE of real staging actions.")
    suggest(None, *_rerun_args(request, answer))


def _print_summary(answer: DrillResult) -> None:
    states, good = answer["states"], count(answer["good_actions"], "action")
    undone = sum(states.get(name, 0) for name in UNDONE)
    say(
        f"{undone:,} of {answer['actions']:,} undone, and {answer['for_review']:,} left for review."
    )
    if accepted := states.get("running"):
        say(f"{count(accepted, 'undo')} accepted, and not confirmed yet.", style="yellow")
    if answer["freeze_held"] and answer["good_left_alone"]:
        say(f"Nothing was called while frozen, and the good version's {good} stayed untouched.")
    if not answer["freeze_held"]:
        say("A compensator was called while undos were frozen.", style="bold red")
    if not answer["good_left_alone"]:
        say(f"Not all of the good version's {good} stayed untouched.", style="bold red")
    if answer["failed"]:
        say(f"{count(answer['failed'], 'undo')} failed or ended in doubt.", style="bold red")
    elif answer["ok"]:
        summary = "No compensator failed." if answer["calls"] else "No compensator was tried."
        say(summary, style="bold green" if undone else "bold yellow")


def _rerun_args(request: DrillRequest, plan: DrillPlan) -> list[str]:
    deploy = [request.file] if request.file else ["--actions", str(request.actions)]
    tools = (word for tool in request.tools for word in ("--tool", tool))
    return ["drill", *deploy, "--seed", str(plan["seed"]), *tools]


def _seconds(seconds: float) -> Text:
    return Text(f"{seconds:7.3f}")
