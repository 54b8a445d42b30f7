"""What the decision table is given, and what it answers."""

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
    patience: timedelta


class Ruling(NamedTuple):
    step: Step
    state: State = "requested"
    reason: str | None = None
    detail: str | None = None
    after: Collection[Key] = ()  # What it must wait for.
    can_be_overruled: bool = False  # By a person's approval.
    duplicate: Decision | None = None  # The undo that closes this one too.

    @property
    def verb(self) -> Verb | None:
        """What the compensator is called with. A proposal is cancelled without one."""
        calls = self.state == "requested"
        return self.step if calls and self.step in ("cancel", "reverse", "compensate") else None

    @property
    def runs(self) -> bool:
        return self.verb is not None

    @property
    def ends_as(self) -> Step:
        """A message that waits for another's correction sends none, before or after that one."""
        return "record" if (self.step, self.reason) == ("wait", "same_recipient") else self.step


def to_review(reason: str, detail: str) -> Ruling:
    return Ruling("review", "review", reason, detail)
