"""The proposals that have yet to run, each with its countdown."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

from typing_extensions import TypedDict

from amends.app.freshness import AsOf, freshen
from amends.app.scoping import scope_of
from amends.app.wiring import Ledger
from amends.ledger import limits, runs
from amends.ledger.actions import Key
from amends.ledger.controls import Rules
from amends.ledger.decisions import Decision, Run, State
from amends.ledger.selection import Selection
from amends.projections import selecting, undos


class Countdown(TypedDict):
    runs_at: datetime | None  # The earliest. None for one that its agent is to run.
    seconds_left: float | None
    waits_for: str | None  # What else keeps it held.


class Proposal(Countdown):
    action_id: str
    tenant_id: str
    tool: str
    undo_state: State


class Proposals(TypedDict):
    proposals: list[Proposal]
    total: int
    as_of: AsOf


async def list_proposals(ledger: Ledger, selection: Selection, limit: int) -> Proposals:
    """Those that run first."""
    as_of = await freshen(ledger)
    scope, rules = await scope_of(ledger, selection), (await ledger.gate.switchboard.now()).rules
    found = await undos.with_runs(ledger.database)
    held: Collection[Key] = ()
    if found and "held" in (selection.status or ["held"]):
        scope = replace(scope, selection=selection.model_copy(update={"status": ("held",)}))
        held, _ = await selecting.oldest(ledger.database, scope, limits.SQL_ROWS)
    waiting = [(undo, undo.run) for key, undo in found.items() if undo.run and key in held]
    waiting.sort(key=lambda pair: (pair[1].due, pair[0].key))
    listed = [
        Proposal(
            action_id=undo.action_id,
            tenant_id=undo.tenant_id,
            tool=run.origin.tool,
            undo_state=undo.state,
            **countdown(undo, run, rules),
        )
        for undo, run in waiting[:limit]
    ]
    return {"proposals": listed, "total": len(waiting), "as_of": as_of}


def countdown(undo: Decision, run: Run, rules: Rules) -> Countdown:
    left = max(0, (run.due - datetime.now(UTC)).total_seconds())
    return Countdown(
        runs_at=None if run.by_agent else run.due,
        seconds_left=None if run.by_agent else round(left, 1),
        waits_for=runs.holdup(undo, run, rules),
    )
