"""`amends demo`: the main job on the demo's shop, through the same use cases as any ledger."""

import shlex
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from rich.text import Text

from amends.app import asking, reviews, undoing
from amends.app.importing import import_files
from amends.app.wiring import Ledger
from amends.cli import review_views, session, undo_views, views
from amends.cli.cells import flags, say, table
from amends.demo import fleet
from amends.demo.books import check_books
from amends.demo.setting import EXPORT, lay_out
from amends.ledger.selection import Selection

T = TypeVar("T")

INCIDENT = "nov-5"


def tour(folder: Path, as_json: bool) -> bool:
    """Returns whether the shop's records agree with the ledger."""
    settings = lay_out(folder)
    answers: dict[str, Any] = {"folder": str(folder)}

    def step(
        name: str,
        story: str,
        command: list[str],
        use_case: Callable[[Ledger], Awaitable[T]],
        view: Callable[[T], object],
    ) -> T:
        answers[name] = answer = session.run(use_case, settings, log_level="error")
        if not as_json:
            say(f"# {story}", style="bold magenta")
            say(f"$ {shlex.join(['amends', *command])}", style="bold cyan")
            view(answer)
            say()
        return answer

    bad = Selection(prompt_version=(fleet.BAD,), from_=fleet.SHIPPED, to=fleet.NOTICED)
    window, by, everything = flags(bad.given()), ["class", "tool"], Selection()
    asked = undoing.UndoRequest("operator", selection=bad)

    step(
        "import",
        f"Agents take bookings for three restaurants. From 14:00 to 17:30, prompt {fleet.BAD} "
        "booked an hour late and charged ten times the deposit.",
        ["import", EXPORT],
        lambda ledger: import_files(ledger, [str(folder / EXPORT)], {}),
        views.imported,
    )
    step(
        "blast_radius",
        "What did it do?",
        ["blast-radius", *window],
        lambda ledger: asking.blast_radius(ledger, bad, by),
        lambda answer: views.blast_radius(answer, by),
    )
    planned = step(
        "dry_run",
        "What can a script take back? This is a dry run.",
        ["undo", *window],
        lambda ledger: undoing.undo(ledger, asked),
        lambda answer: undo_views.dry_run(answer, ["undo", *window]),
    )
    step(
        "undo",
        "Do it. One card has been closed since, and the answers to two refunds get lost.",
        ["undo", *window, "--expect", str(planned["open"]), "--name", INCIDENT],
        lambda ledger: undoing.undo(ledger, replace(asked, expect=planned["open"], name=INCIDENT)),
        undo_views.undone,
    )
    step(
        "orphans",
        "What was built on the bookings that are now gone?",
        ["orphans"],
        lambda ledger: asking.list_orphans(ledger, everything),
        views.orphans,
    )
    step(
        "review",
        "What is left for people?",
        ["review", "list"],
        lambda ledger: reviews.list_reviews(ledger, everything),
        review_views.queue,
    )

    listed = session.run(
        lambda ledger: asking.list_actions(ledger, everything, False, 10_000), settings
    )
    checks = check_books(folder, listed["actions"])
    agree = all(check["agree"] for check in checks)
    if as_json:
        session.print_json(answers | {"checks": checks, "agree": agree})
        return agree
    say("# Does the shop's own database agree with the ledger?", style="bold magenta")
    verdicts = {True: Text("agree", "green"), False: Text("DISAGREE", "red")}
    rows = ([c["what"], c["shop"], c["ledger"], verdicts[c["agree"]]] for c in checks)
    say(table(["", "shop", "ledger", ""], rows), "")
    say(f"Next: cd {shlex.quote(str(folder))} && amends incident show {INCIDENT}", style="dim")
    return agree
