"""Lets concurrent callers share one run of a job."""

import asyncio
import time
from collections.abc import Awaitable, Callable


class SingleFlight:
    def __init__(self, job: Callable[[], Awaitable[object]]) -> None:
        self._job, self._began, self._running = job, float("-inf"), asyncio.Lock()

    async def run(self, seconds_old: float = 0) -> None:
        """Return once a run has finished that began at most `seconds_old` before this call."""
        earliest = time.monotonic() - seconds_old
        if self._began <= earliest:
            async with self._running:
                if self._began <= earliest:
                    began = time.monotonic()
                    await self._job()
                    self._began = began
