"""What the adapters share: a model's request for a tool, and how it becomes an action."""

import inspect
from collections.abc import Callable
from typing import Any

from amends.ledger.errors import Misuse
from amends.ledger.shortening import embedded_json
from amends.sdk import tools
from amends.sdk.calls import open_call
from amends.sdk.client import Ledger
from amends.sdk.running import RunningAction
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
        told = ledger._recorder.fields | (call.fields if (call := open_call()) else {})
        self._fields = {name: value for name, value in known.items() if name not in told}
        self.is_recorded = False

    def action(self) -> RunningAction:
        self.is_recorded = True
        return self._action(self._step)

    def never_ran(self, error: str) -> None:
        """Under an id of its own: if this is a replay, `failed` would hide the first run."""
        self._report(f"{self._step} never ran", status="failed", result={"error": error})

    def may_have_run(self) -> None:
        self._report(self._step, status="started")

    def _action(self, step: str) -> RunningAction:
        return self._ledger.action(self._tool, self._args, step=step, **self._fields)

    def _report(self, step: str, **outcome: Any) -> None:
        self.is_recorded = True
        named = self._action(step)
        fields = self._fields | outcome | {"action_id": named.action_id, "call_id": named.call_id}
        self._ledger.record(tool=self._tool or "?", args=self._args, **fields)


def as_value(output: object) -> Any:
    """Text that holds a JSON object or array is read, so that the catalog can reach into it.

    Other text stays as it is: a reference such as `12e45` is no number.
    """
    if isinstance(output, str) and output.lstrip().startswith(("{", "[")):
        return embedded_json(output)
    return output


def end_in_doubt(action: RunningAction) -> None:
    """For a tool that answered with an error. Its text may repeat an argument or a key."""
    action.status, action.result = "started", {"error": "the tool answered with an error"}


def refuse_if_decorated(tool: str, *functions: Callable[..., Any] | None) -> None:
    """Raises Misuse if `@ledger.tool` is on one of the functions, beneath any other decorators."""
    for function in filter(None, functions):
        if _is_recorder(inspect.unwrap(function, stop=_is_recorder)):
            raise Misuse(
                f"{tool} was not run: it has @ledger.tool and an adapter, so each call would "
                "count twice. Take the decorator off."
            )


def _is_recorder(function: Callable[..., Any]) -> bool:
    return getattr(function, "__globals__", None) is vars(tools)
