"""The roles as Faust agents, each in a consumer group of its own."""

import asyncio
import hashlib
import socket
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from amends.app.runtime.jobs import Job, SoleJobs, every_tick, retry_while_unavailable, run_caller
from amends.app.wiring import Ledger
from amends.compensators.provider_worker import ProviderWorker
from amends.domain import bounds, offsets
from amends.domain.offsets import DECISIONS, Offsets, Partition, Topic, count_behind
from amends.domain.roles import Role
from amends.streams.faust.role import FaustRole
from amends.streams.log.kafka.kafka_log import KafkaLog
from amends.streams.log.protocol import Batch, split_batch
from amends.streams.pipeline import Pipeline
from amends.streams.projection_writer import InsertBuffer
from amends.streams.projector import ProjectedBatch
from amends.streams.publisher import drop_finished_tasks
from amends.streams.state.facts_topic import FactsTopic

# A pause after each slice. A request to Kafka takes many passes of the event loop, and without the
# pause each pass would wait for a whole slice.
_PAUSE_SECONDS = 0.001
_HURRIED_SECONDS = 1  # Shorter than a query's wait for a role that makes no progress.
_MARKER_SECONDS = 1
_MAX_MARKERS = 10
_TICKS_UNTIL_STUCK = 10
_STANDBY_SECONDS = 2


def faust_jobs(
    ledger: Ledger,
    roles: Collection[Role],
    callers: Collection[ProviderWorker],
    sole_jobs: SoleJobs | None,
) -> list[Job]:
    pipeline, log, is_fleet = ledger.pipeline, cast(KafkaLog, ledger.log), ledger.settings.is_fleet
    topic = FactsTopic(log, pipeline.database) if is_fleet else None
    has_store = Role.DECIDER in roles or bool(callers)
    interval = bounds.INSERT_SECONDS if is_fleet else bounds.EMBEDDED_INSERT_SECONDS
    pipeline.processor.gets_facts = is_fleet or Role.PROJECTOR in roles

    async def forward(projected: ProjectedBatch) -> None:
        """Give the facts directly to this process's store, and to others through the topic."""
        if projected.partition.topic in offsets.FACT_TOPICS:
            if topic:
                await topic.send(projected.facts)
            if has_store:
                await retry_while_unavailable(pipeline.processor.receive_facts, projected.facts)
        elif projected.partition == DECISIONS and has_store:
            await retry_while_unavailable(pipeline.processor.reach, {DECISIONS: projected.end})

    jobs = []
    if Role.PROJECTOR in roles:
        # An embedded database needs every partition, so its projector gets a group of its own.
        group = Role.PROJECTOR if is_fleet else f"{Role.PROJECTOR}.{_path_id(ledger.settings.data)}"
        jobs += _projector(pipeline, log, group, interval, forward)
    if topic and has_store:
        stand_by = every_tick(partial(_stand_by, pipeline), _STANDBY_SECONDS)
        jobs += [_follow_facts(pipeline, log, topic), stand_by]
    if Role.DECIDER in roles:
        jobs += _decider(pipeline, log, is_fleet, interval)
    return jobs + (_compensator(pipeline, log, callers, sole_jobs) if callers else [])


def _path_id(folder: Path) -> str:
    where = f"{socket.gethostname()} {folder.resolve()}".encode(errors="replace")
    return hashlib.sha256(where).hexdigest()[:8]


def _projector(
    pipeline: Pipeline,
    log: KafkaLog,
    group: str,
    interval: float,
    forward: Callable[[ProjectedBatch], Awaitable[None]],
) -> list[Job]:
    """Return the projector's jobs, which project one batch while earlier ones are inserted."""
    insert_buffer = InsertBuffer(interval)
    stored = partial(pipeline.positions.known, Role.PROJECTOR)
    fetched, buffered = Counter[Partition](), Counter[Partition]()

    def hurry(ends: Offsets) -> None:
        """Insert at once only near `ends`. In a backlog, an insert per slice would be slower."""
        assigned_ends = {partition: ends.get(partition, 0) for partition in agent.assigned()}
        is_near = count_behind(assigned_ends, Counter(stored()) | buffered) <= bounds.SLICE_EVENTS
        insert_buffer.hurry(0 if is_near else _HURRIED_SECONDS)

    async def on_batch(batch: Batch) -> None:
        fetched[batch.partition] = batch.end
        for stored_part in split_batch(batch):
            part = await retry_while_unavailable(log.keys.decrypt, stored_part)
            projected = await retry_while_unavailable(pipeline.writer.project, part)
            await insert_buffer.put(projected)
            buffered[part.partition] = part.end
            await forward(projected)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def resume() -> Offsets:
        await retry_while_unavailable(pipeline.positions.refresh)
        fetched.clear()
        buffered.clear()
        return stored()

    async def keep_storing() -> None:
        while True:
            await retry_while_unavailable(pipeline.writer.store, await insert_buffer.take())

    agent = FaustRole(group, log, offsets.PROJECTED_TOPICS, on_batch, resume, stored)
    pipeline.hurry_projector = hurry
    history: deque[Offsets] = deque(maxlen=_TICKS_UNTIL_STUCK)

    async def skip_markers() -> None:
        """Read directly to the end of a partition that does not advance, sooner if its end is near.
        Faust delivers no batch for transaction markers or aborted messages at the end."""
        ends, known = await log.ends(), Counter(stored()) | fetched
        at = {p: known.get(p, 0) for p in agent.assigned() if known.get(p, 0) < ends.get(p, 0)}
        history.append(at)
        ticks = {p: sum(earlier.get(p) == at[p] for earlier in history) for p in at}
        near = {p for p in at if ends[p] - at[p] <= _MAX_MARKERS}
        due = {p: ends[p] for p in at if ticks[p] >= (2 if p in near else _TICKS_UNTIL_STUCK)}
        if due:
            await pipeline.advance(Role.PROJECTOR, due)

    return [agent.run(), keep_storing(), every_tick(skip_markers, _MARKER_SECONDS)]


async def _follow_facts(pipeline: Pipeline, log: KafkaLog, topic: FactsTopic) -> None:
    """Feed this process's store. It needs every fact and decision, so it has its own group."""
    processor = pipeline.processor

    async def apply_batch(batch: Batch) -> None:
        if batch.partition == DECISIONS:
            await processor.reach({DECISIONS: batch.end})
            return
        async for facts in topic.read(batch, processor.state.offset):
            await processor.receive_facts(facts)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def open_store() -> Path:
        await topic.create()
        async with processor.open_state() as state:
            return state.store.folder

    group = f"state.{_path_id(await retry_while_unavailable(open_store))}"
    topics = Topic.FACTS, Topic.DECISIONS
    agent = FaustRole(group, log, topics, lambda b: retry_while_unavailable(apply_batch, b), None)
    await agent.run()


async def _stand_by(pipeline: Pipeline) -> None:
    """While another process is the decider, keep the store current and drop finished tasks."""
    processor = pipeline.processor
    if not pipeline.runs(Role.DECIDER):
        await processor.reach(await pipeline.log.ends())
        if processor.state.has_any_tasks:
            await pipeline.positions.refresh()
            async with processor.open_state():
                drop_finished_tasks(processor, pipeline.positions)


def _decider(pipeline: Pipeline, log: KafkaLog, is_fleet: bool, interval: float) -> list[Job]:
    """Return jobs that decide as soon as there are tasks, and write rows every `interval`, or
    sooner if many are waiting.

    In a fleet, the process that has the decisions partition is active, and the others stand by.
    """
    decider, processor = pipeline.decider, pipeline.processor

    async def keep_deciding() -> None:
        # Catch up first, so that no rule runs on stale state.
        await retry_while_unavailable(processor.reach_all_acknowledged)
        while True:
            if pipeline.is_elected() and decider.has_tasks:
                await retry_while_unavailable(decider.step)
                await asyncio.sleep(0)
            else:
                await processor.wait_for_update()

    async def keep_publishing() -> None:
        while True:
            await retry_while_unavailable(pipeline.run_own_roles)
            before = processor.events_applied
            with suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    while processor.events_applied < before + bounds.BATCH_EVENTS // 2:
                        await processor.wait_for_update()

    jobs = [keep_deciding(), keep_publishing()]
    if not is_fleet:
        pipeline.is_elected = lambda: True
        return jobs
    election = _election(Role.DECIDER, log)
    pipeline.is_elected = lambda: DECISIONS in election.assigned()
    return [election.run(), *jobs]


def _election(
    role: Role, log: KafkaLog, on_end: Callable[[int], None] = lambda end: None
) -> FaustRole:
    """Elect the process that gets the decisions partition, and pass each new end to `on_end`."""

    async def on_batch(batch: Batch) -> None:
        on_end(batch.end)

    async def resume() -> Offsets:
        on_end((ends := await retry_while_unavailable(log.ends))[DECISIONS])
        return ends

    return FaustRole(role, log, [Topic.DECISIONS], on_batch, resume)


def _compensator(
    pipeline: Pipeline,
    log: KafkaLog,
    callers: Collection[ProviderWorker],
    sole_jobs: SoleJobs | None,
) -> list[Job]:
    """The process that has the decisions partition is active, and the others stand by."""

    def wake(end: int) -> None:
        pipeline.processor.decisions_end = end
        for caller in callers:
            caller.wake()

    agent = _election(Role.COMPENSATOR, log, wake)

    def active() -> bool:
        return DECISIONS in agent.assigned()

    jobs = [agent.run(), *(run_caller(caller, active) for caller in callers)]
    return jobs + sole_jobs(active) if sole_jobs else jobs
