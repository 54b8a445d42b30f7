"""Whether anything needs a person. It is all read from the ledger, so a restart resets nothing."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from typing_extensions import TypedDict

from amends.app.gate.freezes import Freeze, list_freezes, pauses
from amends.app.queries.freshness import AsOf, freshen
from amends.app.queries.scopes import incidents_seen, scope_of
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import EVERYTHING
from amends.domain.catalog.shared_catalog import SharedCatalog
from amends.domain.gate.checksums import LOSS
from amends.domain.roles import Role
from amends.domain.undo.decisions import CLOSED
from amends.projections.queries import decided_actions, incidents, rejects
from amends.text.phrases import count, duration


class Health(TypedDict):
    undos: dict[str, int]  # By state.
    failures: dict[str, int]  # By tool: each time that an undo became failed or unknown.
    reviews_overdue: int
    irreversible_waiting: int  # Somebody asked to undo them, and they wait for a person.
    incidents_paused: list[str]
    rejects: int | None  # They belong to no tenant, so a token with tenants is told of none.
    recent_rejects: int | None
    behind: dict[str, int]  # By role, the events that it has yet to see.
    lag_seconds: dict[str, float]  # The age of the oldest of those.


class Status(Health):
    log: str | None
    database: str | None
    catalog: str | None
    tools: int
    events: dict[str, int]
    freezes: list[Freeze]
    problems: list[str]
    as_of: AsOf


async def health(ledger: Ledger) -> Health:
    """It waits for no worker, since it has to tell of one that is stuck."""
    pipeline, now = ledger.pipeline, datetime.now(UTC)
    ends = await pipeline.checked_ends()
    tallies, paused, (rejected, recently) = await asyncio.gather(
        decided_actions.tallies(
            ledger.database, await scope_of(ledger, EVERYTHING), ledger.catalog, now
        ),
        _paused(ledger),
        rejects.count(ledger.database, now - bounds.RECENT_REJECTS),
    )
    undos, failures = Counter[str](), Counter[str]()
    for tally in tallies:
        undos[tally.undo_state] += tally.undos
        failures[tally.tool] += tally.failures
    del undos["none"]
    # A compensator that has nothing to do is not missed.
    is_needed = any(tally.pending for tally in tallies)
    due = {role: ends if is_needed or role is not Role.COMPENSATOR else {} for role in Role}
    return {
        "undos": dict(sorted(undos.items(), key=lambda pair: (-pair[1], pair[0]))),
        "failures": dict(+failures),
        "reviews_overdue": sum(tally.overdue for tally in tallies),
        "irreversible_waiting": sum(tally.irreversible for tally in tallies),
        "incidents_paused": paused,
        "rejects": None if ledger.asker.tenants else rejected,
        "recent_rejects": None if ledger.asker.tenants else recently,
        "behind": {role.value: pipeline.lag(role, due[role]) for role in Role},
        "lag_seconds": {r.value: await pipeline.lag_seconds(r, due[r], now) for r in Role},
    }


async def status(ledger: Ledger) -> Status:
    """Which parts are in use, how far each role is, and what needs a person."""
    await ledger.gate.controls_log.verify()
    as_of = await freshen(ledger)
    found, freezes = await asyncio.gather(health(ledger), list_freezes(ledger))
    events = Counter[str]()
    for partition, end in (await ledger.log.ends()).items():
        events[partition.topic.value] += end
    is_whole, problems = not ledger.asker.tenants, list(_problems(found, freezes["freezes"]))
    if ledger.catalog_problem and is_whole:
        problems.append(f"the last good catalog is still in use: {ledger.catalog_problem}")
    is_shared = isinstance(ledger.catalog, SharedCatalog)
    source = "as recorded in the ledger" if is_shared else ledger.settings.catalog_path
    return {
        **found,
        "log": str(ledger.log) if is_whole else None,
        "database": str(ledger.database) if is_whole else None,
        "catalog": str(source) if source and is_whole else None,
        "tools": len(ledger.catalog.tools),
        "events": dict(events) if is_whole else {},
        "freezes": freezes["freezes"],
        "problems": problems,
        "as_of": as_of,
    }


async def _paused(ledger: Ledger) -> list[str]:
    """The incidents that are paused with something still open."""
    if not (names := (await pauses(ledger)).stopped()):
        return []
    shares = await incidents.shares(ledger.database, await incidents_seen(ledger, names))
    return [name for name in shares if any(each.undo_state not in CLOSED for each in shares[name])]


def _problems(found: Health, freezes: list[Freeze]) -> Iterator[str]:
    if any((each["note"] or "").startswith(LOSS) for each in freezes):
        yield f"{LOSS}, so every write is frozen"
    numbers = {
        ("undo", "failed"): found["undos"].get("failed"),
        ("undo", "with an unknown outcome"): found["undos"].get("unknown"),
        ("review", "overdue"): found["reviews_overdue"],
        ("irreversible action", "that someone asked to undo"): found["irreversible_waiting"],
        ("event", "rejected in the last hour"): found["recent_rejects"],
    }
    yield from (f"{count(n, noun)} {what}" for (noun, what), n in numbers.items() if n)
    yield from (f"incident {name} is paused" for name in found["incidents_paused"])
    for role, seconds in found["lag_seconds"].items():
        if seconds > bounds.LAG_SECONDS:
            yield f"the {role} role is {duration(seconds)} behind"
