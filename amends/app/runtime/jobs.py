"""The loops that a worker's jobs run in, on either kind of log."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple

import structlog
import tenacity

from amends.domain.errors import Unavailable

if TYPE_CHECKING:
    from amends.compensators.provider_worker import ProviderWorker

T = TypeVar("T")
Args = TypeVarTuple("Args")
Job = Coroutine[Any, Any, None]
# Makes the jobs that only the active compensator does, given a test of whether this process is it.
SoleJobs = Callable[[Callable[[], bool]], list[Job]]

TICK_SECONDS = 0.2
_MAX_WAIT_SECONDS = 5

log = structlog.get_logger()


def _log_outage(retry: tenacity.RetryCallState) -> None:
    log.warning("waiting", reason=str(retry.outcome and retry.outcome.exception()))


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(Unavailable),
    # The pauses are random, so that a fleet's workers do not all come back at the same moment.
    wait=tenacity.wait_random_exponential(2 * TICK_SECONDS, _MAX_WAIT_SECONDS, min=TICK_SECONDS),
    before_sleep=_log_outage,
)
async def retry_while_unavailable(job: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
    """Retry for as long as the log or the database is down, so that no work is skipped."""
    return await job(*args)


async def every_tick(job: Callable[[], Awaitable[object]], seconds: float = TICK_SECONDS) -> None:
    while True:
        await retry_while_unavailable(job)
        await asyncio.sleep(seconds)


async def run_caller(worker: "ProviderWorker", active: Callable[[], bool] = lambda: True) -> None:
    while True:
        step = asyncio.ensure_future(retry_while_unavailable(lambda: worker.step(start=active())))
        try:
            await asyncio.shield(step)
        except asyncio.CancelledError:
            # Let the step finish: cancelling it after its lease would leave an attempt in doubt.
            with suppress(TimeoutError):
                await asyncio.wait_for(step, _MAX_WAIT_SECONDS)
            raise
        await worker.wait_for_wake(TICK_SECONDS if worker.idle or not active() else 0.02)
