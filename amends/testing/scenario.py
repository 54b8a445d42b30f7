"""The steps that cases are written in. Each blocks until it is done."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from amends.domain.events.parser import canonical_fields
from amends.domain.undo import retry_safety
from amends.domain.undo.compensation import Undo
from amends.testing.failures import Disproved, NotProven
from amends.testing.scratch_ledger import ScratchLedger, UndoResult
from amends.testing.subject import Event, Subject
from amends.testing.system_state import Snapshot

# Calls a sync or async function on the test's thread and event loop, and returns its result.
Run = Callable[[Callable[[], Any]], Any]
Hook = Literal["edit", "fail", "swallow"]

_PURPOSES: dict[Hook, str] = {
    "edit": "changes what the action wrote, as someone else would",
    "fail": "makes the provider refuse every undo",
    "swallow": "makes the provider answer every undo with success and do nothing",
}


class Scenario:
    """One action that has just been performed, and has not been reported to the ledger yet."""

    def __init__(
        self, subject: Subject, ledger: ScratchLedger, run: Run, cleanup: ExitStack
    ) -> None:
        self._subject, self._ledger, self._run, self._cleanup = subject, ledger, run, cleanup
        self.tool = ledger.tool
        self.before = self.snapshot()
        self.action = self._act()
        self.after_action = self.snapshot()
        if self.after_action == self.before:
            raise NotProven(
                "The state is the same after `act` as before it, so an undo cannot be checked.",
                "Have `act` really perform the action, and `state` return what that changes.",
            )

    def snapshot(self) -> Snapshot:
        return Snapshot.of(self._run(self._subject.state))

    def expect_state(self, expected: Snapshot, seen: str, mend: str) -> None:
        if (now := self.snapshot()) != expected:
            raise Disproved(f"{seen}: {now.describe_differences(expected)}.", mend)

    def arrange(self, name: Hook) -> None:
        if not (hook := getattr(self._subject, name)):
            raise NotProven(
                f"The subject has no `{name}`.",
                f"Give it a function that {_PURPOSES[name]}, or `waive` the case with a reason.",
            )
        result = self._run(partial(hook, self.action))
        if isinstance(result, AbstractContextManager):
            self._run(lambda: [self._cleanup.enter_context(result)])

    def observation_event(self) -> Event:
        """Return the event which reports that somebody has seen the action."""
        if self._subject.observe:
            return _as_event("observe", self._run(partial(self._subject.observe, self.action)))
        ids = {name: self.action[name] for name in ("tenant_id", "action_id")}
        return {"type": "action.updated", **ids, "observed_by": "the customer"}

    def undo(self, action: Event, *updates: Event, kill: bool = False) -> UndoResult:
        outcome: UndoResult = self._run(partial(self._ledger.undo, action, *updates, kill=kill))
        if outcome.state == "recorded":
            raise Disproved(
                f"The action changed the state, and the ledger closed it as {outcome}.",
                "Give the tool a `class` above 0, and its event a `status` that says it happened.",
            )
        return outcome

    def may_repeat(self, outcome: UndoResult) -> bool:
        """Return whether amends would call this compensator again if its answer were lost."""
        if retry_safety.must_read_key(self.tool, self.tool.undo):
            return outcome.read_key
        return self.tool.idempotent

    def take_over(self) -> UndoResult:
        outcome: UndoResult = self._run(partial(self._ledger.take_over, self.action))
        return outcome

    def call_without_inspect(self, undo: Undo) -> None:
        answer = self._run(partial(self._ledger.call_without_inspect, undo))
        if answer.kind == "busy" or answer.reason == "timeout":
            raise NotProven(
                f"A repeated call timed out or found the provider busy: {answer.detail}.",
                "Have the test system answer at once, or raise the subject's `timeout`.",
            )

    def _act(self) -> Event:
        tool = self._subject.tool
        defaults = {
            "tenant_id": "default",
            "action_id": "a1",
            "tool": tool,
            "ts": datetime.now(UTC),
        }
        action = defaults | _as_event("act", self._run(self._subject.act))
        if action["tool"] != tool:
            raise NotProven(
                f"`act` returned an action of {action['tool']!r}.", f"Have it perform {tool!r}."
            )
        return action | {name: str(action[name]) for name in ("tenant_id", "action_id")}


def _as_event(hook: str, returned: object) -> Event:
    if not isinstance(returned, Mapping):
        raise NotProven(
            f"`{hook}` returned a {type(returned).__name__}.", "Have it return an event, as a dict."
        )
    return canonical_fields(dict(returned))
