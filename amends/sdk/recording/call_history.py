"""What a call has done so far: enough to name its next action, and to take back its last."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from amends.domain import bounds
from amends.sdk.recording.repeat_counts import DIGEST_BYTES, Tally
from amends.sdk.recording.rollbacks import Rollback
from amends.sdk.recording.snapshots import snapshot


def new_id() -> str:
    return os.urandom(DIGEST_BYTES).hex()


class Write(NamedTuple):
    report: bytes  # The latest.
    has_failed: bool


class Trail:
    def __init__(self, place: tuple[str, ...], id_key: bytes) -> None:
        """`place` is the tenant, the call, and any steps."""
        self._place, self._id_key = place, id_key
        self._whole: Trail | None = None
        self.tally: Tally | None = None  # Only a step has one, since only a step repeats its ids.
        self._own_turn = new_id()
        self.writes: dict[str, Write] = {}  # Oldest first.
        self.rollbacks: list[Rollback] = []  # Of the open blocks that have `undo_on_error`.

    @property
    def repeats_ids(self) -> bool:
        """Whether running it again is a replay. A child that cannot share the count has new ids."""
        return self.tally is not None and not self.tally.is_stray

    @property
    def turn(self) -> str:
        """Names the turn in its requests for undos. A step's replay has the same name."""
        return self._hash(snapshot(self._place)).hex() if self.repeats_ids else self._own_turn

    def standing_writes(self) -> list[str]:
        """The ids of those that did not fail, newest first."""
        return [
            name for name, write in reversed(self.writes.copy().items()) if not write.has_failed
        ]

    def part(self, step: str | None) -> "Trail":
        """A step counts from its own beginning. Any other part counts on."""
        part = Trail(self._place if step is None else (*self._place, step), self._id_key)
        part._whole, part.tally = self, self.tally if step is None else Tally()
        return part

    def next_id(self, tool: str, args: bytes) -> tuple[str, Callable[[], None]]:
        """The id for the step's next such tool call, and a way to give it back.

        Agents of different releases replay each other's steps, so this recipe cannot change.
        """
        tally = self.tally or Tally()
        digest = self._hash(snapshot([*self._place, tool]) + args)
        number = tally.take(digest)
        action_id = self._hash(b"%b%d" % (digest, number)).hex()
        return action_id, lambda: tally.give_back(digest, number)

    def note(self, action_id: str, report: bytes, status: object, is_own: bool = True) -> None:
        """`is_own` is false for what an earlier turn began, which no error in this one undoes."""
        self.writes[action_id] = Write(report, status in ("failed", "lapsed"))
        if len(self.writes) > bounds.CALL_WRITES:
            with suppress(RuntimeError, KeyError):  # Another thread was quicker.
                del self.writes[next(iter(self.writes))]
        for rollback in self.rollbacks.copy() if is_own else ():
            rollback.add(action_id)
        if self._whole:
            self._whole.note(action_id, report, status, is_own)

    def share_with_children(self) -> None:
        """Before a fork, so that each open block learns of the writes that the child makes."""
        for rollback in self.rollbacks.copy():
            rollback.share_with_children()
        if self._whole:
            self._whole.share_with_children()

    def _hash(self, text: bytes) -> bytes:
        return hashlib.blake2b(text, digest_size=DIGEST_BYTES, key=self._id_key).digest()
