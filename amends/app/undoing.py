"""A person's undo: the dry run, the count check, and the wait for its outcome."""

import secrets
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NotRequired, TypedDict

from amends.app.freshness import AsOf, freshen
from amends.app.showing import resolve
from amends.app.waiting import Progress, wait_for
from amends.app.wiring import Ledger
from amends.ledger import limits
from amends.ledger.actions import Key
from amends.ledger.decisions import CLOSED, PlanSeal, Request, chunks, encode_entry
from amends.ledger.errors import AmendsError, Misuse, Unavailable
from amends.ledger.places import Topic
from amends.ledger.plans import Plan, plan
from amends.ledger.roles import Role
from amends.ledger.selection import Selection
from amends.projections import actions, selecting, undos
from amends.streams.log import batched


@dataclass(frozen=True)
class UndoRequest:
    by: str
    action_ids: Sequence[str] = ()
    selection: Selection = field(default_factory=Selection)
    expect: int | None = None  # Without it, a dry run.
    review: bool = False
    wait: bool = True


class Undone(TypedDict):
    selection: dict[str, Any]
    open: int
    steps: dict[str, int]
    reasons: dict[str, dict[str, int]]  # For each step that gives reasons, their counts.
    orphans: int
    amounts: dict[str, str]
    executed: bool
    states: NotRequired[dict[str, int]]
    still_open: NotRequired[int]
    warning: NotRequired[str]
    as_of: AsOf


async def undo(
    ledger: Ledger, asked: UndoRequest, progress: Progress = lambda settled, total: None
) -> Undone:
    filters = asked.selection.given()
    if not (asked.action_ids or filters):
        raise Misuse("Say what to undo: action ids, or a filter such as --prompt-version.")
    if asked.action_ids and filters.keys() - {"tenant_id"}:
        raise Misuse("Give action ids or a selection, not both. Only --tenant goes with ids.")
    runs_here = asked.expect is not None and asked.wait and Role.COMPENSATOR in ledger.pipeline.own
    worker = ledger.worker() if runs_here else None

    if asked.expect is not None:
        await ledger.pipeline.catch_up()  # Nothing is undone on a stale answer.
    as_of = await freshen(ledger)
    request = Request(
        id=secrets.token_hex(8), at=datetime.now(UTC), by=asked.by, person=True, review=asked.review
    )
    keys = await _subjects(ledger, asked)
    scene = await actions.scene_of(ledger.database, keys)
    states = await undos.load(ledger.database, {*keys, *scene.actions})
    planned = plan(keys, bool(asked.action_ids), request, scene, states, ledger.policy)
    answer = _describe(planned, filters, as_of)
    if asked.expect is None:
        return answer
    if asked.expect != len(planned.open):
        raise AmendsError(
            f"{len(planned.open)} actions are open, not {asked.expect}. Nothing was changed. "
            "Run it without --expect to see them."
        )

    selected = filters | ({"action_ids": asked.action_ids[:100]} if asked.action_ids else {})
    seal = PlanSeal(plan_id=request.id, request=request, selection=selected, expected=asked.expect)
    await _commit(ledger, planned, seal)

    answer["executed"] = True
    ended: Counter[str] = Counter(requested=len(planned.open))
    try:
        if asked.wait:
            await wait_for(ledger, worker, planned.open, progress)
        answer["as_of"] = await freshen(ledger)
        ended = await _states(ledger, planned)
    except Unavailable as error:
        # The plan is in the log, so this is no failure that changed nothing.
        answer["warning"] = f"{error} The undo stands, and a worker will finish it."
        with suppress(Unavailable):
            ended = await _states(ledger, planned)
    answer["states"] = dict((+ended).most_common())
    answer["still_open"] = sum(count for state, count in ended.items() if state not in CLOSED)
    return answer


async def _states(ledger: Ledger, planned: Plan) -> Counter[str]:
    journal = await ledger.pipeline.journal()
    await journal.load(planned.open)
    await journal.follow()
    not_yet_taken_up = {(undo.key, undo.seq) for undo in planned.members}
    undos = (journal.undos[key] for key in planned.open)
    return Counter("requested" if (u.key, u.seq) in not_yet_taken_up else u.state for u in undos)


async def _subjects(ledger: Ledger, asked: UndoRequest) -> list[Key]:
    if asked.action_ids:
        return await resolve(ledger, asked.action_ids, asked.selection.tenant_id)
    database, most = ledger.database, limits.PLAN_ACTIONS
    keys, total = await selecting.oldest(database, asked.selection, most, only_open=True)
    if total > most:
        raise AmendsError(
            f"{total} actions are open, and one undo takes {most}. Narrow the window."
        )
    if not total and not (await selecting.oldest(database, asked.selection, 0))[1]:
        raise AmendsError(
            "No action matches. `amends blast-radius --by prompt_version` shows what there is."
        )
    return list(keys)


def _describe(planned: Plan, filters: dict[str, Any], as_of: AsOf) -> Undone:
    reasons: dict[str, dict[str, int]] = {}
    counted = Counter((r.step, r.reason) for r in planned.rulings.values())
    for (step, reason), count in counted.most_common():
        if reason:
            reasons.setdefault(step, {})[reason] = count
    return {
        "selection": filters,
        "open": len(planned.open),
        "steps": planned.steps(),
        "reasons": reasons,
        "orphans": planned.orphans,
        "amounts": planned.amounts,
        "executed": False,
        "as_of": as_of,
    }


async def _commit(ledger: Ledger, planned: Plan, seal: PlanSeal) -> None:
    """The seal goes last, so a command that is killed leaves all of its plan or none."""
    if not planned.members:
        return
    for values in batched(map(encode_entry, chunks(seal.plan_id, planned.members))):
        await ledger.log.append(Topic.DECISIONS, values)
    await ledger.log.append(Topic.DECISIONS, [encode_entry(seal)])
