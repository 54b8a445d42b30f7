"""Expires actions still `held` after their tool's `hold`, and reports them as `lapsed`."""

from collections.abc import Collection
from datetime import datetime
from functools import partial
from itertools import islice

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.events.models import ActionUpdated, encode
from amends.domain.offsets import Topic
from amends.domain.proposals import runs
from amends.domain.values.times import EPOCH
from amends.streams.decision_log import Writer
from amends.streams.log.protocol import Log, batched
from amends.streams.state import index
from amends.streams.state.state import State
from amends.streams.state.views import StoredRelatedActions, StoredUndos


def find_expired(state: State, now: datetime) -> list[Key]:
    ends = {name: now - tool.hold for name, tool in state.catalog.tools.items() if tool.hold}
    held = (state.keys(("held", t), end=index.by_time(max(end, EPOCH))) for t, end in ends.items())
    return [key for keys in held for _, key in islice(keys, bounds.BATCH_EVENTS)]


async def expire(
    keys: Collection[Key], state: State, log: Log, writer: Writer, now: datetime
) -> None:
    actions, undos = StoredRelatedActions(state, state.catalog).actions, StoredUndos(state)
    await writer.apply((key, partial(runs.lapse, action=actions[key], now=now)) for key in keys)
    # Check again, because the executor may have won the race to run the action.
    lapsed = (key for key in keys if runs.may_lapse(undos[key]))
    updates = (ActionUpdated(type="action.updated", status="lapsed", **k._asdict()) for k in lapsed)
    for values in batched(map(encode, updates)):
        await log.append(Topic.ACTIONS, values)
