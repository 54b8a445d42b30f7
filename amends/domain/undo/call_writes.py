"""Answers an agent's question about its call: all of its writes, or the last ones to undo."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from operator import attrgetter

from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.events.models import CallAsked
from amends.domain.gate.write_checks import origin_of
from amends.domain.undo.decisions import RUN_REASONS, Run, Undos
from amends.domain.undo.promises import Standing, standing
from amends.domain.undo.rulings import Policy
from amends.domain.undo.undo_messages import UndoMessage


def is_history(claim: UndoMessage) -> bool:
    """Whether `choose` needs it: a request that names a write, or a turn's that found none."""
    if claim.kind == "request":
        return bool(claim.action_id and claim.call_id)
    return claim.question is not None and not claim.question.reply_id


def choose(
    question: CallAsked,
    actions: Iterable[Action],
    undo_messages: Iterable[UndoMessage],
    catalog: Catalog,
) -> list[Key]:
    """The writes that a question is about: all of them oldest first, or the `last` newest first.

    Each turn passes over the writes that other turns have asked to undo, and keeps its own. That
    goes by the requests and not by the undo states, so the choice is the same whether or not a
    worker has run, and a write that a person has undone does not make it take an earlier one.
    """
    writes = {
        each.action_id: each
        for each in actions
        if each.call_id == question.call_id and each.class_ != 0
    }
    own = writes.get(question.latest_write or "")
    own_place = own.place if own else 0

    def order(write: Action) -> tuple[bool, datetime, int]:
        # Clocks differ, but nothing was made after the log received it.
        return write.place >= own_place, min(write.ts, write.received or write.ts), write.place

    in_order = sorted(writes.values(), key=order)
    if question.last is None:
        return [write.key for write in in_order]

    history = list(filter(is_history, undo_messages))
    of_turn = [claim for claim in history if claim.turn and claim.turn == question.amends_turn]
    asked_here = {claim.action_id for claim in of_turn}
    asked_at = {claim.action_id: claim.place for claim in sorted(history, key=attrgetter("place"))}
    if question.is_step and of_turn:  # A replay must not take what was written after its first run.
        limit = max(own_place, min(claim.place for claim in of_turn))
        in_order = [write for write in in_order if write.place <= limit]
    if question.is_step and own:  # Its first run may have been cut short before it asked.
        in_order = in_order[: in_order.index(own) + 1]
    related, keys, passed = RelatedActions(in_order, catalog=catalog), [], set[str | None]()
    for write in reversed(in_order):
        if write.action_id not in passed:  # Several ids of one effect are one write.
            passed |= (ids := {each.action_id for each in related.with_its_ref(write)})
            # An id that came after the request for its twin may have written again.
            is_asked = write.action_id in asked_at or any(
                asked_at.get(name, 0) > write.place for name in ids
            )
            if ids & asked_here or (write.has_effect and not is_asked):
                keys.append(write.key)
    if question.latest_write and not own:  # Its report was rejected. No other may take its place.
        keys.insert(0, Key(question.tenant_id, question.latest_write))
    return keys[: question.last]


def standings(
    question: CallAsked,
    keys: Sequence[Key],
    undo_messages: Iterable[UndoMessage],
    related: RelatedActions,
    undos: Undos,
    policy: Policy,
    now: datetime,
) -> list[Standing]:
    """How the chosen writes stand. It says nothing of an action outside the call."""
    asked, found = {claim.action_id for claim in undo_messages if is_history(claim)}, []
    for key in keys:
        action = related.actions.get(key)
        if action and action.call_id == question.call_id:
            each = standing_so_far(key, undos, related, policy, now)
        else:
            each = standing(key, Undos(), RelatedActions(()), policy, now)
        found.append(as_asked(each) if key.action_id in asked else each)
    return found


def standing_so_far(
    key: Key, undos: Undos, related: RelatedActions, policy: Policy, now: datetime
) -> Standing:
    """As `standing`, also for a proposal that no decider has seen yet."""
    action, undo = related.actions.get(key), undos[key]
    if action and action.is_held_by_amends and not undo.seq:
        due = action.ts + policy.catalog.tool(action.tool).delay  # It cannot run before then.
        run = Run(origin=origin_of(action), terms="", due=due)
        undos = Undos([undo.replace(run=run)], beneath=undos)
    return standing(key, undos, related, policy, now)


def is_unheard(found: Standing) -> bool:
    """Whether it stands as it did before its undo was asked for."""
    return found["undo_state"] == "none" or found["reason"] in RUN_REASONS


def as_asked(found: Standing) -> Standing:
    """An undo of which nothing has been heard is `requested`."""
    return {**found, "undo_state": "requested", "reason": None} if is_unheard(found) else found
