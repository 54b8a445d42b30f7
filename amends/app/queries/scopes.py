"""From ids and selections to the actions that they mean.

Every use case comes through here, and so this is where a token's tenants confine it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from amends.app.queries import filters
from amends.app.undo.scratch import Scratch, Subjects
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions import suggestions
from amends.domain.actions.action import Key
from amends.domain.actions.conditions import parse_condition
from amends.domain.actions.selection import Listed, Selection
from amends.domain.errors import AmendsError, Misuse, NotFound, quoted
from amends.domain.undo.decisions import State
from amends.domain.undo.entries import PlanSeal
from amends.domain.values.money import amount_in
from amends.projections.queries import actions, decided_actions, incidents, undos
from amends.projections.sql import id_lists, selections
from amends.projections.sql.selections import Scope
from amends.streams.log.protocol import batched

Edits = dict[Key, dict[str, Any]]  # Actions, each with the params that a person gave for it.


async def resolve(ledger: Ledger, rows: Sequence[Listed], tenants: Sequence[str]) -> Edits:
    """Find the one action that each row names. `tenants` serve for a row that names none."""
    edits: Edits = {}
    for some in batched(rows):
        await _resolve_into(edits, ledger, some, tenants)
    return edits


async def _resolve_into(
    edits: Edits, ledger: Ledger, rows: Sequence[Listed], tenants: Sequence[str]
) -> None:
    found = defaultdict(list)
    for key in sorted(await actions.named(ledger.database, {row.action_id for row in rows})):
        if ledger.asker.reaches(key.tenant_id):
            found[key.action_id].append(key)
    for action_id, tenant_id, params, _ in rows:
        within = [tenant_id] if tenant_id else tenants
        keys = [key for key in found[action_id] if not within or key.tenant_id in within]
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


async def incidents_seen(
    ledger: Ledger, names: Collection[str] | None = None
) -> dict[str, list[PlanSeal]]:
    """The plans of these incidents or of all, oldest first. A token with tenants sees an incident
    only if all of it is theirs."""
    plans: dict[str, list[PlanSeal]] = {}
    for seal in await incidents.seals(ledger.database, names):
        plans.setdefault(seal.request.incident or "", []).append(seal)
    if not (plans and (tenants := ledger.asker.tenants)):
        return plans
    wider = await incidents.beyond(ledger.database, plans, tenants)
    return {
        name: seals
        for name, seals in plans.items()
        if name not in wider
        and all({*seal.selection.get("tenant_id", ())} <= {*tenants} for seal in seals)
    }


async def seals_of(ledger: Ledger, incident: str) -> list[PlanSeal]:
    if seals := (await incidents_seen(ledger, [incident])).get(incident):
        return seals
    nearest = suggestions.nearest(incident, filter(None, await incidents_seen(ledger)))
    hint = f" The nearest is {nearest!r}." if nearest else ""
    raise NotFound(f"There is no incident {quoted(incident)}.{hint} See `amends incident list`.")


async def check_may_add_to(ledger: Ledger, incident: str | None) -> None:
    is_there = (
        incident and ledger.asker.tenants and await incidents.seals(ledger.database, [incident])
    )
    if incident and is_there and not await incidents_seen(ledger, [incident]):
        raise AmendsError(f"The name {incident!r} is taken. Nothing was changed.")


async def scope_of(ledger: Ledger, selection: Selection) -> Scope:
    """Check what the selection names, so that a slip is an error and not an empty answer."""
    database, tenants = ledger.database, ledger.asker.tenants
    selection = selection.within(tenants)
    for name in selection.incident:
        await seals_of(ledger, name)
    for root, *path in (parse_condition(text).path for text in selection.where):
        if root == "other" and path and not await selections.has_other(database, path[0], tenants):
            raise Misuse(f"where: no action has a field {quoted(path[0])}.")
    owners = {name: tool.owner for name, tool in ledger.catalog.tools.items() if tool.owner}
    if not selection.ids_from:
        return Scope(selection, owners, catalog=ledger.catalog)
    edits = await resolve(ledger, selection.ids_from.rows, selection.tenant_id)
    await _check_bare_amounts(ledger, selection.ids_from.rows, edits)
    listed = await id_lists.store(database, edits)
    return Scope(selection, owners, listed, edits, catalog=ledger.catalog)


def check_names_something(action_ids: Sequence[str], selection: Selection, verb: str) -> None:
    given = selection.given()
    if not (action_ids or given):
        raise Misuse(f"Say what to {verb}: action ids, or a filter such as --prompt-version.")
    if action_ids and given.keys() - {"tenant_id"}:
        raise Misuse("Give action ids or a selection, not both. Only --tenant goes with ids.")


async def subjects(
    ledger: Ledger,
    scratch: Scratch,
    action_ids: Sequence[str],
    selection: Selection,
    states: Sequence[State] = (),
    params: Mapping[str, Any] = {},
) -> Subjects:
    """What a request is about: the ids, or the selection's open actions, or those in `states`."""
    database = ledger.database
    if action_ids:
        found = scratch.new_subjects(for_all=params)
        named = await resolve(ledger, list(map(Listed, action_ids)), selection.tenant_id)
        async for row in undos.named_with_order(database, named):
            found.add([row])
        return found
    scope, most = await scope_of(ledger, selection), bounds.PLAN_ACTIONS
    if states:
        sql, parameters = await decided_actions.selected(database, scope, ledger.catalog)
        sql += f" AND has({list(states)}, undo_state)"
    else:
        sql, parameters = await selections.selected(database, scope, ["*", "key"])
        sql += " AND open"
    if (total := await undos.count(database, sql, parameters)) > most:
        raise AmendsError(f"{total:,} actions are open, and one request takes {most:,}. Narrow it.")
    if not total and not (await selections.oldest(ledger.database, scope, 0))[1]:
        advice = await filters.warnings(ledger, selection, has_matched=False) or [
            "`amends blast-radius --by prompt_version` shows what there is."
        ]
        raise AmendsError(" ".join(["No action matches.", *advice[: filters.SUGGESTIONS]]))
    found = scratch.new_subjects(scope.edits, params)
    async for rows in undos.with_order(database, sql, parameters, total):
        found.add(rows)
    return found


async def _check_bare_amounts(ledger: Ledger, rows: Sequence[Listed], edits: Edits) -> None:
    """An `amount` beside an id is not a param. If it is not the action's, it was meant as one."""
    bare = [row for row in rows if row.amount is not None and not row.params]
    names, real = {row.action_id for row in bare}, set()
    for keys in batched(key for key in edits if key.action_id in names):
        for action in (await actions.load(ledger.database, keys)).values():
            real |= {(action.action_id, action.amount), (action.action_id, amount_in(action.args))}
    for row in bare:
        if (amount := amount_in({"amount": row.amount})) is None or (
            row.action_id,
            amount,
        ) not in real:
            raise AmendsError(
                f"{row.action_id!r} is listed with the amount {quoted(row.amount)}, which is not "
                "its own. To undo only that much, call the column params.amount."
            )
