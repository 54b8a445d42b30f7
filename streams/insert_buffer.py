"""Combines batches into one insert, which costs about the same for one row as for thousands."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from amends.domain import bounds
from amends.streams.projector import ProjectedBatch


class InsertBuffer:
    """A queue with one consumer, which takes batches at most every `seconds` unless it is full."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._waiting: list[ProjectedBatch] = []
        self._bytes, self._due = 0, 0.0
        self._changed = asyncio.Event()

    async def put(self, batch: ProjectedBatch) -> None:
        """Add a batch, after waiting for space if the buffer is full."""
        await self._wait_until(lambda: not self._is_full())
        self._waiting.append(batch)
        self._bytes += sum(len(block.data) for block in batch.blocks)
        self._changed.set()

    def hurry(self, seconds: float = 0) -> None:
        """Let the next insert start within `seconds`, because a caller is waiting for it."""
        self._due = min(self._due, asyncio.get_running_loop().time() + seconds)
        self._changed.set()

    async def take(self) -> list[ProjectedBatch]:
        """Wait until an insert is due and there is a batch. Return all batches, oldest first."""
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
        return self._bytes >= bounds.INSERT_BUFFER_BYTES
