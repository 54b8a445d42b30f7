"""What a call has done so far: enough to name its next action, and to take back its last."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress

from amends.ledger import limits
from amends.sdk.snapshots import snapshot
from amends.sdk.tally import DIGEST_BYTES, Tally


def new_id() -> str:
    return os.urandom(DIGEST_BYTES).hex()


class Trail:
    def __init__(self, place: tuple[str, ...], id_key: bytes) -> None:
        """`place` is the tenant, the call, and any steps."""
        self._place, self._id_key = place, id_key
        self._whole: Trail | None = None
        self.tally = Tally()
        self.writes: dict[str, bytes] = {}  # The latest report of each, oldest first.

    def part(self, step: str | None) -> "Trail":
        """A step counts from its own beginning. Any other part counts on."""
        part = Trail(self._place if step is None else (*self._place, step), self._id_key)
        part._whole = self
        if step is None:
            part.tally = self.tally
        return part

    def next_id(self, tool: str, args: bytes) -> tuple[str, Callable[[], None]]:
        """The id for the next such tool call, and a way to give it back.

        Agents of different releases replay each other's calls, so this recipe cannot change.
        """
        digest = self._hash(snapshot([*self._place, tool]) + args)
        number = self.tally.take(digest)
        action_id = self._hash(b"%b%d" % (digest, number)).hex()
        return action_id, lambda: self.tally.give_back(digest, number)

    def note(self, action_id: str, report: bytes | None) -> None:
        """Remember a write, or with None, that it left nothing to undo."""
        if report is None:
            self.writes.pop(action_id, None)
        else:
            self.writes[action_id] = report
        if len(self.writes) > limits.CALL_WRITES:
            with suppress(RuntimeError, KeyError):  # Another thread was quicker.
                del self.writes[next(iter(self.writes))]
        if self._whole:
            self._whole.note(action_id, report)

    def _hash(self, text: bytes) -> bytes:
        return hashlib.blake2b(text, digest_size=DIGEST_BYTES, key=self._id_key).digest()
