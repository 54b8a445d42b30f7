"""Lets batches that come close together share one insert, which costs the same for one row as for
thousands."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from amends.domain import bounds
from amends.streams.projector import Projected


class InsertBuffer:
    """For one taker. Batches come out in the order in which they went in."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._waiting: list[Projected] = []
        self._bytes, self._due = 0, 0.0
        self._changed = asyncio.Event()

    async def put(self, batch: Projected) -> None:
        """Waits while it is full."""
        await self._wait_until(lambda: not self._is_full())
        self._waiting.append(batch)
        self._bytes += sum(len(block.data) for block in batch.blocks)
        self._changed.set()

    def hurry(self, seconds: float = 0) -> None:
        """Somebody waits for the next insert, which is to start within this time."""
        self._due = min(self._due, asyncio.get_running_loop().time() + seconds)
        self._changed.set()

    async def take(self) -> list[Projected]:
        """All that waits. After a lull that is at once, and in a trickle at a steady pace."""
        while not self._is_full() and asyncio.get_running_loop().time() < self._due:
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._due):
                    await self._changed.wait()
        await self._wait_until(lambda: bool(self._waiting))
        batches, self._waiting, self._bytes = self._waiting, [], 0
        self._due = asyncio.get_running_loop().time() + self._seconds
        self._changed.set()
        return batches

    async def _wait_until(self, is_met: Callable[[], bool]) -> None:
        while not is_met():
            self._changed.clear()
            await self._changed.wait()

    def _is_full(self) -> bool:
        return self._bytes >= bounds.GATHER_BYTES
