"""Schedules proposals, and updates reservations when an action fails, expires or is undone."""

from collections.abc import Collection, Mapping
from datetime import datetime
from functools import partial

from amends.domain.actions.action import Action, Key
from amends.domain.gate.holds import Grant, encode_hold
from amends.domain.gate.reservations import Reservation, settlement
from amends.domain.gate.write_checks import GateRequest, needs_approval, origin_of, terms_of
from amends.domain.offsets import HOLDS
from amends.domain.proposals import runs
from amends.streams.decision_log import Rule, Writer
from amends.streams.gate.gate import Gate
from amends.streams.state.state import State
from amends.streams.state.views import StoredRelatedActions, StoredUndos


async def settle(keys: Collection[Key], state: State, gate: Gate, writer: Writer) -> None:
    """Update reservations with the actions' failures, expiries, undos, approvals and results."""
    if not (keys := [key for key in keys if state.record(key).is_reserved]):
        return
    reserved, undos = await _read_reservations(keys, gate), StoredUndos(state)
    related, changes = StoredRelatedActions(state, state.catalog), []
    for key, reservation in reserved.items():
        # Skip a hold that the store has not applied yet. Applying it will leave another task.
        if reservation.offset < state.offset(HOLDS) and (action := related.actions.get(key)):
            undo, tool = undos[key], state.catalog.tool(action.tool)
            refunds = related.undoers(action) if undo.reason == "reported" else ()
            if change := settlement(reservation, action, tool, undo, refunds):
                changes.append(encode_hold(*change))
    if changes:
        writer.check_is_active()
        await gate.append(changes)

    if permitted := [key for key in reserved if (run := undos[key].run) and run.by_agent]:
        latest = await _read_reservations(permitted, gate)
        await writer.apply(
            (key, partial(runs.sync_approval, reservation=latest[key])) for key in latest
        )


async def schedule(
    proposed: Mapping[Key, datetime], state: State, gate: Gate, writer: Writer
) -> None:
    """Schedule proposals. `proposed` gives the time at which the log received each."""
    related, undos = StoredRelatedActions(state, state.catalog), StoredUndos(state)
    unscheduled = filter(None, (related.actions.get(key) for key in proposed if not undos[key].run))
    if not (new := [action for action in unscheduled if action.status == "held"]):
        return
    writer.check_is_active()
    wanted = [action for action in new if undos[action.key].state == "none"]
    refusals = await _reserve_budget(wanted, state, gate)
    reserved = await _read_reservations([action.key for action in new], gate)

    def rule(action: Action) -> Rule:
        at, reservation = proposed[action.key], reserved.get(action.key)
        refusal = refusals.get(action.key)
        return lambda undo: runs.schedule(undo, action, at, state.catalog, reservation, refusal)

    await writer.apply((action.key, rule(action)) for action in new)


async def _reserve_budget(
    proposals: Collection[Action], state: State, gate: Gate
) -> Mapping[Key, Grant]:
    """Send through the gate the proposals that arrived as plain events. Return the refusals."""
    rules, catalog = (await gate.controls_log.current()).rules, state.catalog
    reserved = await _read_reservations([action.key for action in proposals], gate)

    def must_ask(action: Action) -> bool:
        if reservation := reserved.get(action.key):
            return not reservation.by_permission and reservation.terms != terms_of(action, True)
        if rules.limits and rules.limits_on(origin_of(action)):
            return True
        is_run_by_agent = not catalog.tool(action.tool).run
        return is_run_by_agent and bool(needs_approval(catalog, action.tool, action.class_))

    if not (asking := [action for action in proposals if must_ask(action)]):
        return {}
    grants = await gate.ask([GateRequest(action) for action in asking])
    return {a.key: g for a, g in zip(asking, grants, strict=True) if g.outcome == "refused"}


async def _read_reservations(keys: Collection[Key], gate: Gate) -> dict[Key, Reservation]:
    if not await gate.log.end(HOLDS):
        return {}
    await gate.follow()
    return await gate.reservations.for_actions(keys)
