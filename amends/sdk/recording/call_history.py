"""What this process has done in a call: enough to derive the next id and undo the last writes."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from amends.domain import bounds
from amends.sdk.recording.repeat_counts import DIGEST_BYTES, RepeatCounter
from amends.sdk.recording.rollbacks import Rollback
from amends.sdk.recording.snapshots import snapshot


def new_id() -> str:
    return os.urandom(DIGEST_BYTES).hex()


class Write(NamedTuple):
    latest_report: bytes
    has_failed: bool


class CallHistory:
    """Histories nest as blocks do. `scope` is the tenant, the call id, and any steps."""

    def __init__(self, scope: tuple[str, ...], id_key: bytes) -> None:
        self._scope, self._id_key = scope, id_key
        self._parent: CallHistory | None = None
        self.counter: RepeatCounter | None = None  # Only inside a step, where ids repeat.
        self._random_turn_id = new_id()
        self.writes: dict[str, Write] = {}  # By action id, oldest first.
        self.rollbacks: list[Rollback] = []  # One for each open block that has `undo_on_error`.

    @property
    def repeats_ids(self) -> bool:
        """Whether a replay would get the same ids. Otherwise ids are random."""
        return self.counter is not None and not self.counter.is_unshared_copy

    @property
    def turn_id(self) -> str:
        """The id that this turn's undo requests carry. A step's replay has the same id."""
        return self._hash(snapshot(self._scope)).hex() if self.repeats_ids else self._random_turn_id

    def write_ids(self) -> list[str]:
        """Return the ids of the writes that did not fail, newest first."""
        return [id_ for id_, write in reversed(self.writes.copy().items()) if not write.has_failed]

    def nested(self, step: str | None) -> "CallHistory":
        """Return an inner block's history. A step counts repeats anew; other blocks count on."""
        inner = CallHistory(self._scope if step is None else (*self._scope, step), self._id_key)
        inner._parent, inner.counter = self, self.counter if step is None else RepeatCounter()
        return inner

    def next_id(self, tool: str, args: bytes) -> tuple[str, Callable[[], None]]:
        """Return the id of the step's next such tool call, and a function that releases the id.

        Agents of different releases replay each other's steps, so this recipe cannot change.
        """
        counter = self.counter or RepeatCounter()
        digest = self._hash(snapshot([*self._scope, tool]) + args)
        number = counter.take(digest)
        action_id = self._hash(b"%b%d" % (digest, number)).hex()
        return action_id, lambda: counter.release(digest, number)

    def add_write(self, action_id: str, report: bytes, status: object, is_new: bool = True) -> None:
        """`is_new` is false for an earlier turn's action, which `undo_on_error` must not undo."""
        self.writes[action_id] = Write(report, status in ("failed", "lapsed"))
        if len(self.writes) > bounds.CALL_WRITES:
            with suppress(RuntimeError, KeyError):  # Another thread changed the dict first.
                del self.writes[next(iter(self.writes))]
        for rollback in self.rollbacks.copy() if is_new else ():
            rollback.add(action_id)
        if self._parent:
            self._parent.add_write(action_id, report, status, is_new)

    def share_with_children(self) -> None:
        """Prepare for a fork, so that each open block can roll back the child's writes too."""
        for rollback in self.rollbacks.copy():
            rollback.share_with_children()
        if self._parent:
            self._parent.share_with_children()

    def _hash(self, text: bytes) -> bytes:
        return hashlib.blake2b(text, digest_size=DIGEST_BYTES, key=self._id_key).digest()
