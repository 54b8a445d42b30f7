"""Posts alerts to a webhook, at least once: of failed undos and proposals, and of bad versions.

A failure alert covers a span of offsets in the decisions topic. The span's end is stored before
posting and again after delivery, so that a repeated alert covers the same span and has the same id.
"""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import aiohttp
import filelock
import structlog
import tenacity

from amends.app.incidents import alert_bodies
from amends.app.settings import Settings
from amends.app.versions.watch import NewVersion
from amends.app.wiring import Ledger
from amends.compensators.transports.http import HttpEndpoint, make_signer
from amends.domain import bounds
from amends.domain.errors import Unavailable
from amends.domain.offsets import DECISIONS, Span
from amends.domain.roles import Role
from amends.projections.queries import actions, failures
from amends.streams.pipeline import Pipeline

_BEGUN, _DELIVERED = "alerts-begun", "alerts"  # The names of those two stored positions.

log = structlog.get_logger()


async def copy_positions(old: Pipeline, new: Pipeline) -> None:
    """Copy the positions to a rebuilt database, so that old failures are not posted again."""
    end = await new.log.end(DECISIONS)
    for name in (_BEGUN, _DELIVERED):
        if position := old.positions.known(name).get(DECISIONS):
            await new.positions.store(name, {DECISIONS: min(position, end)})


def sole_worker(settings: Settings, task: str) -> AbstractContextManager[object]:
    """Raise `filelock.Timeout` if another worker does the task. On Kafka, only one is active."""
    lock_path = settings.log_path.with_suffix(f".{task}")
    return nullcontext() if settings.kafka else filelock.FileLock(lock_path, blocking=False)


class Alerter:
    def __init__(self, ledger: Ledger, url: str) -> None:
        self._ledger, self._positions = ledger, ledger.pipeline.positions
        signer = make_signer(ledger.settings.alert_secret, "AMENDS_ALERT_SECRET")
        self._receiver = HttpEndpoint(url, signer)

    async def keep_posting(self, active: Callable[[], bool] = lambda: True) -> None:
        poll, longest = bounds.ALERT_POLL_SECONDS, bounds.ALERT_PAUSE_SECONDS

        @tenacity.retry(
            retry=tenacity.retry_if_result(lambda posted: posted is None),
            wait=tenacity.wait_random_exponential(multiplier=poll, min=poll, max=longest),
        )
        async def post_if_active() -> int | None:
            return await self.post_pending() if active() else 0

        while True:
            posted = await post_if_active()
            await asyncio.sleep(bounds.ALERT_BATCH_SECONDS if posted else poll)

    async def post_pending(self) -> int | None:
        """Post all pending alerts. Return how many were posted, or None if a retry is needed."""
        try:
            end = await self._ledger.log.end(DECISIONS)
            if self._position(_DELIVERED) >= end:
                return 0
            with sole_worker(self._ledger.settings, "alerts"):
                return await self._post_up_to(end)
        except filelock.Timeout:  # Another worker is posting.
            return 0
        except Unavailable as error:
            log.warning("alerts wait", reason=str(error))
            return None

    async def post_finding(self, version: NewVersion) -> None:
        """Raises Unavailable unless the alert was delivered."""
        settings = self._ledger.settings
        alert = alert_bodies.build_version_alert(version, settings.console_url)
        is_slack = settings.alert_format == "slack"
        body = alert_bodies.format_version_for_slack(alert) if is_slack else dict(alert)
        await self._post(body, repr((alert["agent_id"], alert["version"], alert["verdict"])))

    async def _post_up_to(self, end: int) -> int:
        # Wait for the projector, or failures that a verdict has since settled would be posted.
        await self._ledger.pipeline.reach(await self._ledger.log.ends(), [Role.PROJECTOR])
        await self._positions.refresh()
        posted = 0
        while (start := self._position(_DELIVERED)) < end:
            begun = self._position(_BEGUN)
            span = Span(DECISIONS, start, begun if begun > start else end)
            if failed := await failures.find_unresolved(
                self._ledger.database, span, bounds.ALERT_LISTED
            ):
                if span.end > begun:
                    await self._positions.store(_BEGUN, {DECISIONS: span.end})
                await self._post(await self._build_body(failed), f"{span.start} {span.end}")
                log.info("alert delivered", **failed.states)
                posted += 1
            await self._positions.store(_DELIVERED, {DECISIONS: span.end})
        return posted

    async def _build_body(self, failed: failures.Failures) -> dict[str, Any]:
        ledger, console = self._ledger, self._ledger.settings.console_url
        loaded = await actions.load(ledger.database, [undo.key for undo in failed.first])
        entries = []
        for undo in failed.first:
            tool = loaded[undo.key].tool if undo.key in loaded else None
            tool_owner = ledger.catalog.tool(tool).owner
            entries.append(alert_bodies.describe_failure(undo, tool, tool_owner, console))
        alert = alert_bodies.build_alert(failed.states, entries, console)
        is_slack = ledger.settings.alert_format == "slack"
        return alert_bodies.format_for_slack(alert) if is_slack else dict(alert)

    async def _post(self, body: dict[str, Any], subject: str) -> None:
        """Never report an error's text or a reply's body: either may contain the secret URL."""
        seed = f"{self._ledger.log.id} {self._ledger.settings.prefix} {subject}"
        message_id = f"msg_{hashlib.sha256(seed.encode()).hexdigest()[:32]}"
        try:
            async with asyncio.timeout(bounds.ALERT_POST_SECONDS):
                status = (await self._receiver.post(body, message_id)).status
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unavailable(f"AMENDS_ALERT_URL did not answer ({type(error).__name__})") from None
        if not 200 <= status < 300:
            raise Unavailable(f"AMENDS_ALERT_URL answered {status}")

    def _position(self, name: str) -> int:
        return self._positions.known(name).get(DECISIONS, 0)
