"""From ids and selections to the actions that they mean."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from amends.app.wiring import Ledger
from amends.ledger import limits
from amends.ledger.actions import Key
from amends.ledger.conditions import parse_condition
from amends.ledger.decisions import Decision, State, owner
from amends.ledger.entries import PlanSeal
from amends.ledger.errors import AmendsError, Misuse, quoted
from amends.ledger.money import amount_in
from amends.ledger.selection import Listed, Selection
from amends.projections import actions, incidents, picks, selecting, undos
from amends.projections.selecting import Scope

Edits = dict[Key, dict[str, Any]]  # Actions, each with the params that a person gave for it.


async def resolve(ledger: Ledger, rows: Sequence[Listed], tenants: Sequence[str]) -> Edits:
    """Find the one action that each row names. `tenants` serve for a row that names none."""
    found = defaultdict(list)
    for key in sorted(await actions.named(ledger.database, {row.action_id for row in rows})):
        found[key.action_id].append(key)
    edits: Edits = {}
    for action_id, tenant_id, params, _ in rows:
        within = [tenant_id] if tenant_id else tenants
        keys = [key for key in found[action_id] if not within or key.tenant_id in within]
        if not keys:
            where = f" in tenant {', '.join(map(quoted, within))}" if within else ""
            raise AmendsError(f"No action has the id {action_id!r}{where}.")
        if len(keys) > 1:
            names = ", ".join(quoted(key.tenant_id) for key in keys[:5])
            raise AmendsError(
                f"More than one tenant has an action {action_id!r} ({names}). Add --tenant."
            )
        if edits.setdefault(keys[0], params or {}) != (params or {}):
            raise AmendsError(f"{action_id!r} is listed twice, with different params.")
    return edits


async def seals_of(ledger: Ledger, incident: str) -> list[PlanSeal]:
    if seals := await incidents.seals(ledger.database, [incident]):
        return seals
    raise AmendsError(f"There is no incident {incident!r}. See `amends incident list`.")


async def scope_of(ledger: Ledger, selection: Selection) -> Scope:
    """Check what the selection names, so that a slip is an error and not an empty answer."""
    database = ledger.database
    for name in selection.incident:
        await seals_of(ledger, name)
    for root, *path in (parse_condition(text).path for text in selection.where):
        if root == "other" and path and not await selecting.has_other_field(database, path[0]):
            raise Misuse(f"--where: no action has a field {quoted(path[0])}.")
    owners = {name: tool.owner for name, tool in ledger.catalog.tools.items() if tool.owner}
    if not selection.ids_from:
        return Scope(selection, owners)
    edits = await resolve(ledger, selection.ids_from.rows, selection.tenant_id)
    await _check_bare_amounts(ledger, selection.ids_from.rows, edits)
    return Scope(selection, owners, await picks.store(database, edits), edits)


def check_names_something(action_ids: Sequence[str], selection: Selection, verb: str) -> None:
    filters = selection.given()
    if not (action_ids or filters):
        raise Misuse(f"Say what to {verb}: action ids, or a filter such as --prompt-version.")
    if action_ids and filters.keys() - {"tenant_id"}:
        raise Misuse("Give action ids or a selection, not both. Only --tenant goes with ids.")


async def subjects(
    ledger: Ledger, action_ids: Sequence[str], selection: Selection, states: Sequence[State] = ()
) -> Edits:
    """What a request is about: the ids, or the selection's open actions, or those in `states`."""
    if action_ids:
        return await resolve(ledger, list(map(Listed, action_ids)), selection.tenant_id)
    scope, most = await scope_of(ledger, selection), limits.PLAN_ACTIONS
    if states:
        keys = [undo.key for undo, _ in await in_states(ledger, scope, states)]
        total = len(keys)
    else:
        found, total = await selecting.oldest(ledger.database, scope, most, only_open=True)
        keys = list(found)
    if total > most:
        raise AmendsError(f"{total} actions are open, and one request takes {most}. Narrow it.")
    if not total and not (await selecting.oldest(ledger.database, scope, 0))[1]:
        raise AmendsError(
            "No action matches. `amends blast-radius --by prompt_version` shows what there is."
        )
    return {key: scope.edits.get(key, {}) for key in keys}


async def in_states(
    ledger: Ledger, scope: Scope, states: Sequence[State]
) -> list[tuple[Decision, str | None]]:
    """Undos in these states, oldest action first, each with its tool if the action has arrived."""
    selection = scope.selection
    states = [state for state in states if state in (selection.undo_state or states)]
    if not states:
        return []
    narrowed = replace(scope, selection=selection.model_copy(update={"undo_state": tuple(states)}))
    tools, _ = await selecting.oldest(ledger.database, narrowed, limits.SQL_ROWS)
    standing = await undos.in_states(ledger.database, states)
    found: list[tuple[Decision, str | None]] = [
        (standing[key], tool) for key, tool in tools.items() if key in standing
    ]
    # Of an action that never arrived, only the id and the undo are known.
    if selection.given().keys() <= {"tenant_id", "undo_state", "reason", "owner", "ids_from"}:
        others = [
            undo
            for key, undo in standing.items()
            if key not in tools
            and key.tenant_id in (selection.tenant_id or [key.tenant_id])
            and undo.reason in (selection.reason or [undo.reason])
            and owner(undo, None) in (selection.owner or [owner(undo, None)])
            and (key in scope.edits or not selection.ids_from)
        ]
        arrived = await actions.load(ledger.database, [undo.key for undo in others])
        found += [(undo, None) for undo in others if undo.key not in arrived]
    return found


async def _check_bare_amounts(ledger: Ledger, rows: Sequence[Listed], edits: Edits) -> None:
    """An `amount` beside an id is not a param. If it is not the action's, it was meant as one."""
    bare = [row for row in rows if row.amount is not None and not row.params]
    names, real = {row.action_id for row in bare}, set()
    for action in (
        await actions.load(ledger.database, [k for k in edits if k[1] in names])
    ).values():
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
