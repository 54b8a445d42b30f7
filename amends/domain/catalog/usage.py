"""What the ledger has seen of a tool."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    actions: int = 0
    class_: int | None = None  # The highest that any of its actions has.
    unclassified: int = 0  # Of those that are open.
    currencies: frozenset[str] = frozenset()
