"""Checks whether a server can accept events, without adding anything to the log."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from amends.app.ingest.receiver import EventReceiver, RequestBody
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.access.tokens import ADMIN
from amends.domain.errors import AmendsError

_NO_EVENTS = RequestBody(b"[]", "application/json", {})

logger = structlog.get_logger()


class Readiness:
    def __init__(self, ledger: Ledger, receiver: EventReceiver) -> None:
        async def try_log() -> None:
            await ledger.log.check_writable()
            await ledger.gate.controls_log.current()  # Tokens cannot be checked without it.

        self._probes = [
            _Probe("The log", try_log, bounds.ANSWER_STALL_SECONDS),
            # This empty body, like any other, gets a dead or hung reader process replaced.
            _Probe(
                "The process that reads request bodies",
                lambda: receiver.receive(ADMIN, _NO_EVENTS),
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
    """Shares one check among concurrent callers. The check continues if they stop waiting."""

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
