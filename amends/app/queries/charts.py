"""Data for the console's charts: actions over time, and an action's causes and dependants."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import ceil

from typing_extensions import TypedDict

from amends.app.queries import filters, scopes
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.selection import IdListRow, Selection
from amends.domain.events.models import Id
from amends.domain.undo.decisions import State
from amends.domain.values.times import EPOCH
from amends.projections.queries import actions, links, volumes

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_STEP_SECONDS = (60, 300, 600, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600)


class Series(TypedDict):
    prompt_version: str | None
    actions: int
    counts: list[int]  # The number of actions in each time step.


class Activity(TypedDict):
    start: datetime
    end: datetime
    step_seconds: int
    lanes: list[Series]  # The selected versions first, then those with the most actions.
    other_versions: int  # How many versions were left out of the chart.
    as_of: AsOf


class Node(TypedDict):
    action_id: str
    tool: str | None  # None if no report of the action has arrived.
    undo_state: State
    level: int  # Distance from the action: negative for causes, positive for dependants.


class Link(TypedDict):
    cause: str
    dependant: str


class Lineage(TypedDict):
    nodes: list[Node]
    links: list[Link]
    is_cut: bool  # The maximum number of links was reached, so there may be more.
    as_of: AsOf


async def activity(ledger: Ledger, selection: Selection) -> Activity:
    """Count the selected actions over time by prompt version, by default for their latest day.

    `prompt_version` hides no version, but names those to list first. If they did nothing on that
    day, the default is their own latest day.
    """
    as_of, selection = await try_catch_up(ledger), await filters.trim_selection(ledger, selection)
    start, end, database = selection.from_, selection.to, ledger.database
    picked = await scopes.scope_of(ledger, selection.model_copy(update={"from_": None, "to": None}))
    scope = replace(picked, selection=picked.selection.model_copy(update={"prompt_version": ()}))
    if not end:
        hours = await volumes.latest_active_hours(database, scope, as_of["at"])
        if hours and selection.prompt_version:
            own = await volumes.latest_active_hours(database, picked, as_of["at"])
            hours = own if own and own[0] <= hours[0] - _DAY else hours
        end = max(hours[0] + _HOUR if hours else as_of["at"], (start or EPOCH) + _HOUR)
        start = start or min((hour for hour in hours if end - _DAY <= hour < end), default=None)
    steps = _bar_starts((start or max(end - _DAY, EPOCH)).timestamp(), end.timestamp())

    counts = {version: [0] * len(steps) for version in list[str | None](selection.prompt_version)}
    for bar in await volumes.bars(database, scope, steps.start, steps.stop, steps.step):
        counts.setdefault(bar.version, [0] * len(steps))[steps.index(bar.start)] = bar.actions
    ranked = sorted(
        counts, key=lambda v: (v not in selection.prompt_version, -sum(counts[v]), v or "")
    )
    return {
        "start": datetime.fromtimestamp(steps.start, UTC),
        "end": datetime.fromtimestamp(steps.stop, UTC),
        "step_seconds": steps.step,
        "lanes": [
            Series(prompt_version=version, actions=sum(counts[version]), counts=counts[version])
            for version in ranked[: bounds.CHART_SERIES]
        ],
        "other_versions": len(ranked[bounds.CHART_SERIES :]),
        "as_of": as_of,
    }


async def lineage(ledger: Ledger, action_id: Id, tenant_id: Id | None = None) -> Lineage:
    """List an action's nearest causes and dependants, following `caused_by`."""
    as_of, database, max_links = await try_catch_up(ledger), ledger.database, bounds.DRAWN_LINKS
    [key] = await scopes.resolve(ledger, [IdListRow(action_id, tenant_id)], [])
    to_causes, to_dependants = await asyncio.gather(
        *(links.nearest_links(database, key, upward, max_links) for upward in (True, False))
    )
    levels = {key.action_id: 0}
    for pairs, direction in ((to_causes, -1), (to_dependants, 1)):
        for nearer, further in pairs:
            levels.setdefault(further, levels[nearer] + direction)
    keys = [Key(key.tenant_id, name) for name in levels]
    reported, undos = await actions.load_with_undos(database, keys)
    edges = dict.fromkeys([*(pair[::-1] for pair in to_causes), *to_dependants])
    return {
        "nodes": [
            Node(
                action_id=node.action_id,
                tool=reported[node].tool if node in reported else None,
                undo_state=undos[node].state,
                level=levels[node.action_id],
            )
            for node in keys
        ],
        "links": [Link(cause=cause, dependant=dependant) for cause, dependant in edges],
        "is_cut": max_links in (len(to_causes), len(to_dependants)),
        "as_of": as_of,
    }


def _bar_starts(first: float, last: float) -> range:
    """Return the round times at which the bars start, in seconds since the epoch."""
    shortest = (last - first) / bounds.CHART_BARS
    step = next((s for s in _STEP_SECONDS if s >= shortest), 86_400 * ceil(shortest / 86_400))
    start = int(first // step)
    return range(start * step, max(ceil(last / step), start + 1) * step, step)
