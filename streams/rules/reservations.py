"""Schedules proposed actions, and tells the book when an action fails, lapses or is undone."""

from collections.abc import Collection, Mapping
from datetime import datetime
from functools import partial

from amends.domain.actions.action import Action, Key
from amends.domain.gate.holds import Grant, encode_hold
from amends.domain.gate.reservations import Reservation, settlement
from amends.domain.gate.write_checks import Ask, needs_approval, origin_of, terms_of
from amends.domain.offsets import HOLDS
from amends.domain.proposals import runs
from amends.streams.decision_log import Rule, Writer
from amends.streams.gate.gate import Gate
from amends.streams.state.state import State
from amends.streams.state.views import StoredRelatedActions, StoredUndos


async def settle(keys: Collection[Key], state: State, gate: Gate, writer: Writer) -> None:
    """Tell the book of failures, lapses, undos, approvals and results."""
    if not (keys := [key for key in keys if state.record(key).is_reserved]):
        return
    booked, undos = await _bookings(keys, gate), StoredUndos(state)
    related, changes = StoredRelatedActions(state, state.catalog), []
    for key, booking in booked.items():
        # A hold that the store has not seen yet comes up again when it has.
        if booking.offset < state.offset(HOLDS) and (action := related.actions.get(key)):
            undo, tool = undos[key], state.catalog.tool(action.tool)
            refunds = related.undoers(action) if undo.reason == "reported" else ()
            if change := settlement(booking, action, tool, undo, refunds):
                changes.append(encode_hold(*change))
    if changes:
        writer.check_is_active()
        await gate.append(changes)

    if permitted := [key for key in booked if (run := undos[key].run) and run.by_agent]:
        latest = await _bookings(permitted, gate)
        await writer.apply((key, partial(runs.hand_over, booking=latest[key])) for key in latest)


async def schedule(
    proposed: Mapping[Key, datetime], state: State, gate: Gate, writer: Writer
) -> None:
    """Take up proposals, each of which comes with when the log received it."""
    related, undos = StoredRelatedActions(state, state.catalog), StoredUndos(state)
    found = filter(None, (related.actions.get(key) for key in proposed if not undos[key].run))
    if not (new := [action for action in found if action.status == "held"]):
        return
    writer.check_is_active()
    wanted = [action for action in new if undos[action.key].state == "none"]
    refusals = await _take_room(wanted, state, gate)
    booked = await _bookings([action.key for action in new], gate)

    def rule(action: Action) -> Rule:
        at, booking = proposed[action.key], booked.get(action.key)
        refusal = refusals.get(action.key)
        return lambda undo: runs.schedule(undo, action, at, state.catalog, booking, refusal)

    await writer.apply((action.key, rule(action)) for action in new)


async def _take_room(
    proposals: Collection[Action], state: State, gate: Gate
) -> Mapping[Key, Grant]:
    """Ask for those that came as plain events, and so did not ask first. Returns the refusals."""
    rules, catalog = (await gate.controls_log.now()).rules, state.catalog
    booked = await _bookings([action.key for action in proposals], gate)

    def must_ask(action: Action) -> bool:
        if booking := booked.get(action.key):
            return not booking.by_permission and booking.terms != terms_of(action, True)
        if rules.limits and rules.limits_on(origin_of(action)):
            return True
        runs_itself = not catalog.tool(action.tool).run
        return runs_itself and bool(needs_approval(catalog, action.tool, action.class_))

    if not (asking := [each for each in proposals if must_ask(each)]):
        return {}
    grants = await gate.ask([Ask(action) for action in asking])
    return {a.key: g for a, g in zip(asking, grants, strict=True) if g.outcome == "refused"}


async def _bookings(keys: Collection[Key], gate: Gate) -> dict[Key, Reservation]:
    if not await gate.log.end(HOLDS):
        return {}
    await gate.follow()
    return await gate.reservations.of_actions(keys)
