"""What came first, when an agent's clock may be wrong.

An action's `ts` is its agent's word, and the log's receive time and order are the witnesses. A
report that arrives late looks just like one from a slow clock. So no time is ever corrected: where
the witnesses leave the order in doubt, a person decides.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Literal

from amends.domain import bounds
from amends.domain.actions.action import Action
from amends.domain.actions.fold import Folded

# A report that is older than this on arrival is history, unless the SDK made it.
HISTORY_AGE = timedelta(days=1)


def is_from_the_future(action: Action) -> bool:
    return action.received is not None and _is_ahead(action.ts, action.received)


def last_write_place(action: Action | Folded) -> int:
    """Where the log has its latest write, which may be a replay's."""
    rewrites = (r.place for r in action.runs if r.status != "failed" and not r.took_key)
    return max(action.place, *rewrites, 0)


def possibly_later(action: Action, earlier: Iterable[tuple[Action, int]]) -> Iterator[Action]:
    """Those of a target's writes that state an earlier time, and may have overwritten the action.

    They are given nearest first, each with the greatest `last_write_place` of it and all before it.
    """
    previous, is_chained = action, True
    for other, latest_place in earlier:
        if not (latest_place > action.place and log_is_witness(action)):
            # The log shows no more. The nearest write's own states may still give it away.
            is_nearest = previous is action and other.place > action.place
            if is_nearest and _follows(other, action) and not _follows(action, other):
                yield other
            return
        if action.clashes_with(other):
            # States that lead from that write to this one bear out the stated order.
            is_chained = is_chained and _follows(previous, other) and len(other.runs) < 2
            is_confirmed = is_chained and not _follows(other, action)
            if last_write_place(other) > action.place and not is_confirmed:
                yield other
            previous = other


def _follows(later: Action, earlier: Action) -> bool:
    """Whether the one found the target as the other left it, in every field that both name."""
    before, after = later.prior_state, earlier.new_state
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return before is not None and bool(before == after)
    shared = before.keys() & after.keys()
    return bool(shared) and all(before[name] == after[name] for name in shared)


def relative_to_request(
    action: Action, ts: datetime, received: datetime, place: int
) -> Literal["before", "after", "in doubt"]:
    """When an action was made, beside a request with this `ts`, receive time and place."""
    arrived, is_history = action.received or action.ts, received - ts > HISTORY_AGE
    if action.place < place:
        if action.ts <= ts:
            return "before"
        # Nothing is made after the log received it. But a request from a clock that is fast too
        # may have been held up, and be the earlier of the two.
        if arrived <= ts:
            return "in doubt" if _is_ahead(ts, received) else "before"
        # The log had it first. So the request was held up, or its clock is slow.
        return "after" if is_history else "in doubt"
    if action.ts > ts:
        return "after"
    if _is_ahead(ts, received) and action.ts > received:
        # If its own clock is fast as well, the two may be one clock.
        return "in doubt" if is_from_the_future(action) else "after"
    if is_history:
        return "before"
    # The log had the request first. So the report was held up, or its clock is slow.
    return "in doubt" if action.runs or arrived > received else "before"


def _is_ahead(ts: datetime, received: datetime) -> bool:
    return ts - received > bounds.CLOCK_TOLERANCE


def log_is_witness(action: Action) -> bool:
    """History is loaded in any order. But whatever follows a live write may be live too, however
    old it says it is."""
    if action.runs:
        return True
    return (received := action.received) is not None and received - action.ts <= HISTORY_AGE
