"""A person's undo: the dry run, and with the right count, the real one."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any

from pydantic import Field

from amends.app.arguments import Digest, Expected, Ids, MaxFailures, Wait, Who
from amends.app.queries import filters, scopes
from amends.app.queries.freshness import AsOf, freshen
from amends.app.undo import confirmation
from amends.app.undo.completion import Progress, unwatched
from amends.app.undo.scratch import Scratch, open_scratch
from amends.app.undo.slices import Slices
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.errors import AmendsError
from amends.domain.undo.decisions import Request
from amends.domain.undo.plans import Orphans, Plan, Planned
from amends.domain.values.digests import check_unchanged
from amends.projections.queries import related_actions


@dataclass(frozen=True)
class UndoRequest:
    by: Who
    action_ids: Ids = ()
    selection: Selection = EVERYTHING
    expect: Expected = None
    review: Annotated[bool, Field(description="Send them all to a person instead.")] = False
    wait: Wait = True
    name: Annotated[str | None, Field(description="Of the incident.")] = None
    max_failures: MaxFailures = bounds.MAX_FAILURES
    note: str | None = None
    digest: Digest = None

    @property
    def for_real(self) -> bool:
        return self.expect is not None


class Undone(confirmation.Ended, filters.Warned):
    selection: dict[str, Any]
    open: int
    steps: dict[str, int]
    reasons: dict[str, dict[str, int]]  # For each step that gives reasons, their counts.
    orphans: int
    amounts: dict[str, str]
    params: dict[str, int]  # How many actions have each.
    partial_amounts: dict[str, str]
    unused_params: int
    digest: str
    executed: bool
    incident: str | None
    as_of: AsOf


@filters.checked()
async def undo(ledger: Ledger, asked: UndoRequest, progress: Progress = unwatched) -> Undone:
    """Undo actions, by id or by selection. Without `expect` it is a dry run."""
    ids, selection, for_real = asked.action_ids, asked.selection, asked.for_real
    scopes.check_names_something(ids, selection, "undo")
    worker = confirmation.own_worker(ledger) if for_real and asked.wait else None
    if for_real:
        await ledger.pipeline.catch_up()  # Nothing is undone on a stale answer.
    as_of = await freshen(ledger)

    request = confirmation.new_request(
        asked.by, asked.note, review=asked.review, max_failures=asked.max_failures
    )
    request = confirmation.with_incident(request, asked.name, selection, bulk=len(set(ids)) != 1)
    with open_scratch() as scratch:
        members, others = scratch.new_map(), scratch.new_map()

        def keep_members(planned: Planned) -> None:
            for kept, found in ((members, planned.open), (others, planned.others)):
                for member in found if for_real else ():
                    kept[member.key] = member

        plan, orphans = await make_plan(ledger, scratch, ids, selection, request, keep_members)
        answer: Undone = {
            "selection": selection.given(),
            "open": plan.open,
            "steps": plan.steps(),
            "reasons": plan.reasons(),
            "orphans": orphans,
            "amounts": plan.amounts.formatted(),
            "params": dict(plan.params),
            "partial_amounts": plan.partial_amounts.formatted(),
            "unused_params": plan.unused_params,
            "digest": plan.digest,
            "executed": for_real,
            "incident": None,
            "as_of": as_of,
        }
        if not for_real:
            return answer

        confirmation.check_count(asked.expect, plan.open, "open")
        check_unchanged(asked.digest, plan.digest)
        if unused := plan.unused_example:
            raise AmendsError(
                f"The params of {plan.unused_params} actions, such as {unused.action_id!r}, would "
                "not be used: those are under way or with a person. Nothing was changed. Leave "
                "them out, or give the file to `amends review approve`."
            )
        if members or others:
            in_order = chain(members.values(), others.values())
            await confirmation.commit(ledger, request, in_order, ids, selection, plan.open)
            answer["incident"] = request.incident
    ended, answer["as_of"] = await confirmation.see_through(
        ledger, request, plan.open, worker, progress if asked.wait else None
    )
    return {**answer, **ended}


async def make_plan(
    ledger: Ledger,
    scratch: Scratch,
    ids: Ids,
    selection: Selection,
    request: Request,
    on_slice: Callable[[Planned], None],
) -> tuple[Plan, int]:
    """What an undo would do, and how many actions it would leave orphaned."""
    subjects = await scopes.subjects(ledger, scratch, ids, selection)
    plan = Plan(subjects, bool(ids), request, ledger.policy, scratch.new_map)
    orphans = Orphans(scratch.new_map)
    async for planned in Slices(ledger, subjects).map(plan.add):
        on_slice(planned)
        roots = orphans.roots(planned)
        below = await related_actions.descendants(ledger.database, roots, orphans.walked, subjects)
        orphans.add(roots, *below, subjects)
    return plan, orphans.count()
