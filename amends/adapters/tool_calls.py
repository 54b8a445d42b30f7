"""What the adapters share: a model's request for a tool, and how it becomes an action."""

import logging
from typing import Any

from amends.domain.errors import Blocked, Misuse
from amends.domain.events import tool_results
from amends.domain.privacy.redaction import last_names, without_names
from amends.domain.undo.compensation import Failed
from amends.sdk.client import Ledger
from amends.sdk.recording.call_history import new_id
from amends.sdk.recording.running_action import RunningAction
from amends.sdk.recording.tools import is_recorded

log = logging.getLogger(__name__)


class ToolCall:
    """One decision to call a tool. However often it runs, it is one action.

    `step` names the decision, and None says that nothing can be trusted to. `known` holds the
    fields that the framework gives. What the user told the ledger or the open call beats them.
    """

    def __init__(
        self, ledger: Ledger, tool: str, args: object, step: str | None, **known: Any
    ) -> None:
        self._ledger, self._tool, self._args = ledger, tool, args
        # With no step of its own, it would be taken for a replay whenever the open call is one.
        self._step = step or new_id()
        self._known = known
        self.is_recorded = False

    @property
    def is_replayable(self) -> bool:
        return self._ledger._recorder.policy.catalog.tool(self._tool).replay == "recorded"

    def treat_as_made_up(self) -> None:
        """No tool has its name, so its arguments may be any tool's, and lose what any redacts."""
        tools = self._ledger._recorder.policy.catalog.tools
        if self._tool not in tools:
            names = last_names(path for tool in tools.values() for path in tool.redact)
            self._args = without_names(self._args, names) if names else self._args

    def action(self) -> RunningAction:
        """From here on the gate speaks for it: what it blocks is not one that `may_have_run`."""
        self.is_recorded = True
        return self._action(self._step)

    def never_ran(self, error: str) -> None:
        """Under an id of its own, since if this is a replay it says nothing of the first run."""
        self._action(f"{self._step} never ran").record("failed", attempt_error=error)
        self.is_recorded = True

    def may_have_run(self) -> None:
        self.action().record("started")

    def _action(self, step: str) -> RunningAction:
        return self._ledger.action(self._tool, self._args, step=step, defaults=self._known)


class ErrorResult(Exception):
    """Stands for an error that a tool answered with, whose text may repeat an argument or a key."""


def error_result(content: object) -> Exception:
    """For `RunningAction.error`, where a tool returns the framework's own kind of error."""
    ending = tool_results.ending_of_error(tool_results.parsed(tool_results.without_parts(content)))
    return Failed("error result") if ending == "failed" else ErrorResult()


class Uncovered:
    """Names, once each, what an agent can call and its adapter can neither record nor stop."""

    def __init__(self) -> None:
        self._named: set[str] = set()

    def name(self, what: str, why: str) -> None:
        if what not in self._named:
            self._named.add(what)
            log.warning("amends: %s is not recorded or gated: %s.", what, why)


def why_not_run(blocked: Blocked, tool: str = "The tool") -> str:
    """For a model or a client. The error's own text may name hosts, files and a freeze's note."""
    said = f"{tool} was not run: it is blocked ({blocked.reason})."
    if blocked.reason == "replayed":
        return f"{said} It has been done already."
    if blocked.reason == "needs_approval" and blocked.action_id:
        return f"{said} Once a person has approved action {blocked.action_id}, call it again."
    return said


def refuse_if_decorated(tool: str, *functions: object) -> None:
    if any(map(is_recorded, functions)):
        raise Misuse(
            f"{tool} was not run: it has @ledger.tool and an adapter, so each call would count "
            "twice. Take the decorator off."
        )
