"""Patterns of use that make undos hard, and the advice that `amends check` gives on each.

All are notes, because they describe past actions, which no edit of the catalog changes.
"""

import shlex
from dataclasses import asdict, dataclass

from amends.domain.catalog.findings import Finding, Kind, finding

# One undo request may be an accident, and two may come from one mistake in one call.
MIN_UNDO_REQUESTS = 3


@dataclass(frozen=True)
class EarlyPivot:
    """The calls in which a step that can be undone came after `tool` had committed as a pivot."""

    tool: str
    later_tool: str
    calls: int
    tenant_id: str  # The tenant and id of the latest such call.
    call_id: str

    def advice(self) -> Finding:
        calls = f"{self.calls:,} call{'' if self.calls == 1 else 's'}"
        detail = (
            f"in {calls} this point of no return came before {self.later_tool}, "
            f"which can fail and can be undone; the latest is {self.call_id}"
        )
        listing = ["amends", "actions", "--tenant", self.tenant_id, "--call", self.call_id]
        remedy = f"Move {self.later_tool} before {self.tool}. See `{shlex.join(listing)}`."
        return _note(self, "early_pivot", detail, remedy)


@dataclass(frozen=True)
class NoPriorState:
    tool: str
    lacking: int
    writes: int  # The writes that should have a `prior_state`.

    def advice(self) -> Finding:
        detail = (
            f"prior_state is missing from {self.lacking:,} of its {self.writes:,} "
            f"write{'' if self.writes == 1 else 's'}, so an undo is not told what to put back"
        )
        remedy = (
            "Record the fields that it changes as `prior_state`, with null for each that it "
            "creates. In the SDK: amends.current().set(prior_state=...)."
        )
        return _note(self, "no_prior_state", detail, remedy)


@dataclass(frozen=True)
class OftenRegretted:
    """An irreversible tool whose undo was requested at least MIN_UNDO_REQUESTS times."""

    tool: str
    asked: int
    actions: int  # The committed, irreversible actions.

    def advice(self) -> Finding:
        detail = (
            f"it is irreversible, and an undo was asked for {self.asked:,} "
            f"of its {self.actions:,} committed actions"
        )
        remedy = (
            "Give it `run` and `delay` and propose it, so that it can be withdrawn in time. "
            "Or have a person agree first: approval = true."
        )
        return _note(self, "often_regretted", detail, remedy)


UsageCheck = EarlyPivot | NoPriorState | OftenRegretted


def _note(check: UsageCheck, kind: Kind, detail: str, remedy: str) -> Finding:
    note = finding("note", check.tool, kind, detail, remedy)
    note["evidence"] = {name: value for name, value in asdict(check).items() if name != "tool"}
    return note
