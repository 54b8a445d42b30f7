"""Lets batches that come close together share one insert, which costs the same for one row as for
thousands."""

import asyncio
from contextlib import suppress

from amends.ledger import limits
from amends.streams.projector import Projected


class Gathering:
    """For one taker. Batches come out in the order in which they went in."""

    def __init__(self) -> None:
        self._waiting: list[Projected] = []
        self._bytes, self._due = 0, 0.0
        self._changed = asyncio.Condition()

    async def put(self, batch: Projected) -> None:
        """Waits while it is full."""
        async with self._changed:
            await self._changed.wait_for(lambda: not self._is_full())
            self._waiting.append(batch)
            self._bytes += sum(len(block.data) for block in batch.blocks)
            self._changed.notify_all()

    async def take(self) -> list[Projected]:
        """All that waits. After a lull that is at once, and in a trickle at a steady pace."""
        async with self._changed:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._due):
                    await self._changed.wait_for(self._is_full)
            await self._changed.wait_for(lambda: self._waiting)
            taken, self._waiting, self._bytes = self._waiting, [], 0
            self._due = asyncio.get_running_loop().time() + limits.GATHER_SECONDS
            self._changed.notify_all()
            return taken

    def _is_full(self) -> bool:
        return self._bytes >= limits.GATHER_BYTES
