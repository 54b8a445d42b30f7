"""The second half of a drill, after the user agrees: the undo, with real provider calls."""

from dataclasses import replace

from typing_extensions import TypedDict

from amends.app.drill.deploys import DRILL, GOOD_VERSION
from amends.app.drill.preparation import DrillPlan, StagedDrill, refuse_live_keys, timed
from amends.app.gate import freezes
from amends.app.incidents import lifecycle
from amends.app.queries import many_actions, scopes
from amends.app.review import review_queue
from amends.app.undo import bulk_undo
from amends.app.undo.completion import Progress, no_progress, wait_for_undos
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import Selection
from amends.domain.undo.decisions import State
from amends.projections.queries import undos


class UndoOutcome(TypedDict):
    tool: str
    undo_state: State
    reason: str | None
    actions: int
    detail: str | None  # The detail of the earliest of these actions.


class DrillResult(DrillPlan):
    ok: bool
    states: dict[str, int]
    endings: list[UndoOutcome]
    failed: int  # Includes the undos whose outcome is unknown.
    for_review: int
    freeze_held: bool
    good_left_alone: bool


async def drill(
    ledger: Ledger, staged: StagedDrill, progress: Progress = no_progress
) -> DrillResult:
    """Run the drill on the staged ledger. Nothing is approved, so no correction is sent."""
    ledger, count = replace(ledger, catalog=staged.catalog), staged.plan["actions"]
    steps, worker = list(staged.plan["steps"]), ledger.worker()
    refuse_live_keys()  # Again, because a module that was just imported may have set a key.

    # The circuit breaker is set never to trip, so that one broken compensator hides no other.
    request = bulk_undo.UndoRequest(
        DRILL, selection=staged.selection, expect=count, name=DRILL, max_failures=count + 1
    )
    with timed("confirm", steps):
        await bulk_undo.undo(ledger, request)
    plans = [seal.plan_id for seal in await scopes.load_plan_seals(ledger, DRILL)]
    freeze_held = not any(
        row.attempted for row in await undos.outcomes_by_tool(ledger.database, plans)
    )
    with timed("unfreeze", steps):
        await freezes.freeze_undos(ledger, False, DRILL, None)
    with timed("undo", steps):
        await wait_for_undos(ledger, worker, plans, count, progress)
    with timed("review", steps):
        queue = await review_queue.list_reviews(ledger, Selection(), bounds.LISTED_ACTIONS)
    with timed("verify", steps):
        states = (await lifecycle.show(ledger, DRILL))["states"]
        untouched = Selection(prompt_version=(GOOD_VERSION,), undo_state=("none",))
        good = await many_actions.blast_radius(ledger, untouched, ["tool"])

    endings = await undos.outcomes_by_tool(ledger.database, plans)
    failed = states.get("failed", 0) + states.get("unknown", 0)
    good_left_alone = good["actions"] == staged.plan["good_actions"]
    return {
        **staged.plan,
        "executed": True,
        "steps": steps,
        "ok": not failed and freeze_held and good_left_alone,
        "states": states,
        "endings": [
            UndoOutcome(tool=tool, undo_state=state, reason=reason, actions=number, detail=detail)
            for tool, state, reason, number, detail, _ in endings
        ],
        "failed": failed,
        "for_review": queue["total"],
        "freeze_held": freeze_held,
        "good_left_alone": good_left_alone,
    }
