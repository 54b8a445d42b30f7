"""Notices whether a compensator takes its idempotency key."""

import sys
from typing import Any

from amends.domain.undo.compensation import Undo


class KeyWatch:
    """Set on the compensator's thread, and read by the worker, also while the call is out."""

    was_read = False
    is_recorded = False


class WatchedUndo(Undo):
    """An Undo that tells its `watch` when code reads `key` by name.

    Code that goes through all fields, such as `repr`, `asdict` or a logger, does not count: it is
    no sign that the key reaches a provider. To be copied or pickled, it turns into a plain Undo.
    """

    __slots__ = ("watch",)  # So `vars` has the five fields of an Undo, and no more.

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
