"""The roles as Faust agents, each in a consumer group of its own."""

import asyncio
import hashlib
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, cast

from amends.app.settings import Settings
from amends.app.wiring import Ledger
from amends.app.working import TICK_SECONDS, Job, every_tick, keep_calling, patiently
from amends.ledger import limits
from amends.ledger.places import DECISIONS, PROJECTED_TOPICS, Offsets, Topic
from amends.ledger.roles import Role
from amends.streams.faust_app import FaustRole
from amends.streams.gathering import Gathering
from amends.streams.kafka_log import KafkaLog
from amends.streams.log import Batch
from amends.streams.pipeline import Pipeline

if TYPE_CHECKING:
    from amends.app.alerting import Alerter
    from amends.compensators.caller import Caller

_PROJECTED_SECONDS = 2 * limits.GATHER_SECONDS
_LONGEST_REST_SECONDS = 1
_MARKER_SECONDS = 0.5
_MOST_MARKERS = 10
_TICKS_UNTIL_STUCK = 20


def faust_jobs(
    ledger: Ledger,
    roles: Collection[Role],
    callers: Collection["Caller"],
    alerter: "Alerter | None",
) -> list[Job]:
    pipeline, log = ledger.pipeline, cast(KafkaLog, ledger.log)
    own = _own_groups(ledger.settings)
    # With chDB the roles wait for each other's queries. Whoever asks is here, and can end a rest.
    rest_to_work = 1 if ledger.settings.clickhouse else 8
    jobs = _projector(pipeline, log, f"{Role.PROJECTOR}{own}") if Role.PROJECTOR in roles else []
    for role in (Role.INDEXER, Role.INTAKE, Role.ORPHANS):
        jobs += _decider(pipeline, log, role, f"{role}{own}", rest_to_work) if role in roles else []
    return jobs + (_compensator(log, callers, alerter) if callers else [])


def _own_groups(settings: Settings) -> str:
    """An embedded database needs every partition, and so shares them with no other machine's."""
    where = f"{socket.gethostname()} {settings.data.resolve()}".encode(errors="replace")
    return "" if settings.clickhouse else f".{hashlib.sha256(where).hexdigest()[:8]}"


def _projector(pipeline: Pipeline, log: KafkaLog, group: str) -> list[Job]:
    """The agent makes rows of one batch while those of the last few are stored."""
    gathering, stored = Gathering(), partial(pipeline.positions.known, Role.PROJECTOR)

    async def on_batch(batch: Batch) -> None:
        await gathering.put(await patiently(partial(pipeline.project, batch)))
        await asyncio.sleep(0)  # Let an insert begin before the next batch takes this thread.

    async def keep_storing() -> None:
        while True:
            await patiently(partial(pipeline.store, await gathering.take()))

    resume = _resume(pipeline, Role.PROJECTOR)
    agent = FaustRole(group, log, PROJECTED_TOPICS, on_batch, resume, stored)
    seen: deque[Offsets] = deque(maxlen=_TICKS_UNTIL_STUCK)

    async def pass_markers() -> None:
        """A partition can end in a transaction's marker or in aborted messages, and no batch ever
        comes for those. Read directly to the end of one that stands still: soon, if it is near."""
        ends, known = await log.ends(), stored()
        at = {p: known.get(p, 0) for p in agent.assigned() if known.get(p, 0) < ends.get(p, 0)}
        seen.append(at)
        ticks = {p: sum(earlier.get(p) == at[p] for earlier in seen) for p in at}
        near = {p for p in at if ends[p] - at[p] <= _MOST_MARKERS}
        due = {p: ends[p] for p in at if ticks[p] >= (2 if p in near else _TICKS_UNTIL_STUCK)}
        if due:
            await pipeline.advance(Role.PROJECTOR, due)

    return [agent.run(), keep_storing(), every_tick(pass_markers, _MARKER_SECONDS)]


def _decider(
    pipeline: Pipeline, log: KafkaLog, role: Role, group: str, rest_to_work: int
) -> list[Job]:
    """A role that works from the projection, and so need not fetch the actions again.

    The process that has the decisions partition sweeps every partition onward from the stored
    position. A batch only wakes it: a query costs the same for one event as for hundreds.
    """
    woken, awaited = asyncio.Event(), asyncio.Event()

    async def on_batch(batch: Batch) -> None:
        woken.set()

    def hurry() -> None:
        woken.set()
        awaited.set()

    pipeline.hurry[role] = hurry
    agent = FaustRole(group, log, (Topic.UNDOS, Topic.DECISIONS), on_batch, _resume(pipeline, role))

    async def sweep() -> None:
        await _at_most(TICK_SECONDS, woken.wait())
        woken.clear()
        if not (DECISIONS in agent.assigned() and pipeline.lag(role, ends := await log.ends())):
            return
        # What has woken it is about to be projected.
        await _at_most(_PROJECTED_SECONDS, pipeline.reach(ends, [Role.PROJECTOR]))
        began = time.monotonic()
        await pipeline.advance(role, await log.ends())
        if role is not Role.INTAKE:
            # A steady trickle would keep it at the database, in the way of what undos wait for.
            awaited.clear()
            rest = min(rest_to_work * (time.monotonic() - began), _LONGEST_REST_SECONDS)
            await _at_most(rest, awaited.wait())

    return [agent.run(), every_tick(sweep, 0)]


async def _at_most(seconds: float, job: Awaitable[object]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await job


def _compensator(
    log: KafkaLog, callers: Collection["Caller"], alerter: "Alerter | None"
) -> list[Job]:
    """The process that has the decisions partition is active, and the others stand by."""

    async def on_batch(batch: Batch) -> None:
        for caller in callers:
            caller.wake()

    agent = FaustRole(
        Role.COMPENSATOR, log, [Topic.DECISIONS], on_batch, lambda: patiently(log.ends)
    )

    def active() -> bool:
        return DECISIONS in agent.assigned()

    jobs = [agent.run(), *(keep_calling(each, active) for each in callers)]
    return [*jobs, alerter.keep_posting(active)] if alerter else jobs


def _resume(pipeline: Pipeline, role: Role) -> Callable[[], Awaitable[Offsets]]:
    async def positions() -> Offsets:
        await patiently(pipeline.positions.refresh)
        return pipeline.positions.known(role)

    return positions
