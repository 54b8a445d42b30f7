"""Brings a summary up to the projection. Whoever is about to read one does so first, so they cost
the hot path nothing."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from amends.ledger.places import DECISIONS, Span
from amends.ledger.roles import Role
from amends.projections import standings, volumes
from amends.projections.database import Database
from amends.projections.positions import Positions

Refresh = Callable[[Database, Sequence[Span], int], Awaitable[None]]


class Summary:
    def __init__(
        self, name: str, refresh: Refresh, database: Database, positions: Positions
    ) -> None:
        self._name, self._refresh = name, refresh
        self._database, self._positions = database, positions
        self._lock = asyncio.Lock()

    async def update(self) -> None:
        """Up to the positions that this process last saw. Doing it in two places is safe."""
        async with self._lock:
            if not self._unseen():
                return
            await self._positions.refresh()  # All as of one moment, so that stamps have an order.
            spans, known = self._unseen(), self._positions.known
            stamp = sum(known(Role.PROJECTOR).values()) + sum(known(Role.INDEXER).values())
            await self._refresh(self._database, spans, stamp)
            await self._positions.store(self._name, {s.partition: s.end for s in spans})

    def _unseen(self) -> list[Span]:
        """An action's reports can be found together only once the indexer has seen them."""
        known = self._positions.known
        ends = {**known(Role.INDEXER), DECISIONS: known(Role.PROJECTOR).get(DECISIONS, 0)}
        spans = (Span(p, known(self._name).get(p, 0), end) for p, end in ends.items())
        return [span for span in spans if span.start < span.end]


class Summaries:
    def __init__(self, database: Database, positions: Positions) -> None:
        self.standings = Summary("standings", standings.refresh, database.summaries, positions)
        self.volumes = Summary("volumes", volumes.refresh, database.summaries, positions)

    async def update(self) -> None:
        await self.standings.update()
        await self.volumes.update()
