"""The decision table's settings (`Policy`) and its answer for one action (`Ruling`)."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, NamedTuple

from amends.domain.actions.action import Key
from amends.domain.catalog.model import Catalog
from amends.domain.undo.compensation import Verb
from amends.domain.undo.decisions import Decision, State

Step = Literal["none", "review", "wait", "refuse", "record", "execute", "permit", Verb]


@dataclass(frozen=True)
class Policy:
    catalog: Catalog
    patience: timedelta  # The timeout for a missing report or a busy provider.


class Ruling(NamedTuple):
    step: Step
    state: State = "requested"
    reason: str | None = None
    detail: str | None = None
    waits_for: Collection[Key] = ()  # The actions whose undos must be settled first.
    can_be_overruled: bool = False  # By a person's approval.
    duplicate: Decision | None = None  # The duplicate whose undo also closes this action.

    @property
    def verb(self) -> Verb | None:
        """The verb to call the compensator with. Cancelling a proposal needs no such call."""
        calls = self.state == "requested"
        return self.step if calls and self.step in ("cancel", "reverse", "compensate") else None

    @property
    def calls_provider(self) -> bool:
        return self.verb is not None

    @property
    def final_step(self) -> Step:
        """The eventual step. A message that waits for another's correction is only recorded."""
        return "record" if (self.step, self.reason) == ("wait", "same_recipient") else self.step


def to_review(reason: str, detail: str) -> Ruling:
    return Ruling("review", "review", reason, detail)
