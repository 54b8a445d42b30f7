"""Decides which of two events came first, when an agent's clock may be wrong.

An action's `ts` comes from its agent, and only the log's receive time and order can confirm it. A
report that arrives late looks just like a report from a slow clock. So no time is ever corrected:
if the log leaves the order in doubt, a person decides.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Literal

from amends.domain import bounds
from amends.domain.actions.action import Action
from amends.domain.actions.fold import FoldedFields

# A report that is older than this on arrival counts as imported history, unless the SDK made it.
HISTORY_AGE = timedelta(days=1)


def is_from_the_future(action: Action) -> bool:
    return action.received is not None and _is_ahead(action.ts, action.received)


def last_write_place(action: Action | FoldedFields) -> int:
    """Return the place in the log of the action's latest write, which may be a replay."""
    rewrites = (r.place for r in action.runs if r.status != "failed" and not r.took_key)
    return max(action.place, *rewrites, 0)


def possible_overwrites(action: Action, earlier: Iterable[tuple[Action, int]]) -> Iterator[Action]:
    """Yield the writes to a target that have an earlier `ts`, yet may have overwritten `action`.

    `earlier` is newest first. Each has the greatest `last_write_place` of it and all older writes.
    """
    previous, is_chained = action, True
    for other, latest_place in earlier:
        if not (latest_place > action.place and was_reported_live(action)):
            # The log reveals no more, but the states may show that the nearest write came later.
            is_nearest = previous is action and other.place > action.place
            if is_nearest and _follows(other, action) and not _follows(action, other):
                yield other
            return
        if action.clashes_with(other):
            # An unbroken chain of states from that write to this one confirms the order by `ts`.
            is_chained = is_chained and _follows(previous, other) and len(other.runs) < 2
            is_confirmed = is_chained and not _follows(other, action)
            if last_write_place(other) > action.place and not is_confirmed:
                yield other
            previous = other


def _follows(later: Action, earlier: Action) -> bool:
    """Return whether `later.prior_state` matches `earlier.new_state` in every shared field."""
    before, after = later.prior_state, earlier.new_state
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return before is not None and bool(before == after)
    shared = before.keys() & after.keys()
    return bool(shared) and all(before[name] == after[name] for name in shared)


def relative_to_request(
    action: Action, ts: datetime, received: datetime, place: int
) -> Literal["before", "after", "in doubt"]:
    """Compare when the action was made with an undo request's `ts`, receive time and place."""
    arrived, is_history = action.received or action.ts, received - ts > HISTORY_AGE
    if action.place < place:
        if action.ts <= ts:
            return "before"
        # An action is made before the log receives it. But if the request's clock is fast too, the
        # request may have been delayed, and be the earlier of the two.
        if arrived <= ts:
            return "in doubt" if _is_ahead(ts, received) else "before"
        # The log received the action first, so the request was delayed or its clock is slow.
        return "after" if is_history else "in doubt"
    if action.ts > ts:
        return "after"
    if _is_ahead(ts, received) and action.ts > received:
        # If the action's clock is fast as well, the two may be the same clock.
        return "in doubt" if is_from_the_future(action) else "after"
    if is_history:
        return "before"
    # The log received the request first, so the report was delayed or its clock is slow.
    return "in doubt" if action.runs or arrived > received else "before"


def _is_ahead(ts: datetime, received: datetime) -> bool:
    return ts - received > bounds.CLOCK_TOLERANCE


def was_reported_live(action: Action) -> bool:
    """Return whether the action was reported live, since history is imported in any order. Any
    write that arrives after a live write may be live too, however old its `ts`."""
    if action.runs:
        return True
    return (received := action.received) is not None and received - action.ts <= HISTORY_AGE
