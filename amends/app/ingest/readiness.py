"""Whether a server can take events now. Finding out adds nothing to the log."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from amends.app.ingest.receiver import Body, Reception
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.access.tokens import ADMIN
from amends.domain.errors import AmendsError

_NO_EVENTS = Body(b"[]", "application/json", {})

logger = structlog.get_logger()


class Readiness:
    def __init__(self, ledger: Ledger, reception: Reception) -> None:
        async def try_log() -> None:
            await ledger.log.check_writable()
            await ledger.gate.controls_log.now()  # Or no token could be checked.

        self._probes = [
            _Probe("The log", try_log, bounds.ANSWER_STALL_SECONDS),
            # A reader that has died or hangs is replaced when a body finds it so, as this one does.
            _Probe(
                "The reader of bodies",
                lambda: reception.receive(ADMIN, _NO_EVENTS),
                bounds.ACKNOWLEDGE_SECONDS,
            ),
        ]
        self._problems: list[str] = []

    async def is_ready(self) -> bool:
        results = await asyncio.gather(*(probe.problem() for probe in self._probes))
        problems = list(filter(None, results))
        if problems and problems != self._problems:
            logger.warning("not ready", reason=" ".join(problems))
        elif self._problems and not problems:
            logger.info("ready again")
        self._problems = problems
        return not problems


class _Probe:
    """One try serves all who ask at about that time, and goes on if they stop waiting for it."""

    def __init__(self, name: str, job: Callable[[], Awaitable[object]], timeout: float) -> None:
        self._name, self._job, self._timeout = name, job, timeout
        self._task: asyncio.Task[str | None] | None = None
        self._began = 0.0

    async def problem(self) -> str | None:
        now = time.monotonic()
        is_stale = now > self._began + bounds.CONTROLS_CACHE_SECONDS
        if not self._task or (self._task.done() and is_stale):
            self._task, self._began = asyncio.create_task(self._try()), now
        task = self._task
        await asyncio.wait([task], timeout=max(0, self._began + self._timeout - now))
        return task.result() if task.done() else f"{self._name} does not answer."

    async def _try(self) -> str | None:
        try:
            await self._job()
        except AmendsError as error:
            return str(error)
        return None
