"""The `undo` use case: a dry run, which is carried out if the person gave the right count."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, NamedTuple
from weakref import WeakValueDictionary

from pydantic import Field

from amends.app.arguments import ActionIds, Author, Digest, ExpectedCount, MaxFailures, Wait
from amends.app.queries import filters, scopes
from amends.app.queries.freshness import try_catch_up
from amends.app.undo import confirmation
from amends.app.undo.completion import Progress, no_progress
from amends.app.undo.scratch import Scratch, open_scratch
from amends.app.undo.slices import SliceRunner
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.errors import AmendsError
from amends.domain.undo.decisions import Request, Undos
from amends.domain.undo.plans import OrphanCounter, ParamsByKey, Plan, PlannedSlice
from amends.domain.values.digests import check_unchanged
from amends.projections.queries import incidents, related_actions

# Confirmations of one count take turns, so that the second of two people who confirm the same plan
# at once sees the first one's incident. Other undos do not wait for a large plan.
_turns = WeakValueDictionary[int | None, asyncio.Lock]()


@dataclass(frozen=True)
class UndoRequest:
    by: Author
    action_ids: ActionIds = ()
    selection: Selection = EVERYTHING
    expect: ExpectedCount = None
    review: Annotated[bool, Field(description="Send the actions to review instead.")] = False
    wait: Wait = True
    name: Annotated[str | None, Field(description="The incident to create or add to.")] = None
    max_failures: MaxFailures = bounds.MAX_FAILURES
    note: str | None = None
    digest: Digest = None

    @property
    def for_real(self) -> bool:
        return self.expect is not None

    @property
    def is_bulk(self) -> bool:
        return len(set(self.action_ids)) != 1


class UndoResult(confirmation.PlanAnswer):
    orphans: int
    params: dict[str, int]  # By param name, how many actions were given it.
    unused_params: int  # How many actions are under way or in review with other params.
    already_in: dict[str, int]  # By incident, how many of the open actions it is dealing with.
    adds_nothing: bool  # That is all of them, so no new incident begins.
    incident: str | None


class WorkedOut(NamedTuple):
    plan: Plan
    orphans: int
    unchanged: Counter[tuple[str, ...]]  # The open actions that it leaves, by their incidents.


@filters.check_spelling()
async def undo(
    ledger: Ledger, arguments: UndoRequest, progress: Progress = no_progress
) -> UndoResult:
    """Undo actions, by id or by selection. Without `expect` this is a dry run."""
    scopes.require_ids_or_selection(arguments.action_ids, arguments.selection, "undo")
    if not arguments.for_real:
        answer, _ = await _plan_and_commit(ledger, arguments)
        return answer
    worker = confirmation.make_local_worker(ledger) if arguments.wait else None
    turn = _turns.setdefault(arguments.expect, asyncio.Lock())
    async with turn if arguments.is_bulk else nullcontext():
        await ledger.pipeline.catch_up()  # Raises if workers are stuck: never undo on stale data.
        answer, request = await _plan_and_commit(ledger, arguments)
    outcome, answer["as_of"] = await confirmation.await_outcome(
        ledger, request, answer["open"], worker, progress if arguments.wait else None
    )
    return {**answer, **outcome, "executed": True}


async def _plan_and_commit(ledger: Ledger, arguments: UndoRequest) -> tuple[UndoResult, Request]:
    ids, selection, for_real = arguments.action_ids, arguments.selection, arguments.for_real
    as_of = await try_catch_up(ledger)
    request = confirmation.new_request(
        arguments.by, arguments.note, review=arguments.review, max_failures=arguments.max_failures
    )
    with open_scratch() as scratch:
        counted, uncounted = scratch.new_map(), scratch.new_map()

        def store_members(planned: PlannedSlice) -> None:
            for store, members in ((counted, planned.open), (uncounted, planned.others)):
                for member in members if for_real else ():
                    store[member.key] = member

        plan, orphans, unchanged = await make_plan(
            ledger, scratch, ids, selection, request, store_members
        )
        request = confirmation.with_incident(
            request, plan, arguments.name, selection, arguments.is_bulk
        )
        already_in, taken = await _count_by_incident(ledger, unchanged)
        answer: UndoResult = {
            **confirmation.describe_plan(plan, selection, as_of),
            "orphans": orphans,
            "params": dict(plan.params),
            "unused_params": plan.unused_params,
            "already_in": already_in,
            "adds_nothing": 0 < taken == plan.open,
            "incident": None,
        }
        if not for_real:
            pauses = await confirmation.pauses_ahead(ledger, request, already_in)
            return {**answer, **pauses}, request

        confirmation.check_count(arguments.expect, plan.open, "open")
        check_unchanged(arguments.digest, plan.digest)
        if example := plan.unused_example:
            raise AmendsError(
                f"The params of {plan.unused_params} actions, such as {example.action_id!r}, would "
                "not be used, because their undos are already under way or in review. Nothing was "
                "changed. Leave those actions out, or give the file to `amends review approve`."
            )
        if counted or uncounted:
            answer["incident"] = name = request.incident
            is_repeat = answer["adds_nothing"] and not uncounted
            if name and is_repeat and not await incidents.seals(ledger.database, [name]):
                # The plan is still appended, so that the command can finish the earlier undos.
                request, answer["incident"] = request.replace(incident=None), next(iter(already_in))
            members = chain(counted.values(), uncounted.values())
            await confirmation.commit(ledger, request, members, ids, selection, plan.open)
    return answer, request


async def make_plan(
    ledger: Ledger,
    scratch: Scratch,
    ids: ActionIds,
    selection: Selection,
    request: Request,
    on_slice: Callable[[PlannedSlice], None],
) -> WorkedOut:
    selected = await scopes.select_actions(ledger, scratch, ids, selection)
    plan = Plan(selected, bool(ids), request, ledger.policy, scratch.new_map)
    orphans, unchanged = OrphanCounter(scratch.new_map), Counter[tuple[str, ...]]()

    def add(edits: ParamsByKey, related: RelatedActions, undos: Undos) -> PlannedSlice:
        planned = plan.add(edits, related, undos)
        keys = (member.key for member in planned.open)
        unchanged.update(undos[key].incidents for key in keys if key not in planned.rulings)
        return planned

    async for planned in SliceRunner(ledger, selected).map(add):
        on_slice(planned)
        roots = orphans.roots(planned)
        below = await related_actions.descendants(ledger.database, roots, orphans.walked, selected)
        orphans.add(roots, *below, selected)
    return WorkedOut(plan, orphans.count(), unchanged)


async def _count_by_incident(
    ledger: Ledger, actions: Counter[tuple[str, ...]]
) -> tuple[dict[str, int], int]:
    """Count the actions in each incident that the asker may see, and those in any of them."""
    names = set(chain.from_iterable(actions))
    visible = await scopes.load_visible_incidents(ledger, names)
    each = Counter({name: sum(n for of, n in actions.items() if name in of) for name in visible})
    return dict(each.most_common()), sum(n for of, n in actions.items() if visible.keys() & of)
