"""What a Python compensator receives, returns and raises."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

Verb = Literal["cancel", "reverse", "compensate"]
Undone = Literal["cancelled", "reversed", "compensated"]


@dataclass(frozen=True)
class Undo:
    """One attempt to undo one action, or to run a proposed action.

    Every attempt has the same `key`. Pass it to the provider as the idempotency key, because an
    attempt can follow one whose answer was lost. Unless the catalog sets `idempotent`, amends makes
    such a repeat only if the function read `key`.
    """

    verb: Literal[Verb, "execute"]  # A tool's `run` gets `execute`.
    key: str
    attempt: int
    action: dict[str, Any]
    params: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """The undo is done. `outcome` defaults to the verb's result. `amount` is in major units."""

    outcome: Undone | None = None
    ref: str | None = None
    amount: Decimal | str | float | None = None
    result: Any = None  # From a tool's `run`: any JSON, which becomes the action's `result`.


@dataclass(frozen=True)
class Accepted:
    """The provider has accepted the undo and has not finished it.

    The undo stays `running` until `inspect` or an `undo.reported` event says how it ended.
    """

    ref: str | None = None
    amount: Decimal | str | float | None = None


class Failed(Exception):
    """The attempt failed and certainly changed nothing."""


class Busy(Exception):
    """The provider changed nothing and asks for a pause. This costs no attempt."""

    def __init__(self, retry_after: float | None = None) -> None:
        super().__init__(retry_after)
        self.retry_after = retry_after


class NotReady(Exception):
    """Nothing was done, because the target is still pending, as a bank debit is for days.

    The undo is retried after growing pauses. This costs no attempt and ignores `AMENDS_PATIENCE`.
    """


class Superseded(Exception):
    """The target has changed since the action, so nothing was done and a person must look."""

    def __init__(self, changed: Iterable[str] = (), advice: str | None = None) -> None:
        self.advice = advice  # Shown to that person.
        self.changed = [changed] if isinstance(changed, str) else list(changed)
        super().__init__(self.changed)
