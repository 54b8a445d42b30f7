"""The console's sessions that were signed out before they ran out."""

import heapq
from datetime import datetime

# These many are kept even if they have run out, so that one entry from a server whose clock is
# far ahead does not bring the sessions of the last hours back.
ALWAYS_KEPT = 1000


class SignOuts:
    """Holds each session's hash until the session would have run out anyway."""

    def __init__(self) -> None:
        self._hashes: set[str] = set()
        self._by_end: list[tuple[datetime, str]] = []

    def add(self, sha256: str, at: datetime, runs_out: datetime) -> None:
        if sha256 not in self._hashes:
            self._hashes.add(sha256)
            heapq.heappush(self._by_end, (runs_out, sha256))
        while len(self._by_end) > ALWAYS_KEPT and self._by_end[0][0] < at:
            self._hashes.remove(heapq.heappop(self._by_end)[1])

    def __contains__(self, sha256: str) -> bool:
        return sha256 in self._hashes
