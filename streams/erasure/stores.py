"""Removes erased values from state stores' files, where RocksDB keeps them until it compacts."""

import asyncio
import socket
import time

from amends.domain import bounds
from amends.domain.offsets import ERASURES
from amends.projections.sinks.positions import Positions
from amends.streams.processor import Processor

_STORE = "store "  # Starts the role under which a fleet's store says how far it has purged.
_POLL_SECONDS = 0.3


async def purge(processor: Processor) -> bool:
    """Return whether the files have nothing erased. Tasks from before an erasure still may."""
    async with processor.open_state() as state:
        if (tails := state.progress.purge_after) is not None:
            if any(state.head(queue) < tail for queue, tail in tails.items()):
                return False
            await state.store.compact()
            if state.progress.purge_after is tails:
                state.progress.purge_after = None
                state.save({})
        return state.progress.purge_after is None


async def purge_and_report(processor: Processor, positions: Positions) -> None:
    """The job of each process in a fleet that has a store."""
    async with processor.open_state() as state:
        role = f"{_STORE}{socket.gethostname()}:{state.store.folder.resolve()}"
        applied = state.offset(ERASURES)
        if applied > positions.known(role).get(ERASURES, -1) and await purge(processor):
            await positions.store(role, {ERASURES: applied})


async def wait_for_fleet(positions: Positions, since: int, end: int) -> list[str]:
    """Return the stores that did not purge the erasures before `end` in time.

    A store that never reached `since`, an earlier erasure, was reported then, and is gone.
    """
    deadline = time.monotonic() + bounds.COMPACTION_SECONDS
    while True:
        await positions.refresh()
        stores = [role for role in positions.roles() if role.startswith(_STORE)]
        behind = [role for role in stores if since <= positions.known(role).get(ERASURES, -1) < end]
        if not behind or time.monotonic() > deadline:
            return [role.removeprefix(_STORE) for role in behind]
        await asyncio.sleep(_POLL_SECONDS)
