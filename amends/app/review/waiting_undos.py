"""Finds the undos that wait for a verdict's actions, and holds them back."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from typing_extensions import TypedDict

from amends.app.undo import confirmation
from amends.app.undo.scratch import DiskMap, Scratch, open_scratch
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.selection import EVERYTHING
from amends.domain.review.waiting_undos import find_waiting, may_be_awaited
from amends.domain.undo.decisions import Request, Undos
from amends.domain.undo.entries import Member, Terms
from amends.projections.queries import related_actions
from amends.streams.log.protocol import batched


class WaitingUndo(TypedDict):
    action_id: str
    tenant_id: str
    tool: str
    subject: str | None
    external_ref: str | None
    waits_for: str  # An action of the verdict, or another undo that waits.


class AffectedUndo(WaitingUndo):
    held: bool  # The verdict sends it to review. Otherwise it runs once nothing else blocks it.


class _Found(NamedTuple):
    shown: WaitingUndo
    held: bool
    member: Member


class WaitingUndos:
    def __init__(
        self, ledger: Ledger, scratch: Scratch, has_verdict: Callable[[Key], bool]
    ) -> None:
        self._ledger, self._has_verdict = ledger, has_verdict
        self._found: DiskMap[_Found] = scratch.new_map()
        self.counts = Counter[bool]()  # By whether they are held back.

    async def add(self, awaited: Collection[Key], held: bool) -> None:
        """Add the undos that wait for these actions, and then those that wait for them."""
        frontiers = [list(awaited)]
        while frontiers:
            frontiers += batched(await self._add_near(frontiers.pop(), held))

    def nearest(self) -> Iterable[_Found]:
        return reversed(deque(self._found.values(), maxlen=bounds.LISTED_ACTIONS))

    def listed(self) -> list[AffectedUndo]:
        return [{**found.shown, "held": found.held} for found in self.nearest()]

    async def hold_back(self, verdict: Request) -> None:
        """Append a plan that sends the held undos to review. Call this before the verdict's own.

        Plans apply in order, and an undo that is held back still blocks those behind it. So none
        of them is free to start in between.
        """
        if count := self.counts[True]:
            request = confirmation.new_request(verdict.by or "", verdict.note, review=True)
            members = (found.member for found in self._found.values() if found.held)
            await confirmation.commit(self._ledger, request, members, (), EVERYTHING, count)

    async def _add_near(self, awaited: list[Key], held: bool) -> list[Key]:
        database, catalog = self._ledger.database, self._ledger.catalog
        near = await related_actions.requested_near(database, awaited)
        candidates = [key for key in near if not (key in self._found or self._has_verdict(key))]
        if not candidates:
            return []
        related, undos = await related_actions.load_for_rulings(database, candidates, catalog)
        waiting = dict(find_waiting(awaited, candidates, related, undos))
        for key, other in waiting.items():
            action, undo = related.actions[key], undos[key]
            shown = WaitingUndo(
                action_id=key.action_id,
                tenant_id=key.tenant_id,
                tool=action.tool,
                subject=action.subject,
                external_ref=action.external_ref,
                waits_for=other.action_id,
            )
            terms = Terms(held_for=other.action_id, request_id=undo.request and undo.request.id)
            self._found[key] = _Found(shown, held, Member.of(undo, terms))
        self.counts[held] += len(waiting)
        return list(waiting)


async def waiting_for(
    ledger: Ledger, key: Key, related: RelatedActions, undos: Undos
) -> list[WaitingUndo]:
    """List the undos that a verdict on one action, which covers its duplicates, would affect."""
    action = related.actions.get(key)
    effect = {each.key: each for each in related.with_same_ref(action)} if action else {}
    if not (awaited := [k for k, each in effect.items() if may_be_awaited(each, undos[k])]):
        return []
    with open_scratch() as scratch:
        waiting = WaitingUndos(ledger, scratch, effect.__contains__)
        await waiting.add(awaited, held=False)
        return [found.shown for found in waiting.nearest()]
