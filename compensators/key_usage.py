"""Detects whether a compensator reads its idempotency key."""

import sys
from typing import Any

from amends.domain.undo.compensation import Undo


class KeyWatch:
    """The compensator's thread sets `was_read`. The worker checks it, even during the call."""

    was_read = False
    is_recorded = False


class WatchedUndo(Undo):
    """An Undo that tells its `watch` when code reads `key` by name.

    Code that reads all fields, such as `repr`, `asdict` or a logger, does not count, because that
    does not show that the key reaches a provider. Copying or pickling gives a plain Undo.
    """

    __slots__ = ("watch",)  # A slot, so that `vars` gives only the fields of an Undo.

    def __init__(self, *values: Any, watch: KeyWatch | None = None, **named: Any) -> None:
        super().__init__(*values, **named)
        self.watch = watch or KeyWatch()

    def __getattribute__(self, name: str) -> Any:
        if name == "key":
            reader = sys._getframe(1).f_code
            if name in reader.co_names or name in reader.co_consts:
                self.watch.was_read = True
        return super().__getattribute__(name)

    def __repr__(self) -> str:
        return repr(Undo(**vars(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Undo) and vars(self) == vars(other)

    def __reduce__(self) -> tuple[type[Undo], tuple[Any, ...]]:
        return Undo, tuple(vars(self).values())
