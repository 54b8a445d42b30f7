"""A summary of one tool's actions in the ledger."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    actions: int = 0
    class_: int | None = None  # The highest class of any of the actions.
    unclassified: int = 0  # The number of open actions with no class.
    currencies: frozenset[str] = frozenset()
