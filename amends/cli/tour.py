"""`amends demo`: handles an incident in the demo's shop, with the ordinary use cases."""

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
from amends.app.review import review_queue
from amends.app.runtime import workers
from amends.app.settings import Settings
from amends.app.undo import bulk_undo
from amends.app.versions import watch
from amends.app.wiring import Ledger
from amends.cli import output, session, views
from amends.cli.views.cells import say, table
from amends.cli.views.next_steps import selection_args
from amends.demo import fleet, live_agents
from amends.demo.project_folder import EXPORT_FILE, create_demo_folder
from amends.demo.reconciliation import reconcile
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.gate.controls import WriteFilter
from amends.domain.roles import Role

T = TypeVar("T")

INCIDENT = "nov-5"
OPERATOR = "operator"


@dataclass
class _Narrator:
    """Prints each step of the tour, or with `--json` only collects its answer."""

    folder: Path
    settings: Settings
    as_json: bool
    answers: dict[str, Any] = field(default_factory=dict)

    def command(
        self,
        name: str,
        caption: str,
        args: list[str],
        use_case: Callable[[Ledger], Awaitable[T]],
        view: Callable[[T], object],
    ) -> T:
        def print_command(answer: T) -> None:
            say(f"$ {shlex.join(['amends', *args])}", style="bold cyan")
            view(answer)

        return self.show(name, caption, self.run(use_case), print_command)

    def run(self, use_case: Callable[[Ledger], Awaitable[T]]) -> T:
        return session.run_here(use_case, self.settings, log_level="error")

    def show(self, name: str, caption: str, answer: T, view: Callable[[T], object]) -> T:
        self.answers[name] = answer
        if not self.as_json:
            say(f"# {caption}", style="bold magenta")
            view(answer)
            say()
        return answer


def run_tour(folder: Path, as_json: bool) -> bool:
    """Run the tour, and return whether the shop's records agree with the ledger."""
    narrator = _Narrator(folder, create_demo_folder(folder), as_json)
    _find_the_bad_version(narrator)
    _freeze(narrator)
    _withdraw_a_text(narrator)
    _recover(narrator)

    checks = reconcile(folder, narrator.run(_send_due_texts_and_list_actions))
    agree = all(check["agree"] for check in checks)
    if as_json:
        answer = {"folder": str(folder), **narrator.answers, "checks": checks, "agree": agree}
        output.print_json(answer)
        return agree
    say(
        "# The countdown is over, and amends has sent what was due. "
        "Does the shop's own database agree with the ledger?",
        style="bold magenta",
    )
    labels = {True: Text("agree", "green"), False: Text("DISAGREE", "red")}
    rows = ([c["what"], c["shop"], c["ledger"], labels[c["agree"]]] for c in checks)
    say(table(["", "shop", "ledger", ""], rows), "")
    say(f"Next: cd {shlex.quote(str(folder))} && amends incident show {INCIDENT}", style="dim")
    return agree


def serve_console(folder: Path, port: int, as_json: bool) -> None:
    """Serve the console on the day's actions, with nothing undone yet."""
    from amends.server import runner

    settings = create_demo_folder(folder, datetime.now(UTC))
    live_agents.propose_texts(folder)
    announce = output.make_announcer(as_json, _print_invitation)

    async def serve(ledger: Ledger) -> None:
        await import_files(ledger, [str(folder / EXPORT_FILE)], {})
        await watch.current_watch(ledger)  # So that the first page has the finding.
        await runner.serve(ledger, runner.Address("127.0.0.1", port), tuple(Role), announce)

    session.run_here(serve, settings, log_level="error")


def _print_invitation(server: Mapping[str, str | None]) -> None:
    link = f"{server['url']}/sign-in#token={server['token']}"
    say(
        "Agents take bookings for three restaurants, and amends has noticed that one version "
        "behaves differently. Open the finding, freeze the version, undo it, and close the "
        "incident. Ctrl-C stops the server.",
        style="bold magenta",
    )
    say("", f"Next: open {link}")
    # Without a display, a text browser could open and take over the terminal.
    has_display = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if has_display and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()


def _find_the_bad_version(narrator: _Narrator) -> None:
    narrator.command(
        "import",
        "Agents take bookings for three restaurants. Load the day's actions.",
        ["import", EXPORT_FILE],
        lambda ledger: import_files(ledger, [str(narrator.folder / EXPORT_FILE)], {}),
        views.queries.print_import,
    )
    narrator.command(
        "versions",
        "Nothing has failed, and nobody has complained yet. Is every version behaving?",
        ["versions"],
        watch.list_versions,
        views.versions.print_versions,
    )


def _freeze(narrator: _Narrator) -> None:
    bad, why = [WriteFilter(prompt_version=fleet.BAD)], "wrong hour and deposit"
    narrator.command(
        "freeze",
        f"From 14:00 to 17:30, {fleet.BAD} booked an hour late and charged ten times the deposit. "
        "First, stop it.",
        ["freeze", "--prompt-version", fleet.BAD, "--by", OPERATOR, "--note", why],
        lambda ledger: freezes.freeze(ledger.gate, bad, False, True, OPERATOR, why),
        views.gate.print_freezes,
    )
    narrator.show(
        "frozen_agent",
        f"An agent that still runs {fleet.BAD} takes another call.",
        live_agents.try_to_book(narrator.folder),
        _print_tool_calls,
    )


def _withdraw_a_text(narrator: _Narrator) -> None:
    wrong, _ = narrator.show(
        "proposed",
        f"{fleet.GOOD} takes over. It proposes its texts, and amends sends them after a delay.",
        live_agents.propose_texts(narrator.folder),
        _print_proposals,
    )
    narrator.command(
        "proposals",
        "What is about to go out?",
        ["proposals"],
        lambda ledger: list_proposals(ledger, EVERYTHING, 100),
        views.gate.print_proposals,
    )
    request = bulk_undo.UndoRequest(OPERATOR, [wrong["action_id"]], expect=1)
    narrator.command(
        "withdrawal",
        "The first text has the wrong day. Withdraw it.",
        ["undo", wrong["action_id"], "--expect", "1"],
        lambda ledger: bulk_undo.undo(ledger, request),
        lambda answer: views.undo.print_outcome(answer, answer["open"]),
    )


def _recover(narrator: _Narrator) -> None:
    bad = Selection(prompt_version=(fleet.BAD,), from_=fleet.SHIPPED, to=fleet.NOTICED)
    window, by = selection_args(bad.as_json()), ["class", "tool"]
    request = bulk_undo.UndoRequest(OPERATOR, selection=bad)

    narrator.command(
        "blast_radius",
        f"What has {fleet.BAD} done already?",
        ["blast-radius", *window],
        lambda ledger: many_actions.blast_radius(ledger, bad, by),
        lambda answer: views.queries.print_blast_radius(answer, by),
    )
    planned = narrator.command(
        "dry_run",
        "What can be undone automatically? This is a dry run.",
        ["undo", *window],
        lambda ledger: bulk_undo.undo(ledger, request),
        lambda answer: views.undo.print_dry_run(answer, ["undo", *window]),
    )
    confirmed = replace(request, expect=planned["open"], name=INCIDENT)
    narrator.command(
        "undo",
        "Do it. One card has been closed since, and the answers to two refunds get lost.",
        ["undo", *window, "--expect", str(planned["open"]), "--name", INCIDENT],
        lambda ledger: bulk_undo.undo(ledger, confirmed),
        views.undo.print_result,
    )
    narrator.command(
        "orphans",
        "What was built on the bookings that are now gone?",
        ["orphans"],
        lambda ledger: many_actions.list_orphans(ledger, EVERYTHING),
        views.queries.print_orphans,
    )
    narrator.command(
        "review",
        "What is left for people?",
        ["review", "list"],
        lambda ledger: review_queue.list_reviews(ledger, EVERYTHING),
        views.review.print_queue,
    )


async def _send_due_texts_and_list_actions(ledger: Ledger) -> Sequence[Mapping[str, Any]]:
    """Run the executor first, or a withdrawn text would look unsent merely for not being due."""
    waiting = (await list_proposals(ledger, EVERYTHING, 100))["proposals"]
    seconds_left = max((proposal["seconds_left"] or 0 for proposal in waiting), default=0)
    await asyncio.sleep(seconds_left + 0.1)  # The countdown is rounded.
    await workers.run_until_idle(ledger, ledger.executor())
    return (await many_actions.list_actions(ledger, EVERYTHING, False, 10_000))["actions"]


def _print_tool_calls(tool_calls: list[live_agents.ToolCall]) -> None:
    for tool_call in tool_calls:
        ended = f"raised Blocked ({tool_call['blocked']})" if tool_call["blocked"] else "ran"
        say(f"{tool_call['tool']} {ended}: {tool_call['said']}")


def _print_proposals(texts: list[live_agents.Proposed]) -> None:
    for text in texts:
        say(f'ledger.propose gave {text["action_id"]} for "{text["body"]}"')
