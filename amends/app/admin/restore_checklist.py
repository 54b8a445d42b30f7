"""Lists what a person has to check after a restore, before undos and proposals resume."""

from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import UTC, datetime

from typing_extensions import TypedDict

from amends.app.queries.scopes import scope_of
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import EVERYTHING
from amends.domain.catalog.shared_catalog import catalog_in_force
from amends.domain.roles import STREAM_ROLES
from amends.domain.undo.decisions import PENDING, State
from amends.projections.queries import decided_actions


class ActionToCheck(TypedDict):
    action_id: str
    tenant_id: str
    tool: str | None
    undo_state: State


class Checklist(TypedDict):
    undos: list[ActionToCheck]  # Pending or unknown. Each may have been done since the export.
    undos_total: int
    proposals: list[ActionToCheck]  # Not yet run. Each may have run since the export.
    proposals_total: int
    tokens: list[str]  # The names of the valid tokens. Each may have been revoked since the export.
    lift_with: list[str]


async def checklist(ledger: Ledger) -> Checklist:
    """Project the log here, since no worker runs yet, and make the list. No provider is called."""
    await ledger.gate.controls_log.verify()
    controls = await ledger.gate.controls_log.current()
    catalog, pipeline = catalog_in_force(ledger.catalog, controls.catalog), ledger.pipeline
    async with AsyncExitStack() as stack:
        if not catalog.tools:
            # Rows and decisions made without the catalog would be wrong, so use a scratch database.
            pipeline = await stack.enter_async_context(pipeline.draft("audit", STREAM_ROLES))
        database, pipeline.own_roles = pipeline.database, STREAM_ROLES
        pipeline.use_catalog(catalog)
        await pipeline.catch_up()
        scope = await scope_of(replace(ledger, database=database, pipeline=pipeline), EVERYTHING)
        undos, undos_total = await decided_actions.find_page(
            database, scope, catalog, (*PENDING, "unknown"), limit=bounds.LISTED_ACTIONS
        )
        proposals, proposals_total = await decided_actions.find_page(
            database, scope, catalog, None, "next to run", bounds.LISTED_ACTIONS
        )
    return {
        "undos": list(map(_to_check, undos)),
        "undos_total": undos_total,
        "proposals": list(map(_to_check, proposals)),
        "proposals_total": proposals_total,
        "tokens": [entry.holder.name for entry in controls.keyring.valid(datetime.now(UTC))],
        "lift_with": ["amends unfreeze --undo", "amends unfreeze --executor"],
    }


def _to_check(row: decided_actions.Row) -> ActionToCheck:
    return ActionToCheck(
        action_id=row.action_id, tenant_id=row.tenant_id, tool=row.tool, undo_state=row.undo_state
    )
