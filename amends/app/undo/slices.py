"""Loads a request's actions one slice at a time, and passes each slice to the undo rules."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import TypeVar

from amends.app.undo.scratch import ActionSet
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.related import RelatedActions
from amends.domain.undo.decisions import Undos
from amends.domain.undo.plans import ParamsByKey
from amends.projections.queries import related_actions

T = TypeVar("T")
Loaded = tuple[RelatedActions, Undos]
Step = Callable[[ParamsByKey, RelatedActions, Undos], T]


@dataclass
class SliceRunner:
    ledger: Ledger
    selected: ActionSet
    with_corrections: bool = False  # Also load the opt-outs and corrections that approvals need.
    preloaded: Loaded | None = None  # If set, it covers all selected actions, and no query runs.

    def __post_init__(self) -> None:
        self._max_writes = bounds.LATER_WRITES  # How many later writes to load for each target.
        # The last slice loaded, so that a small request is loaded once for all of its passes.
        self._cached: tuple[list[Key], Loaded] | None = None

    async def map(self, step: Step[T]) -> AsyncIterator[T]:
        """Call `step` on each slice, newest first, and yield its results.

        If a rule needs more of a target's later writes than were loaded, it raises, and `step` is
        called again with more. So `step` must consult the rules before it changes any state.
        """
        slices = self.selected.slices()
        edits = next(slices, {})
        loading = asyncio.ensure_future(self._load(edits))
        try:
            while edits:
                loaded, next_edits = await loading, next(slices, {})
                # ClickHouse reads the next slice while the rules process this one.
                loading = asyncio.ensure_future(self._load(next_edits))
                yield await self._apply(step, edits, loaded)
                edits = next_edits
        finally:
            loading.cancel()
            await asyncio.gather(loading, return_exceptions=True)

    async def run(self, step: Step[None]) -> None:
        async for _ in self.map(step):
            pass

    async def _apply(self, step: Step[T], edits: ParamsByKey, loaded: Loaded) -> T:
        while True:
            running = asyncio.ensure_future(asyncio.to_thread(step, edits, *loaded))
            try:
                return await asyncio.shield(running)
            except related_actions.MoreWritesNeeded:
                self._max_writes, self._cached = 8 * self._max_writes, None
                loaded = await self._load(edits)
            finally:  # The scratch database must not be closed while the thread is using it.
                await asyncio.wait([running])

    async def _load(self, edits: ParamsByKey) -> Loaded:
        database, catalog, keys = self.ledger.database, self.ledger.catalog, list(edits)
        if self.preloaded or not keys:
            return self.preloaded or (RelatedActions(()), Undos())
        if self._cached and self._cached[0] == keys:
            return self._cached[1]
        loaded = await related_actions.load_for_rulings(database, keys, catalog, self._max_writes)
        if self.with_corrections:
            await related_actions.add_corrections(database, keys, catalog, *loaded)
        self._cached = keys, loaded
        return loaded
