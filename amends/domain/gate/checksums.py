"""Detects that the controls topic has lost records.

An empty topic looks as if nothing was ever frozen. So each change is followed by a checksum of the
controls, in a separate topic.
"""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, NonNegativeInt

from amends.domain.gate.controls import Controls, Freeze, WriteFilter
from amends.domain.values.frozen import Versioned

CONTROLS_LOST = "the controls topic has lost freezes, limits or tokens"
_WHAT_TO_DO = (
    "The earlier ones no longer apply. Set the freezes, limits and tokens again, and then run "
    "`amends unfreeze --all`. If `amends status` shows no loss, restart this process instead."
)


class Checksum(Versioned):
    """Covers the controls from offset `start` up to `end`. Those before `start` are ignored."""

    type: Literal["controls.checksum"] = "controls.checksum"
    lost_at: AwareDatetime | None = None  # When a loss was noticed and the controls restarted.
    start: NonNegativeInt = 0
    end: NonNegativeInt = 0
    sha256: str = ""


class ControlsHistory:
    """The controls that have been read so far, with their checksum after each."""

    def __init__(self, start: int = 0, lost_at: datetime | None = None) -> None:
        self.controls, self.position = Controls(), start
        self.checksum = Checksum(lost_at=lost_at, start=start, end=start)
        self._earlier = {self.checksum}

    def add(self, offset: int, raw: bytes) -> None:
        sha256 = hashlib.sha256(f"{self.checksum.sha256} {offset} ".encode() + raw).hexdigest()
        self.checksum = self.checksum.replace(end=offset + 1, sha256=sha256)
        self._earlier.add(self.checksum)

    def includes(self, checksum: Checksum) -> bool:
        """Return whether all of the checksum's controls were read, or their loss was recorded."""
        return checksum in self._earlier or self.checksum.lost_at not in (None, checksum.lost_at)


def freeze_for_loss(at: datetime) -> Freeze:
    """Stop all writes, because the lost controls may have frozen or limited any of them."""
    return Freeze(
        what="writes",
        match=WriteFilter(),
        at=at,
        by="amends",
        note=f"{CONTROLS_LOST}. {_WHAT_TO_DO}",
    )
