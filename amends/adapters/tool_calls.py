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
    """One request by a model for a tool. However often it runs, it is one action.

    `step` identifies the request, and is None if the framework has no reliable id for it.
    `defaults` come from the framework, and the ledger's and the open call's fields override them.
    """

    def __init__(
        self, ledger: Ledger, tool: str, args: object, step: str | None, **defaults: Any
    ) -> None:
        self._ledger, self._tool, self._args = ledger, tool, args
        # Without a step, this would count as a replay whenever the open call is replayed.
        self._step, self._defaults = step or new_id(), defaults
        self.is_recorded = False

    @property
    def is_replayable(self) -> bool:
        return self._ledger._recorder.catalog.tool(self._tool).replay == "recorded"

    def redact_as_unknown_tool(self) -> None:
        """The arguments may have been meant for any tool, so drop every name that is redacted."""
        tools = self._ledger._recorder.catalog.tools
        if self._tool not in tools:
            names = last_names(path for tool in tools.values() for path in tool.redact)
            self._args = without_names(self._args, names) if names else self._args

    def action(self) -> RunningAction:
        self.is_recorded = True  # Even if the gate blocks it, because then it has not run.
        return self._action(self._step)

    def record_never_ran(self, error: str) -> None:
        """Record a failure under a separate id, because an earlier run may have succeeded."""
        self._action(f"{self._step} never ran").record("failed", attempt_error=error)
        self.is_recorded = True

    def _action(self, step: str) -> RunningAction:
        return self._ledger.action(self._tool, self._args, step=step, defaults=self._defaults)


class ErrorResult(Exception):
    """Replaces a tool's error result, whose text may contain an argument or a key."""


def error_result(content: object) -> Exception:
    """Return the `RunningAction.error` for a tool that returned the framework's error result."""
    ending = tool_results.status_of_error(
        tool_results.parse_result(tool_results.join_text_parts(content))
    )
    return Failed("error result") if ending == "failed" else ErrorResult()


class CoverageWarnings:
    """Warns once about each tool that an adapter can neither record nor block."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def warn(self, what: str, why: str) -> None:
        if what not in self._warned:
            self._warned.add(what)
            log.warning("amends: %s is not recorded or gated: %s.", what, why)


def why_not_run(blocked: Blocked, tool: str = "The tool") -> str:
    """Explain a block to a model or client, without the hosts, files and notes in its own text."""
    text = f"{tool} was not run: it is blocked ({blocked.reason})."
    if blocked.reason == "replayed":
        return f"{text} It has been done already."
    if blocked.reason == "needs_approval" and blocked.action_id:
        return f"{text} Once a person has approved action {blocked.action_id}, call it again."
    return text


def refuse_if_decorated(tool: str, *functions: object) -> None:
    if any(map(is_recorded, functions)):
        raise Misuse(
            f"{tool} was not run: it has @ledger.tool and an adapter, so each call would count "
            "twice. Take the decorator off."
        )
