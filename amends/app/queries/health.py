"""Reports what needs attention. All figures come from the ledger, so they survive a restart."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from typing_extensions import TypedDict

from amends.app.gate.freezes import Freeze, list_freezes, load_pauses
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.queries.scopes import load_visible_incidents, scope_of
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import EVERYTHING
from amends.domain.catalog.shared_catalog import SharedCatalog
from amends.domain.gate.checksums import CONTROLS_LOST
from amends.domain.roles import Role
from amends.domain.undo.decisions import CLOSED
from amends.projections.queries import decided_actions, incidents, rejects
from amends.text.phrases import count, duration


class Health(TypedDict):
    undos: dict[str, int]  # Counts by undo state.
    failures: dict[str, int]  # By tool, how often an undo became failed or unknown.
    reviews_overdue: int
    irreversible_waiting: int  # Irreversible actions whose requested undo awaits a verdict.
    incidents_paused: list[str]
    rejects: int | None  # None for a tenant-restricted token, since rejects have no tenant.
    recent_rejects: int | None
    behind: dict[str, int]  # By role, the number of unprocessed events.
    lag_seconds: dict[str, float]  # By role, the age of the oldest unprocessed event.


class Status(Health):
    log: str | None
    database: str | None
    catalog: str | None
    tools: int
    events: dict[str, int]
    freezes: list[Freeze]
    problems: list[str]
    as_of: AsOf


async def read_health(ledger: Ledger) -> Health:
    """Read the figures without waiting for the workers, so that a stuck worker can be reported."""
    pipeline, now = ledger.pipeline, datetime.now(UTC)
    ends = await pipeline.checked_ends()
    scope = await scope_of(ledger, EVERYTHING)
    tallies, paused, (all_rejects, recent_rejects) = await asyncio.gather(
        decided_actions.tallies(ledger.database, scope, ledger.catalog, now),
        _list_paused_incidents(ledger),
        rejects.count(ledger.database, now - bounds.RECENT_REJECTS),
    )
    undos, failures = Counter[str](), Counter[str]()
    for tally in tallies:
        undos[tally.undo_state] += tally.undos
        failures[tally.tool] += tally.failures
    del undos["none"]
    # The compensator counts as behind only while some undo or proposal is waiting for it.
    has_work = any(tally.pending for tally in tallies)
    goals = {role: ends if has_work or role is not Role.COMPENSATOR else {} for role in Role}
    return {
        "undos": dict(sorted(undos.items(), key=lambda pair: (-pair[1], pair[0]))),
        "failures": dict(+failures),
        "reviews_overdue": sum(tally.overdue for tally in tallies),
        "irreversible_waiting": sum(tally.irreversible for tally in tallies),
        "incidents_paused": paused,
        "rejects": None if ledger.requester.tenants else all_rejects,
        "recent_rejects": None if ledger.requester.tenants else recent_rejects,
        "behind": {role.value: pipeline.lag(role, goals[role]) for role in Role},
        "lag_seconds": {r.value: await pipeline.lag_seconds(r, goals[r], now) for r in Role},
    }


async def status(ledger: Ledger) -> Status:
    """Show the log, database and catalog in use, each role's lag, and what needs attention."""
    await ledger.gate.controls_log.verify()
    as_of = await try_catch_up(ledger)
    figures, freezes = await asyncio.gather(read_health(ledger), list_freezes(ledger))
    events = Counter[str]()
    for partition, end in (await ledger.log.ends()).items():
        events[partition.topic.value] += end
    sees_all = not ledger.requester.tenants
    problems = list(_find_problems(figures, freezes["freezes"]))
    if ledger.catalog_problem and sees_all:
        problems.append(f"the last good catalog is still in use: {ledger.catalog_problem}")
    is_shared = isinstance(ledger.catalog, SharedCatalog)
    source = "as recorded in the ledger" if is_shared else ledger.settings.catalog_path
    return {
        **figures,
        "log": str(ledger.log) if sees_all else None,
        "database": str(ledger.database) if sees_all else None,
        "catalog": str(source) if source and sees_all else None,
        "tools": len(ledger.catalog.tools),
        "events": dict(events) if sees_all else {},
        "freezes": freezes["freezes"],
        "problems": problems,
        "as_of": as_of,
    }


async def _list_paused_incidents(ledger: Ledger) -> list[str]:
    """Leave out the paused incidents that have no open action."""
    if not (names := (await load_pauses(ledger)).paused_incidents()):
        return []
    plans = await load_visible_incidents(ledger, names)
    shares = await incidents.count_by_state(ledger.database, plans)
    return [name for name in shares if any(s.undo_state not in CLOSED for s in shares[name])]


def _find_problems(figures: Health, freezes: list[Freeze]) -> Iterator[str]:
    if any((freeze["note"] or "").startswith(CONTROLS_LOST) for freeze in freezes):
        yield f"{CONTROLS_LOST}, so every write is frozen"
    numbers = {
        ("undo", "failed"): figures["undos"].get("failed"),
        ("undo", "with an unknown outcome"): figures["undos"].get("unknown"),
        ("review", "overdue"): figures["reviews_overdue"],
        ("irreversible action", "that someone asked to undo"): figures["irreversible_waiting"],
        ("event", "rejected in the last hour"): figures["recent_rejects"],
    }
    yield from (f"{count(n, noun)} {what}" for (noun, what), n in numbers.items() if n)
    yield from (f"incident {name} is paused" for name in figures["incidents_paused"])
    for role, seconds in figures["lag_seconds"].items():
        if seconds > bounds.LAG_SECONDS:
            yield f"the {role} role is {duration(seconds)} behind"
