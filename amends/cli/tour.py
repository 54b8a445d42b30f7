"""`amends demo`: the main job on the demo's shop, through the same use cases as any ledger."""

import asyncio
import os
import shlex
import sys
import threading
import webbrowser
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from rich.text import Text

from amends.app.gate import freezes
from amends.app.gate.proposals import list_proposals
from amends.app.ingest.file_import import import_files
from amends.app.queries import many_actions
from amends.app.review import review_queue as review_queue_views
from amends.app.runtime import workers
from amends.app.settings import Settings
from amends.app.undo import bulk_undo
from amends.app.wiring import Ledger
from amends.cli import session
from amends.cli.views import gate as gate_views
from amends.cli.views import queries as queries_views
from amends.cli.views import review as review_views
from amends.cli.views import server as server_views
from amends.cli.views import undo as undo_views
from amends.cli.views.cells import flags, say, table
from amends.demo import fleet, live_agents
from amends.demo.project_folder import EXPORT, lay_out
from amends.demo.reconciliation import check_books
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.gate.controls import Match
from amends.domain.roles import Role

T = TypeVar("T")

INCIDENT = "nov-5"
OPERATOR = "operator"


@dataclass
class _Stage:
    """Keeps each step's answer for `--json`, and otherwise tells it."""

    folder: Path
    settings: Settings
    as_json: bool
    answers: dict[str, Any] = field(default_factory=dict)

    def command(
        self,
        name: str,
        story: str,
        words: list[str],
        use_case: Callable[[Ledger], Awaitable[T]],
        view: Callable[[T], object],
    ) -> T:
        def typed(answer: T) -> None:
            say(f"$ {shlex.join(['amends', *words])}", style="bold cyan")
            view(answer)

        return self.show(name, story, self.run(use_case), typed)

    def run(self, use_case: Callable[[Ledger], Awaitable[T]]) -> T:
        return session.run(use_case, self.settings, log_level="error")

    def show(self, name: str, story: str, answer: T, view: Callable[[T], object]) -> T:
        self.answers[name] = answer
        if not self.as_json:
            say(f"# {story}", style="bold magenta")
            view(answer)
            say()
        return answer


def tour(folder: Path, as_json: bool) -> bool:
    """Returns whether the shop's records agree with the ledger."""
    stage = _Stage(folder, lay_out(folder), as_json)
    _freeze(stage)
    _withdraw_a_text(stage)
    _recover(stage)

    checks = check_books(folder, stage.run(_actions_once_texts_are_due))
    agree = all(check["agree"] for check in checks)
    if as_json:
        session.print_json(
            {"folder": str(folder), **stage.answers, "checks": checks, "agree": agree}
        )
        return agree
    say(
        "# The countdown is over, and amends has sent what was due. "
        "Does the shop's own database agree with the ledger?",
        style="bold magenta",
    )
    verdicts = {True: Text("agree", "green"), False: Text("DISAGREE", "red")}
    rows = ([c["what"], c["shop"], c["ledger"], verdicts[c["agree"]]] for c in checks)
    say(table(["", "shop", "ledger", ""], rows), "")
    say(f"Next: cd {shlex.quote(str(folder))} && amends incident show {INCIDENT}", style="dim")
    return agree


def hand_over(folder: Path, port: int, as_json: bool) -> None:
    """Serve the console on the day's actions, with nothing undone yet."""
    from amends.server import runner

    settings = lay_out(folder, datetime.now(UTC))
    live_agents.propose_texts(folder)
    announce = server_views.announcer(session.print_json if as_json else _invite)

    async def serve(ledger: Ledger) -> None:
        await import_files(ledger, [str(folder / EXPORT)], {})
        await runner.serve(ledger, runner.Address("127.0.0.1", port), tuple(Role), announce)

    session.run(serve, settings, log_level="error")


def _invite(server: Mapping[str, str | None]) -> None:
    link = f"{server['url']}/sign-in#token={server['token']}"
    say(
        f"Agents take bookings for three restaurants. For some hours, prompt {fleet.BAD} booked an "
        "hour late and charged ten times the deposit. Find it, freeze it, undo it, and close the "
        "incident. Ctrl-C stops the server.",
        style="bold magenta",
    )
    say("", f"Next: open {link}")
    # Without a display, the browser that is found would take over the terminal.
    has_display = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if has_display and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()


def _freeze(stage: _Stage) -> None:
    bad, why = [Match(prompt_version=fleet.BAD)], "wrong hour and deposit"
    stage.command(
        "freeze",
        f"Agents take bookings for three restaurants. From 14:00 to 17:30, prompt {fleet.BAD} "
        "booked an hour late and charged ten times the deposit. First, stop it.",
        ["freeze", "--prompt-version", fleet.BAD, "--by", OPERATOR, "--note", why],
        lambda ledger: freezes.freeze(ledger.gate, bad, False, True, OPERATOR, why),
        gate_views.freezes,
    )
    stage.show(
        "frozen_agent",
        f"An agent that still runs {fleet.BAD} takes another call.",
        live_agents.try_to_book(stage.folder),
        _tried,
    )


def _withdraw_a_text(stage: _Stage) -> None:
    wrong, _ = stage.show(
        "proposed",
        f"{fleet.GOOD} takes over. It proposes its texts, and amends sends them after a delay.",
        live_agents.propose_texts(stage.folder),
        _proposed,
    )
    stage.command(
        "proposals",
        "What is about to go out?",
        ["proposals"],
        lambda ledger: list_proposals(ledger, EVERYTHING, 100),
        gate_views.proposals,
    )
    asked = bulk_undo.UndoRequest(OPERATOR, [wrong["action_id"]], expect=1)
    stage.command(
        "withdrawal",
        "The first has the wrong day. Withdraw it.",
        ["undo", wrong["action_id"], "--expect", "1"],
        lambda ledger: bulk_undo.undo(ledger, asked),
        lambda answer: undo_views.outcome(answer, answer["open"]),
    )


def _recover(stage: _Stage) -> None:
    bad = Selection(prompt_version=(fleet.BAD,), from_=fleet.SHIPPED, to=fleet.NOTICED)
    window, by = flags(bad.given()), ["class", "tool"]
    asked = bulk_undo.UndoRequest(OPERATOR, selection=bad)

    stage.command(
        "import",
        f"Now for what {fleet.BAD} has done already. Load the day's actions.",
        ["import", EXPORT],
        lambda ledger: import_files(ledger, [str(stage.folder / EXPORT)], {}),
        queries_views.imported,
    )
    stage.command(
        "blast_radius",
        "What did it do?",
        ["blast-radius", *window],
        lambda ledger: many_actions.blast_radius(ledger, bad, by),
        lambda answer: queries_views.blast_radius(answer, by),
    )
    planned = stage.command(
        "dry_run",
        "What can a script take back? This is a dry run.",
        ["undo", *window],
        lambda ledger: bulk_undo.undo(ledger, asked),
        lambda answer: undo_views.dry_run(answer, ["undo", *window]),
    )
    stage.command(
        "undo",
        "Do it. One card has been closed since, and the answers to two refunds get lost.",
        ["undo", *window, "--expect", str(planned["open"]), "--name", INCIDENT],
        lambda ledger: bulk_undo.undo(
            ledger, replace(asked, expect=planned["open"], name=INCIDENT)
        ),
        undo_views.undone,
    )
    stage.command(
        "orphans",
        "What was built on the bookings that are now gone?",
        ["orphans"],
        lambda ledger: many_actions.list_orphans(ledger, EVERYTHING),
        queries_views.orphans,
    )
    stage.command(
        "review",
        "What is left for people?",
        ["review", "list"],
        lambda ledger: review_queue_views.list_reviews(ledger, EVERYTHING),
        review_views.queue,
    )


async def _actions_once_texts_are_due(ledger: Ledger) -> Sequence[Mapping[str, Any]]:
    """That a text was never sent proves nothing until the executor has had its turn."""
    waiting = (await list_proposals(ledger, EVERYTHING, 100))["proposals"]
    left = max((each["seconds_left"] or 0 for each in waiting), default=0)
    await asyncio.sleep(left + 0.1)  # The countdown is rounded.
    await workers.until_idle(ledger, ledger.executor())
    return (await many_actions.list_actions(ledger, EVERYTHING, False, 10_000))["actions"]


def _tried(tools: list[live_agents.Tried]) -> None:
    for each in tools:
        ended = f"raised Blocked ({each['blocked']})" if each["blocked"] else "ran"
        say(f"{each['tool']} {ended}: {each['said']}")


def _proposed(texts: list[live_agents.Proposed]) -> None:
    for each in texts:
        say(f'ledger.propose gave {each["action_id"]} for "{each["body"]}"')
