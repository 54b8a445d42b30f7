"""The console sessions that were signed out before they expired."""

import heapq
from datetime import datetime

# This many are kept even if they have expired, so that one entry from a server whose clock is far
# ahead does not make recent sessions valid again.
ALWAYS_KEPT = 1000


class SignOuts:
    """Keeps each session's hash until the session would have expired anyway."""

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
