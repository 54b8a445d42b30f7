"""A person's verdict, on one action or on many."""

from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Annotated, Any, Literal

from pydantic import Field

from amends.app.arguments import Digest, Expected, Ids, MaxFailures, Wait, Who
from amends.app.queries import filters, scopes
from amends.app.queries.freshness import AsOf, freshen
from amends.app.review import review_queue as review_queue_views
from amends.app.review.verdict_plans import Obstacle, Text, VerdictPlan, obstacle_to
from amends.app.undo import confirmation
from amends.app.undo.completion import Progress, unwatched
from amends.app.undo.scratch import Scratch, open_scratch
from amends.app.undo.slices import Slices
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.errors import AmendsError, Misuse
from amends.domain.events.models import Id
from amends.domain.review import verdicts
from amends.domain.undo.compensation import Undone
from amends.domain.undo.decisions import QUEUED, Request, Verdict
from amends.domain.values.digests import check_unchanged
from amends.projections.queries import related_actions, undos
from amends.streams.log.protocol import batched

_OBSTACLES_NAMED = 5

Params = Annotated[dict[str, Any] | None, Field(description="For approve: laid over the action's.")]
Outcome = Annotated[Literal[Undone, "recorded"], Field(description="For done.")]
Seen = Annotated[
    int | None, Field(description="The item's, as it was seen. If it has moved on, 409.")
]


@dataclass(frozen=True)
class VerdictRequest:
    verdict: Verdict
    by: Who
    action_ids: Ids = ()
    selection: Selection = EVERYTHING
    expect: Expected = None  # Without it, a selection is a dry run.
    dry_run: bool = False
    note: str | None = None
    params: Params = None
    outcome: Outcome = "compensated"
    max_failures: MaxFailures = bounds.MAX_FAILURES
    wait: Wait = True
    seq: Seen = None
    digest: Digest = None

    @property
    def for_real(self) -> bool:
        return not self.dry_run and (bool(self.action_ids) or self.expect is not None)


class Judged(confirmation.Ended, filters.Warned):
    verdict: Verdict
    selection: dict[str, Any]
    open: int
    steps: dict[str, int]
    reasons: dict[str, dict[str, int]]
    despite: dict[str, int]  # The objections that an approval overrules.
    amounts: dict[str, str]
    partial_amounts: dict[str, str]
    texts: list[Text]  # The corrections that go out, up to LISTED_ACTIONS of them.
    text_count: int
    obstacles: list[Obstacle]  # In a dry run, what would stop it. Afterwards, where it lost.
    obstacle_count: int
    digest: str
    executed: bool
    as_of: AsOf


@filters.checked()
async def judge(ledger: Ledger, asked: VerdictRequest, progress: Progress = unwatched) -> Judged:
    """Give a verdict. On ids it counts at once. On a selection it is a dry run without `expect`."""
    _check(asked)
    may_run = asked.for_real and asked.wait and asked.verdict != "keep"
    worker = confirmation.own_worker(ledger) if may_run else None
    if asked.for_real:
        await ledger.pipeline.catch_up()
    as_of = await freshen(ledger)

    with open_scratch() as scratch:
        plan, request = await _plan(ledger, scratch, asked)
        answer = _describe(asked, plan, as_of)
        if not asked.for_real:
            return answer
        confirmation.check_count(
            asked.expect, plan.open, "open" if asked.verdict == "keep" else "waiting"
        )
        if answer["obstacles"]:
            raise AmendsError(f"{_refusal(answer)} Nothing was changed.")
        check_unchanged(asked.digest, plan.digest)

        members = chain(plan.members.values(), plan.duplicates.values())
        await confirmation.commit(
            ledger, request, members, asked.action_ids, asked.selection, plan.open
        )
        ended, answer["as_of"] = await confirmation.see_through(
            ledger, request, plan.open, worker, progress if may_run else None, plan.to_run
        )
    if "warning" in ended or answer["as_of"]["behind"]:
        unsure = "It is not known yet whether another verdict came before yours."
        ended["warning"] = f"{ended.get('warning', '')} {unsure}".lstrip()
    else:
        with confirmation.already_done("on the record"):
            lost = await _lost(ledger.urgently(), request, plan.open)
        answer["obstacles"], answer["obstacle_count"] = lost
    if answer["obstacle_count"] == plan.open:
        raise AmendsError(f"{_refusal(answer)} Yours came too late.")
    return {**answer, **ended, "executed": True}


async def judge_one(
    ledger: Ledger,
    action_id: Id,
    verdict: Verdict,
    by: Who,
    tenant_id: Id | None = None,
    note: str | None = None,
    params: Params = None,
    outcome: Outcome = "compensated",
    seq: Seen = None,
    digest: Digest = None,
    dry_run: bool = False,
    wait: Wait = True,
) -> Judged:
    """Give a verdict on one action. Of two at once one counts, and the other is told whose did."""
    where = Selection(tenant_id=(tenant_id,) if tenant_id else ())
    asked = VerdictRequest(verdict, by, [action_id], where, None, dry_run, note, params, outcome)
    return await judge(ledger, replace(asked, seq=seq, digest=digest, wait=wait))


def _check(asked: VerdictRequest) -> None:
    scopes.check_names_something(asked.action_ids, asked.selection, "settle")
    if asked.params and asked.verdict != "approve":
        raise Misuse("params: only approve takes them.")
    if asked.seq is not None and len(asked.action_ids) != 1:
        raise Misuse("seq: goes with one id.")


async def _plan(
    ledger: Ledger, scratch: Scratch, asked: VerdictRequest
) -> tuple[VerdictPlan, Request]:
    ids, params, verdict = asked.action_ids, asked.params or {}, asked.verdict
    states = () if verdict == "keep" else QUEUED
    subjects = await scopes.subjects(ledger, scratch, ids, asked.selection, states, params)
    if not subjects:
        raise AmendsError("None of the matching actions waits for a verdict. Nothing was changed.")
    request = confirmation.new_request(
        asked.by,
        asked.note,
        verdict=verdict,
        outcome=asked.outcome if verdict == "done" else None,
        max_failures=asked.max_failures,
    )
    bulk = len(set(ids)) != 1
    plan = VerdictPlan(ledger, scratch, subjects, request, named=bool(ids), seq=asked.seq)
    facts = (
        None
        if bulk
        else await related_actions.load(ledger.database, list(subjects), ledger.catalog)
    )
    # Within an incident, a person writes to someone a second time only by id, in their own words.
    looks_back = bulk or "message" not in params
    await plan.work_out(Slices(ledger, subjects, request.runs, facts), looks_back)
    if facts:  # Whatever the verdict, the digest is that of the item that was shown.
        [item] = await review_queue_views.items(ledger, list(subjects), *facts)
        plan.digest = item["digest"]
    # An undo stays in its incident. A bulk run of others is a new one, for its breaker.
    if request.runs and bulk and plan.needs_incident:
        request = confirmation.with_incident(request, None, asked.selection, bulk)
    return plan, request


def _describe(asked: VerdictRequest, plan: VerdictPlan, as_of: AsOf) -> Judged:
    return {
        "verdict": asked.verdict,
        "selection": asked.selection.given(),
        "open": plan.open,
        "steps": plan.steps(),
        "reasons": plan.reasons(),
        "despite": dict(plan.despite.most_common()),
        "amounts": plan.amounts.formatted(),
        "partial_amounts": plan.partial_amounts.formatted(),
        "texts": list(islice(plan.texts.values(), bounds.LISTED_ACTIONS)),
        "text_count": len(plan.texts),
        "obstacles": list(islice(plan.obstacles.values(), bounds.LISTED_ACTIONS)),
        "obstacle_count": len(plan.obstacles),
        "digest": plan.digest,
        "executed": False,
        "as_of": as_of,
    }


async def _lost(ledger: Ledger, request: Request, count: int) -> tuple[list[Obstacle], int]:
    keys, number = await undos.lost(ledger.database, request.id, count, bounds.LISTED_ACTIONS)
    obstacles = []
    for some in batched(keys):
        lost = await undos.load(ledger.database, some)
        obstacles += [obstacle_to(key, verdicts.standing(lost[key])) for key in some]
    return obstacles, number


def _refusal(answer: Judged) -> str:
    verb = {"done": "record an outcome for"}.get(answer["verdict"], answer["verdict"])
    first = answer["obstacles"][:_OBSTACLES_NAMED]
    named = [f"Cannot {verb} {each['action_id']!r}: {each['why']}." for each in first]
    more = answer["obstacle_count"] - len(named)
    return " ".join([*named, *[f"Nor {more:,} more."] * bool(more)])
