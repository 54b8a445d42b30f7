"""What the adapters share: a model's request for a tool, and how it becomes an action."""

from typing import Any

from amends.ledger.errors import Blocked, Misuse
from amends.ledger.shortening import embedded_json
from amends.sdk.client import Ledger
from amends.sdk.running import RunningAction
from amends.sdk.tools import is_recorded
from amends.sdk.trails import new_id


class ToolCall:
    """One decision to call a tool. However often it runs, it is one action.

    `step` names the decision, and None says that nothing can be trusted to. `known` holds the
    fields that the framework gives. What the user told the ledger or the open call beats them.
    """

    def __init__(
        self, ledger: Ledger, tool: str, args: object, step: str | None, **known: Any
    ) -> None:
        self._ledger, self._tool, self._args = ledger, tool, args
        # With no step at all, a call that is opened again for each turn would repeat its ids.
        self._step = step or new_id()
        self._known = known
        self.is_recorded = False

    @property
    def is_replayable(self) -> bool:
        return self._ledger._recorder.policy.catalog.tool(self._tool).replay == "recorded"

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


def as_value(output: object) -> Any:
    """Text that holds a JSON object or array is read, so that the catalog can reach into it.

    Other text stays as it is: a reference such as `12e45` is no number.
    """
    if isinstance(output, str) and output.lstrip().startswith(("{", "[")):
        return embedded_json(output)
    return output


class ErrorResult(Exception):
    """Stands for an error that a tool answered with, whose text may repeat an argument or a key."""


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
