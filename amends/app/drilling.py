"""A drill once it is agreed to: the rest of the runbook, with real calls."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from typing_extensions import TypedDict

from amends.app import asking, freezing, incidents, reviews, undoing
from amends.app.staging import DrillPlan, Staged, refuse_live_keys, timed
from amends.app.waiting import Progress, unwatched, wait_for
from amends.app.wiring import Ledger
from amends.ledger import limits
from amends.ledger.actions import Key
from amends.ledger.decisions import Decision, State, Undos
from amends.ledger.deploys import DRILL, GOOD
from amends.ledger.selection import Selection
from amends.projections import undos


class Ending(TypedDict):
    tool: str
    undo_state: State
    reason: str | None
    actions: int
    detail: str | None  # Of the first of them.


class Drilled(DrillPlan):
    ok: bool
    states: dict[str, int]
    endings: list[Ending]
    failed: int  # Or in doubt.
    for_review: int
    freeze_held: bool
    good_left_alone: bool


async def drill(ledger: Ledger, staged: Staged, progress: Progress = unwatched) -> Drilled:
    """`ledger` is the one that was staged. Nothing is approved, so no correction is sent."""
    ledger, keys = replace(ledger, catalog=staged.catalog), list(staged.tools)
    steps, worker = list(staged.plan["steps"]), ledger.worker()
    refuse_live_keys()  # Again, since a module that has just been imported may have loaded one.

    # The breaker is out of reach, so that one broken compensator hides no other.
    asked = undoing.UndoRequest(
        DRILL, selection=staged.selection, expect=len(keys), name=DRILL, max_failures=len(keys) + 1
    )
    with timed("confirm", steps):
        await undoing.undo(ledger, asked)
    while_frozen = await undos.load(ledger.database, keys)
    with timed("unfreeze", steps):
        await freezing.freeze_undos(ledger, False, DRILL, None)
    with timed("undo", steps):
        await wait_for(ledger, worker, keys, progress)
    with timed("review", steps):
        queue = await reviews.list_reviews(ledger, Selection(), limits.LISTED_ACTIONS)
    with timed("verify", steps):
        states = (await incidents.show(ledger, DRILL))["states"]
        untouched = Selection(prompt_version=(GOOD,), undo_state=("none",))
        good = await asking.blast_radius(ledger, untouched, ["tool"])

    failed = states.get("failed", 0) + states.get("unknown", 0)
    freeze_held = not any(while_frozen[key].attempt for key in keys)
    good_left_alone = good["actions"] == staged.plan["good_actions"]
    return {
        **staged.plan,
        "executed": True,
        "steps": steps,
        "ok": not failed and freeze_held and good_left_alone,
        "states": states,
        "endings": _endings(staged.tools, await undos.load(ledger.database, keys)),
        "failed": failed,
        "for_review": queue["total"],
        "freeze_held": freeze_held,
        "good_left_alone": good_left_alone,
    }


def _endings(tools: Mapping[Key, str], standing: Undos) -> list[Ending]:
    alike: defaultdict[tuple[str, State, str | None], list[Decision]] = defaultdict(list)
    for key, tool in tools.items():
        alike[tool, standing[key].state, standing[key].reason].append(standing[key])
    endings = (
        Ending(tool=tool, undo_state=state, reason=reason, actions=len(them), detail=them[0].detail)
        for (tool, state, reason), them in alike.items()
    )
    return sorted(endings, key=lambda ending: (ending["tool"], -ending["actions"]))
