"""Resolves action ids, selections and incident names to the actions that they refer to.

Use cases find their actions through this module, so it enforces a token's tenant restriction.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from amends.app.queries import filters
from amends.app.undo.scratch import ActionSet, Scratch
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions import suggestions
from amends.domain.actions.action import Key
from amends.domain.actions.conditions import parse_condition
from amends.domain.actions.selection import IdListRow, Selection
from amends.domain.errors import AmendsError, Misuse, NotFound, quoted
from amends.domain.undo.decisions import State
from amends.domain.undo.entries import PlanSeal
from amends.domain.values.money import amount_in
from amends.projections.queries import actions, decided_actions, incidents, undos
from amends.projections.sql import id_lists, selections
from amends.projections.sql.selections import Scope
from amends.streams.log.protocol import batched

Edits = dict[Key, dict[str, Any]]  # For each action, the compensator params that a person gave.


async def resolve(ledger: Ledger, rows: Sequence[IdListRow], tenants: Sequence[str]) -> Edits:
    """Find the one action that each row names. A row without a tenant is sought in `tenants`."""
    edits: Edits = {}
    for batch in batched(rows):
        candidates, ids = defaultdict(list), {row.action_id for row in batch}
        for key in sorted(await actions.keys_with_ids(ledger.database, ids)):
            if ledger.requester.may_access(key.tenant_id):
                candidates[key.action_id].append(key)
        for action_id, tenant_id, params, _ in batch:
            within = [tenant_id] if tenant_id else tenants
            keys = [key for key in candidates[action_id] if not within or key.tenant_id in within]
            if not keys:
                where = f" in tenant {', '.join(map(quoted, within))}" if within else ""
                raise NotFound(f"No action has the id {action_id!r}{where}.")
            if len(keys) > 1:
                names = ", ".join(quoted(key.tenant_id) for key in keys[:5])
                raise AmendsError(
                    f"More than one tenant has an action {action_id!r} ({names}). "
                    "Say which, with --tenant or tenant_id."
                )
            if edits.setdefault(keys[0], params or {}) != (params or {}):
                raise AmendsError(f"{action_id!r} is listed twice, with different params.")
    return edits


async def load_visible_incidents(
    ledger: Ledger, names: Collection[str] | None = None
) -> dict[str, list[PlanSeal]]:
    """Return the plans of the named incidents, or of all incidents, oldest first.

    A tenant-restricted token sees only incidents that lie wholly within its tenants.
    """
    if names is not None and not names:
        return {}
    plans: dict[str, list[PlanSeal]] = {}
    for seal in await incidents.seals(ledger.database, names):
        plans.setdefault(seal.request.incident or "", []).append(seal)
    if not (plans and (tenants := ledger.requester.tenants)):
        return plans
    with_other_tenants = await incidents.with_other_tenants(ledger.database, plans, tenants)
    return {
        name: seals
        for name, seals in plans.items()
        if name not in with_other_tenants
        and all({*seal.selection.get("tenant_id", ())} <= {*tenants} for seal in seals)
    }


async def load_plan_seals(ledger: Ledger, incident: str) -> list[PlanSeal]:
    if seals := (await load_visible_incidents(ledger, [incident])).get(incident):
        return seals
    nearest = suggestions.nearest(incident, filter(None, await load_visible_incidents(ledger)))
    hint = f" The nearest is {nearest!r}." if nearest else ""
    raise NotFound(f"There is no incident {quoted(incident)}.{hint} See `amends incident list`.")


async def check_may_add_to(ledger: Ledger, incident: str) -> None:
    """Refuse the name of an incident that exists but that the asker may not see."""
    may_be_hidden = ledger.requester.tenants and await incidents.seals(ledger.database, [incident])
    if may_be_hidden and not await load_visible_incidents(ledger, [incident]):
        raise AmendsError(f"The name {incident!r} is taken. Nothing was changed.")


async def scope_of(ledger: Ledger, selection: Selection) -> Scope:
    """Restrict a selection to the asker's tenants. Refuse unknown incidents, fields and ids."""
    database, tenants = ledger.database, ledger.requester.tenants
    selection = selection.within(tenants)
    for name in selection.incident:
        await load_plan_seals(ledger, name)
    for root, *path in (parse_condition(text).path for text in selection.where):
        is_custom = root == "other" and path
        if is_custom and not await selections.has_custom_field(database, path[0], tenants):
            raise Misuse(f"where: no action has a field {quoted(path[0])}.")
    owners = {name: tool.owner for name, tool in ledger.catalog.tools.items() if tool.owner}
    if not selection.ids_from:
        return Scope(selection, owners, catalog=ledger.catalog)
    edits = await resolve(ledger, selection.ids_from.rows, selection.tenant_id)
    await _check_amount_column(ledger, selection.ids_from.rows, edits)
    id_list = await id_lists.store(database, edits)
    return Scope(selection, owners, id_list, edits, catalog=ledger.catalog)


def require_ids_or_selection(action_ids: Sequence[str], selection: Selection, verb: str) -> None:
    given = selection.as_json()
    if not (action_ids or given):
        raise Misuse(f"Say what to {verb}: action ids, or a filter such as --prompt-version.")
    if action_ids and given.keys() - {"tenant_id"}:
        raise Misuse("Give action ids or a selection, not both. Only --tenant goes with ids.")


async def select_actions(
    ledger: Ledger,
    scratch: Scratch,
    action_ids: Sequence[str],
    selection: Selection,
    states: Sequence[State] = (),
    params: Mapping[str, Any] = {},
) -> ActionSet:
    """Collect the named actions, or else the selection's actions in `states` (by default, open)."""
    database = ledger.database
    if action_ids:
        selected = scratch.new_action_set(shared_params=params)
        keys = await resolve(ledger, list(map(IdListRow, action_ids)), selection.tenant_id)
        async for row in undos.ids_of_keys(database, keys):
            selected.add([row])
        return selected
    scope, maximum = await scope_of(ledger, selection), bounds.PLAN_ACTIONS
    if states:
        sql, parameters = await decided_actions.select_sql(database, scope, ledger.catalog)
        sql += f" AND has({list(states)}, undo_state)"
    else:
        sql, parameters = await selections.select_sql(database, scope, ["*", "key"])
        sql += " AND open"
    if (total := await undos.count_rows(database, sql, parameters)) > maximum:
        raise AmendsError(
            f"{total:,} actions are open, and one request takes {maximum:,} at most. "
            "Nothing was changed. Narrow the selection."
        )
    if not total and not (await selections.oldest_page(database, scope, 0))[1]:
        warnings = await filters.check_selection(ledger, selection, has_matched=False)
        advice = warnings or ["`amends blast-radius --by prompt_version` shows what there is."]
        raise AmendsError(" ".join(["No action matches.", *advice[: filters.MAX_SUGGESTIONS]]))
    selected = scratch.new_action_set(scope.edits, params)
    async for rows in undos.ids_of_query(database, sql, parameters, total):
        selected.add(rows)
    return selected


async def _check_amount_column(ledger: Ledger, rows: Sequence[IdListRow], edits: Edits) -> None:
    """Refuse an `amount` that is not the action's, since it was probably meant as a param."""
    to_check = [row for row in rows if row.amount is not None and not row.params]
    ids, known = {row.action_id for row in to_check}, set()
    for keys in batched(key for key in edits if key.action_id in ids):
        for action in (await actions.load(ledger.database, keys)).values():
            known |= {(action.action_id, action.amount), (action.action_id, amount_in(action.args))}
    for row in to_check:
        amount = amount_in({"amount": row.amount})
        if amount is None or (row.action_id, amount) not in known:
            raise AmendsError(
                f"{row.action_id!r} is listed with the amount {quoted(row.amount)}, which is not "
                "the action's amount. To undo only that much, call the column params.amount."
            )
