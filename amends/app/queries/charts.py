"""Answers that are drawn: actions over time, and what an action came from and led to."""

import asyncio
from datetime import UTC, datetime, timedelta
from math import ceil

from typing_extensions import TypedDict

from amends.app.queries import filters, scopes
from amends.app.queries.freshness import AsOf, freshen
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.selection import Listed, Selection
from amends.domain.errors import Misuse
from amends.domain.events.models import Id
from amends.domain.undo.decisions import State
from amends.domain.values.times import EPOCH
from amends.projections.queries import actions, links, volumes

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_STEPS = (60, 300, 600, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600)


class Series(TypedDict):
    prompt_version: str | None
    actions: int
    counts: list[int]  # One for each step.


class Activity(TypedDict):
    start: datetime
    end: datetime
    step_seconds: int
    lanes: list[Series]  # The selection's versions, and then the busiest.
    other_versions: int  # How many have no lane.
    as_of: AsOf


class Node(TypedDict):
    action_id: str
    tool: str | None  # None if no report of it has arrived.
    undo_state: State
    level: int  # Below zero a cause, above zero a dependant.


class Link(TypedDict):
    cause: str
    dependant: str


class Lineage(TypedDict):
    nodes: list[Node]
    links: list[Link]
    is_cut: bool  # There may be more.
    as_of: AsOf


async def activity(ledger: Ledger, selection: Selection) -> Activity:
    """Actions over time by version. Without `from` and `to`, the latest day that has any.

    It takes `tenant_id`, and `prompt_version` for the versions to put first.
    """
    if others := selection.given().keys() - {"from", "to", "tenant_id", "prompt_version"}:
        raise Misuse(f"{min(others)}: activity does not go by it.")
    as_of, selection = await freshen(ledger), await filters.trimmed(ledger, selection)
    tenants = (await scopes.scope_of(ledger, selection)).selection.tenant_id
    start, end = selection.from_, selection.to
    if not end:
        hours = await volumes.last_hours(ledger.database, tenants, as_of["at"])
        end = max(hours[0] + _HOUR if hours else as_of["at"], (start or EPOCH) + _HOUR)
        start = start or min((hour for hour in hours if end - _DAY <= hour < end), default=None)
    steps = _steps((start or max(end - _DAY, EPOCH)).timestamp(), end.timestamp())
    step = steps.step

    counts = {version: [0] * len(steps) for version in list[str | None](selection.prompt_version)}
    for bar in await volumes.bars(ledger.database, tenants, steps.start, steps.stop, step):
        counts.setdefault(bar.version, [0] * len(steps))[steps.index(bar.start)] = bar.actions
    ranked = sorted(
        counts, key=lambda v: (v not in selection.prompt_version, -sum(counts[v]), v or "")
    )
    return {
        "start": datetime.fromtimestamp(steps.start, UTC),
        "end": datetime.fromtimestamp(steps.stop, UTC),
        "step_seconds": step,
        "lanes": [
            Series(prompt_version=version, actions=sum(counts[version]), counts=counts[version])
            for version in ranked[: bounds.CHART_SERIES]
        ],
        "other_versions": len(ranked[bounds.CHART_SERIES :]),
        "as_of": as_of,
    }


async def lineage(ledger: Ledger, action_id: Id, tenant_id: Id | None = None) -> Lineage:
    """An action's nearest causes and dependants, through `caused_by`."""
    as_of, database, most = await freshen(ledger), ledger.database, bounds.DRAWN_LINKS
    [key] = await scopes.resolve(ledger, [Listed(action_id, tenant_id)], [])
    above, below = await asyncio.gather(
        *(links.near(database, key, up, most) for up in (True, False))
    )
    levels = {key.action_id: 0}
    for pairs, way in ((above, -1), (below, 1)):
        for here, there in pairs:
            levels.setdefault(there, levels[here] + way)
    keys = [Key(key.tenant_id, name) for name in levels]
    found, states = await actions.with_undos(database, keys)
    edges = dict.fromkeys([*(pair[::-1] for pair in above), *below])
    return {
        "nodes": [
            Node(
                action_id=each.action_id,
                tool=found[each].tool if each in found else None,
                undo_state=states[each].state,
                level=levels[each.action_id],
            )
            for each in keys
        ],
        "links": [Link(cause=cause, dependant=dependant) for cause, dependant in edges],
        "is_cut": most in (len(above), len(below)),
        "as_of": as_of,
    }


def _steps(first: float, last: float) -> range:
    """Round times, in seconds since the epoch, at which the bars start."""
    least = (last - first) / bounds.CHART_BARS
    step = next((each for each in _STEPS if each >= least), 86_400 * ceil(least / 86_400))
    start = int(first // step)
    return range(start * step, max(ceil(last / step), start + 1) * step, step)
