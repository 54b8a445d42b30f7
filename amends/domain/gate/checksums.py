"""Tells whether the controls topic still holds all that was written to it.

An empty topic looks like one in which nothing was ever frozen. So each change is followed by a
checksum of the controls, in a topic of its own.
"""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, NonNegativeInt

from amends.domain.gate.controls import Controls, Freeze, Match
from amends.domain.undo.decisions import Frozen

LOSS = "the controls topic has lost freezes, limits or tokens"
_WHAT_TO_DO = (
    "No earlier one counts. Set the freezes, limits and tokens again, and then run "
    "`amends unfreeze --all`. If `amends status` shows no loss, restart this process instead."
)


class Checksum(Frozen):
    """Of the controls from offset `start` up to `end`. Those before `start` count for nothing."""

    amends_version: Literal[1] = 1
    type: Literal["controls.checksum"] = "controls.checksum"
    lost_at: AwareDatetime | None = None  # When a loss was noticed, and the controls began anew.
    start: NonNegativeInt = 0
    end: NonNegativeInt = 0
    sha256: str = ""


class History:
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
        """Whether it has all the controls of that checksum, or began anew after losing them."""
        return checksum in self._earlier or self.checksum.lost_at not in (None, checksum.lost_at)


def freeze_for_loss(at: datetime) -> Freeze:
    """Any write may have been frozen or limited, so all of them stop."""
    return Freeze(what="writes", match=Match(), at=at, by="amends", note=f"{LOSS}. {_WHAT_TO_DO}")
