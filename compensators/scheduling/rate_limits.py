"""Keeps the calls to each tool within the catalog's `rate`."""

from datetime import datetime, timedelta

from amends.domain.catalog.model import Catalog


class RateLimiter:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._next_call: dict[str, datetime] = {}

    def take(self, tool: str, wanted: int, now: datetime) -> int:
        """Return how many of the `wanted` calls may start now, and count those as made."""
        if wanted <= 0 or now < self._next_call.get(tool, now):
            return 0
        if (rate := self._catalog.tool(tool).rate) is None:
            return wanted
        allowed = min(wanted, max(1, int(rate / 5)))  # At most a fifth of a second's calls at once.
        self.pause(tool, now + timedelta(seconds=allowed / rate))
        return allowed

    def pause(self, tool: str, until: datetime) -> None:
        self._next_call[tool] = max(until, self._next_call.get(tool, until))
