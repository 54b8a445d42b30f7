"""The use cases for a person's verdict, on one action or on many."""

from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Annotated, Any, Literal

from pydantic import Field

from amends.app.arguments import ActionIds, Author, Digest, ExpectedCount, MaxFailures, Wait
from amends.app.queries import filters, scopes
from amends.app.queries.freshness import try_catch_up
from amends.app.review import review_queue
from amends.app.review.verdict_plans import Obstacle, Text, VerdictPlan, make_obstacle
from amends.app.review.waiting_undos import AffectedUndo
from amends.app.undo import confirmation
from amends.app.undo.completion import Progress, no_progress
from amends.app.undo.scratch import Scratch, open_scratch
from amends.app.undo.slices import SliceRunner
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.errors import AmendsError, Misuse
from amends.domain.events.models import Id
from amends.domain.review import verdicts
from amends.domain.review.waiting_undos import Waiting
from amends.domain.undo.compensation import Undone
from amends.domain.undo.decisions import QUEUED, Request, Verdict
from amends.domain.values.digests import check_unchanged
from amends.projections.queries import related_actions, undos
from amends.streams.log.protocol import batched

_MAX_OBSTACLES_IN_ERROR = 5

Params = Annotated[
    dict[str, Any] | None, Field(description="For `approve`: overrides the compensator's params.")
]
Outcome = Annotated[Literal[Undone, "recorded"], Field(description="For `done`: what happened.")]
Seq = Annotated[int | None, Field(description="The item's `seq`. If stale, the answer is 409.")]
ForWaiting = Annotated[
    Waiting | None,
    Field(
        description="What becomes of the undos that wait for these actions: `hold` sends them to "
        "review. By default they are held if the action stays in effect, and otherwise released."
    ),
]


@dataclass(frozen=True)
class VerdictRequest:
    verdict: Verdict
    by: Author
    action_ids: ActionIds = ()
    selection: Selection = EVERYTHING
    expect: ExpectedCount = None  # Without it, a verdict on a selection is a dry run.
    dry_run: bool = False
    note: str | None = None
    params: Params = None
    outcome: Outcome = "compensated"
    max_failures: MaxFailures = bounds.MAX_FAILURES
    wait: Wait = True
    seq: Seq = None
    digest: Digest = None
    waiting: ForWaiting = None

    @property
    def for_real(self) -> bool:
        return not self.dry_run and (bool(self.action_ids) or self.expect is not None)


class VerdictResult(confirmation.PlanAnswer):
    verdict: Verdict
    despite: dict[str, int]  # The objections that an approval overrules, with their counts.
    texts: list[Text]  # The corrections to be sent. `text_count` includes any that are not listed.
    text_count: int
    obstacles: list[Obstacle]  # Why it would be refused, or once given, where it came too late.
    obstacle_count: int
    waiting: list[AffectedUndo]  # Other undos, which wait for these actions.
    held_count: int  # These two include any that are not listed.
    released_count: int


@filters.check_spelling()
async def give_verdict(
    ledger: Ledger, arguments: VerdictRequest, progress: Progress = no_progress
) -> VerdictResult:
    """Give a verdict on ids or on a selection. A selection without `expect` is a dry run."""
    _validate(arguments)
    should_wait = arguments.for_real and arguments.wait and arguments.verdict != "keep"
    worker = confirmation.make_local_worker(ledger) if should_wait else None
    if arguments.for_real:
        await ledger.pipeline.catch_up()
    as_of = await try_catch_up(ledger)

    with open_scratch() as scratch:
        plan, request = await _make_plan(ledger, scratch, arguments)
        answer: VerdictResult = {
            "verdict": arguments.verdict,
            **confirmation.describe_plan(plan, arguments.selection, as_of),
            "despite": dict(plan.overruled.most_common()),
            "texts": list(islice(plan.texts.values(), bounds.LISTED_ACTIONS)),
            "text_count": len(plan.texts),
            "obstacles": list(islice(plan.obstacles.values(), bounds.LISTED_ACTIONS)),
            "obstacle_count": len(plan.obstacles),
            "waiting": plan.waiting.listed(),
            "held_count": plan.waiting.counts[True],
            "released_count": plan.waiting.counts[False],
        }
        if not arguments.for_real:
            if not plan.starts_undos:
                return answer
            return {**answer, **await confirmation.pauses_ahead(ledger, request, plan.incidents)}
        adjective = "open" if arguments.verdict == "keep" else "waiting"
        confirmation.check_count(arguments.expect, plan.open, adjective)
        if answer["obstacles"]:
            raise AmendsError(f"{_explain_obstacles(answer)} Nothing was changed.")
        check_unchanged(arguments.digest, plan.digest)

        await plan.waiting.hold_back(request)
        members = chain(plan.members.values(), plan.duplicates.values())
        await confirmation.commit(
            ledger, request, members, arguments.action_ids, arguments.selection, plan.open
        )
        outcome, answer["as_of"] = await confirmation.await_outcome(
            ledger, request, plan.open, worker, progress if should_wait else None, plan.proposals
        )
    if "warning" in outcome or answer["as_of"]["behind"]:
        caveat = "It is not known yet whether another verdict came before yours."
        outcome["warning"] = f"{outcome.get('warning', '')} {caveat}".lstrip()
    else:
        with confirmation.after_change("on the record"):
            lost_races = await _lost_races(ledger.with_priority(), request, plan.open)
        answer["obstacles"], answer["obstacle_count"] = lost_races
    if answer["obstacle_count"] == plan.open:
        held = " The undos that waited were still held back, unless they had started."
        late = "Your verdict came too late." + held * bool(answer["held_count"])
        raise AmendsError(f"{_explain_obstacles(answer)} {late}")
    return {**answer, **outcome, "executed": True}


async def give_verdict_on_action(
    ledger: Ledger,
    action_id: Id,
    verdict: Verdict,
    by: Author,
    tenant_id: Id | None = None,
    note: str | None = None,
    params: Params = None,
    outcome: Outcome = "compensated",
    seq: Seq = None,
    digest: Digest = None,
    dry_run: bool = False,
    wait: Wait = True,
    waiting: ForWaiting = None,
) -> VerdictResult:
    """Give a verdict on one action. If two verdicts race, the loser's error names the winner."""
    tenant = Selection(tenant_id=(tenant_id,) if tenant_id else ())
    request = VerdictRequest(verdict, by, [action_id], tenant, None, dry_run, note, params, outcome)
    request = replace(request, seq=seq, digest=digest, wait=wait, waiting=waiting)
    return await give_verdict(ledger, request)


def _validate(arguments: VerdictRequest) -> None:
    scopes.require_ids_or_selection(arguments.action_ids, arguments.selection, "settle")
    if arguments.params and arguments.verdict != "approve":
        raise Misuse("params: can be given only with approve.")
    if arguments.seq is not None and len(arguments.action_ids) != 1:
        raise Misuse("seq: can be given only with exactly one action id.")


async def _make_plan(
    ledger: Ledger, scratch: Scratch, arguments: VerdictRequest
) -> tuple[VerdictPlan, Request]:
    ids, params, verdict = arguments.action_ids, arguments.params or {}, arguments.verdict
    selection, states = arguments.selection, () if verdict == "keep" else QUEUED
    selected = await scopes.select_actions(ledger, scratch, ids, selection, states, params)
    if not selected:
        raise AmendsError("None of the matching actions waits for a verdict. Nothing was changed.")
    request = confirmation.new_request(
        arguments.by,
        arguments.note,
        verdict=verdict,
        outcome=arguments.outcome if verdict == "done" else None,
        max_failures=arguments.max_failures,
    )
    plan = VerdictPlan(
        ledger, scratch, selected, request, bool(ids), arguments.seq, arguments.waiting
    )
    is_bulk, preloaded = len(set(ids)) != 1, None
    if not is_bulk:
        preloaded = await related_actions.load(ledger.database, list(selected), ledger.catalog)
    # To correct a recipient twice in one incident, a person must give one id and their own text.
    skip_corrected = is_bulk or "message" not in params
    slices = SliceRunner(ledger, selected, request.may_call_provider, preloaded)
    await plan.build(slices, skip_corrected)
    if preloaded:  # For one action, every verdict uses the digest of the review item as shown.
        [item] = await review_queue.build_items(ledger, list(selected), *preloaded)
        plan.digest = item["digest"]
    # Undos keep their incident. The rest of a bulk verdict get one, so they have a circuit breaker.
    if request.may_call_provider and is_bulk and plan.needs_incident:
        request = confirmation.with_incident(request, plan, None, selection, is_bulk)
    return plan, request


async def _lost_races(ledger: Ledger, request: Request, count: int) -> tuple[list[Obstacle], int]:
    """List the first actions for which another decision beat this verdict, and count them all."""
    keys, total = await undos.overtaken_members(
        ledger.database, request.id, count, bounds.LISTED_ACTIONS
    )
    obstacles = []
    for batch in batched(keys):
        decisions = await undos.load(ledger.database, batch)
        obstacles += [make_obstacle(key, verdicts.describe_status(decisions[key])) for key in batch]
    return obstacles, total


def _explain_obstacles(answer: VerdictResult) -> str:
    verb = "record an outcome for" if answer["verdict"] == "done" else answer["verdict"]
    shown = answer["obstacles"][:_MAX_OBSTACLES_IN_ERROR]
    text = " ".join(f"Cannot {verb} {o['action_id']!r}: {o['why']}." for o in shown)
    more = answer["obstacle_count"] - len(shown)
    return f"{text} Cannot {verb} {more:,} more either." if more else text
