"""Takes the actions of a request through the rules, a few thousand at a time."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from amends.app.undo.scratch import Subjects
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.related import RelatedActions
from amends.domain.undo.decisions import Undos
from amends.domain.undo.plans import Edits
from amends.projections.queries import related_actions

T = TypeVar("T")
Facts = tuple[RelatedActions, Undos]
Step = Callable[[Edits, RelatedActions, Undos], T]


class Slices:
    """`may_approve` says that the rules will ask about corrections. `known` are facts about all of
    the subjects that have been loaded already."""

    def __init__(
        self,
        ledger: Ledger,
        subjects: Subjects,
        may_approve: bool = False,
        known: Facts | None = None,
    ) -> None:
        self._ledger, self._subjects, self._may_approve = ledger, subjects, may_approve
        self._known, self._later = known, bounds.LATER_WRITES
        # The last slice, so that a small request is loaded once however many passes it takes.
        self._last: tuple[list[Key], Facts] | None = None

    async def map(self, step: Step[T]) -> AsyncIterator[T]:
        """One pass, newest first. If a rule raises CutShort in `step`, that slice is given again
        with more of its targets' writes, so a step must ask the rules before it notes anything."""
        slices = self._subjects.slices()
        edits = next(slices, {})
        loading = asyncio.ensure_future(self._load(edits))
        try:
            while edits:
                facts, following = await loading, next(slices, {})
                # ClickHouse reads the next slice while the rules go through this one.
                loading = asyncio.ensure_future(self._load(following))
                yield await self._apply(step, edits, facts)
                edits = following
        finally:
            loading.cancel()
            await asyncio.gather(loading, return_exceptions=True)

    async def run(self, step: Step[None]) -> None:
        async for _ in self.map(step):
            pass

    async def _apply(self, step: Step[T], edits: Edits, facts: Facts) -> T:
        while True:
            running = asyncio.ensure_future(asyncio.to_thread(step, edits, *facts))
            try:
                return await asyncio.shield(running)
            except related_actions.CutShort:
                self._later, self._last = 8 * self._later, None
                facts = await self._load(edits)
            finally:  # The scratch database must not be closed while the thread is using it.
                await asyncio.wait([running])

    async def _load(self, edits: Edits) -> Facts:
        database, catalog, keys = self._ledger.database, self._ledger.catalog, list(edits)
        if self._known or not keys:
            return self._known or (RelatedActions(()), Undos())
        if self._last and self._last[0] == keys:
            return self._last[1]
        facts = await related_actions.load_for_rulings(database, keys, catalog, self._later)
        if self._may_approve:
            await related_actions.add_corrections(database, keys, catalog, *facts)
        self._last = keys, facts
        return facts
