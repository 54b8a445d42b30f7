"""Runs the roles: until there is nothing left to do, or until told to stop."""

import asyncio
import gc
import signal
import sys
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING

import structlog

from amends.app.catalog.catalog_watch import CatalogWatch, keep_catalog_recorded
from amends.app.erasure import retention
from amends.app.queries import health
from amends.app.runtime import watchdog
from amends.app.runtime.jobs import Job, every_tick, run_caller
from amends.app.versions.watch import stop_watches
from amends.app.wiring import CATALOG_NEEDED, Ledger
from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import can_be_called
from amends.domain.errors import Misuse, Unavailable
from amends.domain.offsets import DECISIONS
from amends.domain.roles import Role
from amends.streams.erasure import stores

if TYPE_CHECKING:
    from amends.app.incidents.alerter import Alerter
    from amends.compensators.provider_worker import ProviderWorker

_PROGRESS_SECONDS = 1
_POSITION_SECONDS = 2

log = structlog.get_logger()


async def work(ledger: Ledger, roles: Collection[Role], once: bool) -> health.Status | None:
    """Run the roles until they are idle if `once`, or else until SIGTERM or SIGINT."""
    needs_to_call = Role.COMPENSATOR in roles and (once or len(roles) == 1)
    if needs_to_call and not can_be_called(ledger.catalog):
        raise Misuse(CATALOG_NEEDED)
    callers = callers_for(ledger, roles)
    if not once:
        await run_until_stopped(ledger, roles, callers)
        return None
    alerter = _alerter_for(ledger, roles)
    for caller in callers:
        await run_until_idle(ledger, caller)
    if callers:
        await _store_position(ledger, callers[-1:])  # Earlier ones stopped before it began.
    else:
        await run_until_idle(ledger, None)
    if alerter:
        for feed in alerter.FEEDS:
            await alerter.post_pending(feed)
    if Role.DECIDER in roles:
        await retention.run_pass(ledger.pipeline, ledger.settings.retention)
    return await health.status(ledger)


def callers_for(ledger: Ledger, roles: Collection[Role]) -> list["ProviderWorker"]:
    """Return the compensator role's workers. It has the credentials, so it runs proposals too."""
    if Role.COMPENSATOR not in roles:
        return []
    if not can_be_called(ledger.catalog):
        log.warning("undos and proposals wait for another worker", reason=CATALOG_NEEDED)
        return []
    if not any(tool.run for tool in ledger.catalog.tools.values()):
        return [ledger.worker(watch=True)]
    # Garbage collection delays proposals. These thresholds keep it short, and a full one rare.
    gc.set_threshold(20_000, 0, 250)
    return [ledger.worker(watch=True), ledger.executor()]


def _alerter_for(ledger: Ledger, roles: Collection[Role]) -> "Alerter | None":
    """The compensator role sends the alerts, because it has only one active process."""
    if not (ledger.settings.alert_url and Role.COMPENSATOR in roles):
        return None
    from amends.app.incidents.alerter import Alerter

    return Alerter(ledger, ledger.settings.alert_url)


async def run_until_idle(
    ledger: Ledger, worker: "ProviderWorker | None", on_tick: Callable[[], None] = lambda: None
) -> None:
    """Work until everything left is waiting for a person, a report or a provider's answer."""

    async def catch_up() -> None:
        await ledger.pipeline.catch_up(roles=ledger.pipeline.own_roles)

    await watchdog.retry_across_rebuilds(catch_up, ledger, worker)
    if worker is None:
        return
    ticked, step = 0.0, partial(watchdog.retry_across_rebuilds, worker.step, ledger, worker)
    try:
        await step()
        while not worker.idle:
            await worker.wait_for_wake(0.02)
            await step()
            if time.monotonic() > ticked + _PROGRESS_SECONDS:
                on_tick()
                ticked = time.monotonic()
    finally:
        await worker.finish()
    await watchdog.retry_across_rebuilds(catch_up, ledger, worker)


async def run_until_stopped(
    ledger: Ledger,
    roles: Collection[Role],
    callers: list["ProviderWorker"],
    *others: Callable[[], Job],
) -> None:
    """Run the roles and `others` until SIGTERM or SIGINT. If one job fails, all are stopped.

    On Kafka the roles run as Faust agents. A change of the catalog can change `callers` in place.
    """
    # A query needs the GIL several times, and by default waits 5 ms for it behind the projector.
    sys.setswitchinterval(0.0005)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await ledger.pipeline.checked_ends()
    if Role.PROJECTOR in roles and ledger.settings.kafka:
        await ledger.pipeline.pass_removed()
    if roles and ledger.settings.kafka:
        ledger.pipeline.own_roles = ()  # The Faust agents do the work, and the pipeline only waits.

    async def until_signalled() -> None:
        await stop.wait()
        log.info("worker stopping")

    log.info("worker started", roles=",".join(roles), log=str(ledger.log))
    try:
        await _race(
            _run_roles(ledger, roles, callers), *(job() for job in others), until_signalled()
        )
    finally:
        stop_watches(ledger)
        await asyncio.gather(*(caller.finish() for caller in callers))
    log.info("worker stopped")


async def _run_roles(
    ledger: Ledger, roles: Collection[Role], callers: list["ProviderWorker"]
) -> None:
    """Run the roles, and restart them after each rebuild and each change of the catalog."""
    catalogs = CatalogWatch(ledger, calls=Role.COMPENSATOR in roles)

    async def until_rebuilt() -> None:
        ledger.switch_database(await watchdog.wait_for_rebuild(ledger.database))
        log.info("database rebuilt", name=ledger.database.name)

    while True:
        jobs = [keep_catalog_recorded(ledger), *_jobs(ledger, roles, callers)]
        await _race(until_rebuilt(), catalogs.until_changed(), *jobs)
        for caller in callers:
            caller.use_pipeline(ledger.pipeline)
        if catalog := catalogs.take_changed():
            _switch_catalog(catalog, ledger, roles, callers)


def _switch_catalog(
    catalog: Catalog, ledger: Ledger, roles: Collection[Role], callers: list["ProviderWorker"]
) -> None:
    """Switch everything at once, so that no undo is planned and made with different catalogs.

    The callers are kept, because they track the provider calls in flight. If the process has only
    the ledger's copy of the catalog, its callers have made no call, and are dropped.
    """
    ledger.switch_catalog(catalog)
    if not can_be_called(catalog):
        callers.clear()
    for caller in callers:
        caller.use_catalog(ledger.registry(), ledger.policy)
    callers += callers_for(ledger, roles)[len(callers) :]
    log.info("catalog changed", tools=len(catalog.tools))


def _jobs(
    ledger: Ledger, roles: Collection[Role], callers: Collection["ProviderWorker"]
) -> list[Job]:
    if not roles:
        return []
    pipeline, sole_jobs = ledger.pipeline, partial(_sole_jobs, ledger, roles)
    if ledger.settings.kafka:
        from amends.app.runtime.faust_jobs import faust_jobs

        jobs = faust_jobs(ledger, roles, callers, sole_jobs)
    else:
        jobs = [every_tick(pipeline.run_own_roles), *map(run_caller, callers)]
        jobs += sole_jobs(lambda: True) if callers else []
    if callers:
        jobs.append(keep_storing_position(ledger, callers))
    if Role.DECIDER in roles:
        jobs.append(every_tick(pipeline.decider.expire_holds, bounds.LAPSE_SECONDS))
        jobs.append(retention.keep_removing(ledger))
    if ledger.settings.is_fleet and (callers or Role.DECIDER in roles):
        purge = partial(stores.purge_and_report, pipeline.processor, pipeline.positions)
        jobs.append(every_tick(purge, _POSITION_SECONDS))
    running = [role for role in roles if callers or role is not Role.COMPENSATOR]
    return [*jobs, watchdog.Watchdog(pipeline, running, ledger.settings.stuck).run()]


def _sole_jobs(ledger: Ledger, roles: Collection[Role], active: Callable[[], bool]) -> list[Job]:
    alerter = _alerter_for(ledger, roles)
    jobs = [alerter.keep_posting(feed, active) for feed in alerter.FEEDS] if alerter else []
    if alerter or ledger.catalog.gate.freeze_worse:
        from amends.app.versions.responses import keep_responding

        jobs.append(keep_responding(ledger, alerter, active))
    return jobs


async def _race(*jobs: Job) -> None:
    """Run the jobs until one ends or fails, and then stop the others."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def keep_storing_position(ledger: Ledger, callers: Collection["ProviderWorker"]) -> None:
    """Store the position in a separate job, so that no undo waits. A standby stores nothing."""
    await every_tick(partial(_store_position, ledger, callers), _POSITION_SECONDS)


async def _store_position(ledger: Ledger, callers: Collection["ProviderWorker"]) -> None:
    """This position only measures lag. Callers work from undo states, and never resume from it."""
    positions, followed = ledger.pipeline.positions, min(caller.position for caller in callers)
    if followed > positions.known(Role.COMPENSATOR).get(DECISIONS, 0):
        try:
            await positions.store(Role.COMPENSATOR, {DECISIONS: followed})
        except Unavailable as error:
            log.warning("position not stored", reason=str(error))
