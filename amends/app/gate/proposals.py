"""Lists the proposals that have not run yet, each with its countdown."""

from datetime import UTC, datetime
from typing import Any

from typing_extensions import TypedDict

from amends.app.arguments import Offset, PageSize
from amends.app.queries import filters
from amends.app.queries.freshness import try_catch_up
from amends.app.queries.rows import Paged, page_info
from amends.app.queries.scopes import scope_of
from amends.app.wiring import Ledger
from amends.domain.actions.selection import Selection
from amends.domain.gate.controls import GateRules
from amends.domain.proposals import runs
from amends.domain.undo.decisions import Decision, Run, State
from amends.projections.queries import actions, decided_actions


class Countdown(TypedDict):
    runs_at: datetime | None  # The earliest time. None if the agent, not amends, will run it.
    seconds_left: float | None
    waits_for: str | None  # What blocks the proposal, apart from its delay.


class Proposal(Countdown):
    action_id: str
    tenant_id: str
    tool: str
    args: Any
    undo_state: State
    seq: int
    can_be_withdrawn: bool


class Proposals(Paged, filters.WithWarnings):
    proposals: list[Proposal]


@filters.check_spelling("total")
async def list_proposals(
    ledger: Ledger, selection: Selection, limit: PageSize = 100, offset: Offset = 0
) -> Proposals:
    """List the proposed actions that have not run yet, soonest first."""
    as_of, database = await try_catch_up(ledger), ledger.database
    scope = await scope_of(ledger, selection)
    rules = (await ledger.gate.controls_log.current()).rules
    rows, total = await decided_actions.find_page(
        database, scope, ledger.catalog, None, "next to run", limit, offset
    )
    keys = [row.key for row in rows]
    proposed, undos = await actions.load_with_undos(database, keys)
    page = [
        Proposal(
            action_id=undo.action_id,
            tenant_id=undo.tenant_id,
            tool=run.origin.tool,
            args=proposed[undo.key].args,
            undo_state=undo.state,
            seq=undo.seq,
            can_be_withdrawn=runs.is_withdrawable(undo),
            **make_countdown(undo, run, rules),
        )
        for undo in (undos[key] for key in keys)
        if (run := undo.run)
    ]
    return {"proposals": page, "warnings": [], **page_info(offset, rows, total, as_of)}


def make_countdown(undo: Decision, run: Run, rules: GateRules) -> Countdown:
    left = max(0, (run.due - datetime.now(UTC)).total_seconds())
    return Countdown(
        runs_at=None if run.by_agent else run.due,
        seconds_left=None if run.by_agent else round(left, 1),
        waits_for=runs.describe_wait(undo, run, rules),
    )
