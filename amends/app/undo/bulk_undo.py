"""The `undo` use case: a dry run, which is carried out if the person gave the right count."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Annotated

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
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.errors import AmendsError
from amends.domain.undo.decisions import Request
from amends.domain.undo.plans import OrphanCounter, Plan, PlannedSlice
from amends.domain.values.digests import check_unchanged
from amends.projections.queries import related_actions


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


class UndoResult(confirmation.PlanAnswer):
    orphans: int
    params: dict[str, int]  # By param name, how many actions were given it.
    unused_params: int  # How many actions are under way or in review with other params.
    incident: str | None


@filters.check_spelling()
async def undo(
    ledger: Ledger, arguments: UndoRequest, progress: Progress = no_progress
) -> UndoResult:
    """Undo actions, by id or by selection. Without `expect` this is a dry run."""
    ids, selection, for_real = arguments.action_ids, arguments.selection, arguments.for_real
    scopes.require_ids_or_selection(ids, selection, "undo")
    worker = confirmation.make_local_worker(ledger) if for_real and arguments.wait else None
    if for_real:
        await ledger.pipeline.catch_up()  # Raises if workers are stuck: never undo on stale data.
    as_of = await try_catch_up(ledger)

    request = confirmation.new_request(
        arguments.by, arguments.note, review=arguments.review, max_failures=arguments.max_failures
    )
    is_bulk = len(set(ids)) != 1
    request = confirmation.with_incident(request, arguments.name, selection, is_bulk)
    with open_scratch() as scratch:
        counted, uncounted = scratch.new_map(), scratch.new_map()

        def store_members(planned: PlannedSlice) -> None:
            for store, members in ((counted, planned.open), (uncounted, planned.others)):
                for member in members if for_real else ():
                    store[member.key] = member

        plan, orphans = await make_plan(ledger, scratch, ids, selection, request, store_members)
        answer: UndoResult = {
            **confirmation.describe_plan(plan, selection, as_of),
            "orphans": orphans,
            "params": dict(plan.params),
            "unused_params": plan.unused_params,
            "incident": None,
        }
        if not for_real:
            return answer

        confirmation.check_count(arguments.expect, plan.open, "open")
        check_unchanged(arguments.digest, plan.digest)
        if example := plan.unused_example:
            raise AmendsError(
                f"The params of {plan.unused_params} actions, such as {example.action_id!r}, would "
                "not be used, because their undos are already under way or in review. Nothing was "
                "changed. Leave those actions out, or give the file to `amends review approve`."
            )
        if counted or uncounted:
            members = chain(counted.values(), uncounted.values())
            await confirmation.commit(ledger, request, members, ids, selection, plan.open)
            answer["incident"] = request.incident
    outcome, answer["as_of"] = await confirmation.await_outcome(
        ledger, request, plan.open, worker, progress if arguments.wait else None
    )
    return {**answer, **outcome, "executed": True}


async def make_plan(
    ledger: Ledger,
    scratch: Scratch,
    ids: ActionIds,
    selection: Selection,
    request: Request,
    on_slice: Callable[[PlannedSlice], None],
) -> tuple[Plan, int]:
    """Return what an undo would do, and how many actions it would orphan."""
    selected = await scopes.select_actions(ledger, scratch, ids, selection)
    plan = Plan(selected, bool(ids), request, ledger.policy, scratch.new_map)
    orphans = OrphanCounter(scratch.new_map)
    async for planned in SliceRunner(ledger, selected).map(plan.add):
        on_slice(planned)
        roots = orphans.roots(planned)
        below = await related_actions.descendants(ledger.database, roots, orphans.walked, selected)
        orphans.add(roots, *below, selected)
    return plan, orphans.count()
