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
from amends.domain.undo.promises import Standing, status_of
from amends.domain.undo.rulings import Policy
from amends.domain.undo.undo_messages import UndoMessage


def affects_choice(message: UndoMessage) -> bool:
    """Whether this is a request for one write, or the record of a step that found none to undo."""
    if message.kind == "request":
        return bool(message.action_id and message.call_id)
    return message.question is not None and not message.question.reply_id


def choose_writes(
    question: CallAsked,
    actions: Iterable[Action],
    undo_messages: Iterable[UndoMessage],
    catalog: Catalog,
) -> list[Key]:
    """Return the writes that a question is about: all, oldest first, or the `last`, newest first.

    A turn skips the writes that other turns asked to undo, and keeps those that it asked for. The
    choice depends on requests and not on undo states. So it is the same whether or not a worker has
    run, and a write that a person has undone is not skipped in favour of an earlier one.
    """
    in_call = (action for action in actions if action.call_id == question.call_id)
    writes = {action.action_id: action for action in in_call if action.class_ != 0}
    latest = writes.get(question.latest_write or "")
    latest_place = latest.place if latest else 0

    def order(write: Action) -> tuple[bool, datetime, int]:
        # Agents' clocks may be fast, but no write happened after the log received it.
        return write.place >= latest_place, min(write.ts, write.received or write.ts), write.place

    in_order = sorted(writes.values(), key=order)
    if question.last is None:
        return [write.key for write in in_order]

    earlier = list(filter(affects_choice, undo_messages))
    of_turn = [each for each in earlier if each.turn and each.turn == question.amends_turn]
    asked_by_turn = {message.action_id for message in of_turn}
    asked_at = {each.action_id: each.place for each in sorted(earlier, key=attrgetter("place"))}
    if question.is_step and of_turn:  # A replayed step ignores writes since its first run.
        cutoff = max(latest_place, min(message.place for message in of_turn))
        in_order = [write for write in in_order if write.place <= cutoff]
    if question.is_step and latest:  # Its first run may have died before it asked.
        in_order = in_order[: in_order.index(latest) + 1]
    related, keys, seen = RelatedActions(in_order, catalog=catalog), [], set[str | None]()
    for write in reversed(in_order):
        if write.action_id not in seen:  # Duplicates count as one write.
            seen |= (ids := {action.action_id for action in related.with_same_ref(write)})
            # A request for a duplicate counts only if it came later: this id may have written anew.
            asked_later = any(asked_at.get(name, 0) > write.place for name in ids)
            is_asked = write.action_id in asked_at or asked_later
            if ids & asked_by_turn or (write.has_effect and not is_asked):
                keys.append(write.key)
    if question.latest_write and not latest:
        # The report of the turn's own write was rejected. Undo no other write in its place.
        keys.insert(0, Key(question.tenant_id, question.latest_write))
    return keys[: question.last]


def statuses_of(
    question: CallAsked,
    keys: Sequence[Key],
    undo_messages: Iterable[UndoMessage],
    related: RelatedActions,
    undos: Undos,
    policy: Policy,
    now: datetime,
) -> list[Standing]:
    """Return each write's undo status. An action of another call is treated as unknown."""
    asked = {message.action_id for message in undo_messages if affects_choice(message)}
    statuses = []
    for key in keys:
        action = related.actions.get(key)
        if action and action.call_id == question.call_id:
            status = status_so_far(key, undos, related, policy, now)
        else:
            status = status_of(key, Undos(), RelatedActions(()), policy, now)
        statuses.append(as_requested(status) if key.action_id in asked else status)
    return statuses


def status_so_far(
    key: Key, undos: Undos, related: RelatedActions, policy: Policy, now: datetime
) -> Standing:
    """Return the undo status, also for a proposal that the decider has not scheduled yet."""
    action, undo = related.actions.get(key), undos[key]
    if action and action.is_held_by_amends and not undo.seq:
        due = action.ts + policy.catalog.tool(action.tool).delay  # The earliest it can run.
        run = Run(origin=origin_of(action), terms="", due=due)
        undos = Undos([undo.replace(run=run)], beneath=undos)
    return status_of(key, undos, related, policy, now)


def shows_no_request(status: Standing) -> bool:
    return status["undo_state"] == "none" or status["reason"] in RUN_REASONS


def as_requested(status: Standing) -> Standing:
    """Show an undo as `requested` if the decider has not processed the request yet."""
    if shows_no_request(status):
        return {**status, "undo_state": "requested", "reason": None}
    return status
